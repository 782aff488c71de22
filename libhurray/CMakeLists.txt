# libhurray builds alone too: cmake -S libhurray -B build
cmake_minimum_required(VERSION 3.25)
project(hurray VERSION 0.1.0 LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
find_package(absl REQUIRED)
# Debian's CMake package for it cannot be found twice in one project.
find_path(UTF8CPP_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)

add_library(hurray STATIC
  src/addressing.cc
  src/atomic_file.cc
  src/buffer.cc
  src/check_data.cc
  src/composite.cc
  src/copy.cc
  src/dequantize.cc
  src/descriptor.cc
  src/device.cc
  src/element_type.cc
  src/elements.cc
  src/file.cc
  src/file_format.cc
  src/file_reader.cc
  src/file_writer.cc
  src/from_dense.cc
  src/indexed.cc
  src/layout.cc
  src/paged.cc
  src/records.cc
  src/sparse.cc
  src/stream.cc
  src/tensor.cc
  src/text.cc
  src/to_dense.cc
  src/validate.cc
  src/validate_layout.cc
  src/validate_quantization.cc
  src/values.cc
  src/views.cc
  src/wire.cc)
add_library(hurray::hurray ALIAS hurray)
# Few units build in a third of the time, as the headers dominate.
set_target_properties(hurray PROPERTIES POSITION_INDEPENDENT_CODE ON
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
target_compile_features(hurray PUBLIC cxx_std_20)
target_include_directories(hurray
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hurray
  PUBLIC absl::function_ref absl::inlined_vector absl::span absl::status
         absl::statusor
  PRIVATE absl::int128 absl::strings)
target_include_directories(hurray SYSTEM PRIVATE ${UTF8CPP_DIR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hurray)
write_basic_package_version_file(hurrayConfigVersion.cmake
  COMPATIBILITY SameMinorVersion)
install(TARGETS hurray EXPORT hurrayTargets COMPONENT hurray)
install(DIRECTORY include/hurray TYPE INCLUDE COMPONENT hurray)
install(EXPORT hurrayTargets NAMESPACE hurray:: DESTINATION ${package_dir}
  COMPONENT hurray)
install(FILES cmake/hurrayConfig.cmake
  ${PROJECT_BINARY_DIR}/hurrayConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT hurray)
