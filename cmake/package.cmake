# libkvferry.so, and the package that find_package(kvferry) finds. The library
# holds the whole agent, so its users need only the Abseil of its headers.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Appends the static libraries of a folder, and of those below it, to `result`.
function(static_libraries folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND ${result} ${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    static_libraries(${child} ${result})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

file(CONFIGURE OUTPUT empty.cc CONTENT "// A target needs a source.\n")
add_library(kvferry_shared SHARED ${PROJECT_BINARY_DIR}/empty.cc)
add_library(kvferry::kvferry ALIAS kvferry_shared)

get_target_property(public kvferry_agent INTERFACE_LINK_LIBRARIES)
list(FILTER public INCLUDE REGEX "^absl::")
target_link_libraries(kvferry_shared PUBLIC ${public} PRIVATE kvferry_agent)
target_compile_features(kvferry_shared PUBLIC cxx_std_20)
target_include_directories(kvferry_shared PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/agent/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Any of the agent's libraries may define a public function that no other calls.
static_libraries(${PROJECT_SOURCE_DIR}/agent whole)
list(JOIN whole "," whole)
set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(kvferry_shared PROPERTIES
  OUTPUT_NAME kvferry
  EXPORT_NAME kvferry
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,${whole}"
  LINK_DEPENDS ${exports})
target_link_options(kvferry_shared PRIVATE LINKER:--version-script=${exports})

find_package(absl REQUIRED)
string(REGEX MATCH "^[0-9]+" built_with "${absl_VERSION}0")
string(SUBSTRING ${built_with} 0 8 built_with)
configure_file(cmake/abseil_check.h.in include/kvferry/abseil_check.h @ONLY)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/kvferry)
write_basic_package_version_file(kvferryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS kvferry_shared EXPORT kvferryTargets COMPONENT library)
install(DIRECTORY agent/include/kvferry TYPE INCLUDE COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/include/kvferry/abseil_check.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kvferry COMPONENT library)
install(EXPORT kvferryTargets NAMESPACE kvferry:: DESTINATION ${package_dir} COMPONENT library)
install(FILES cmake/kvferryConfig.cmake ${PROJECT_BINARY_DIR}/kvferryConfigVersion.cmake
  DESTINATION ${package_dir} COMPONENT library)
install(FILES LICENSE TYPE DOC COMPONENT library)
