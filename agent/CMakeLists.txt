find_package(absl REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# kvferry_library(NAME SOURCES file... PUBLIC target... PRIVATE target...)
# Without SOURCES, it takes the folder's.
function(kvferry_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cc)
  endif()
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC
    ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/agent/include)
  # Parsing Protobuf, gRPC and Abseil costs more than compiling our own code.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)
  target_link_libraries(${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# Each may include only those before it; tools/check_layers.py reads this list.
foreach(folder base telemetry device plan snapshot core config memory transport data session api
               sidecar local)
  add_subdirectory(${folder})
endforeach()

kvferry_library(kvferry_agent
  PUBLIC absl::status absl::statusor absl::time
  PRIVATE kvferry_local kvferry_sidecar)
