add_library(kvferry_test_gpu STATIC test_gpu.cc)
target_link_libraries(kvferry_test_gpu PUBLIC kvferry_agent kvferry_plan)
target_compile_options(kvferry_test_gpu PRIVATE -O1)

find_package(OpenSSL REQUIRED)
kvferry_test(agent_test
  SOURCES paths_test.cc shm_link_test.cc staging_test.cc
  DEPS kvferry_test_gpu kvferry_ucx OpenSSL::Crypto)
if(KVFERRY_CUDA AND NVTX_DIR)
  target_sources(agent_test PRIVATE profiler_test.cc)
  target_include_directories(agent_test SYSTEM PRIVATE ${NVTX_DIR})
endif()
kvferry_test(sidecar_test
  SOURCES sidecar_test.cc
  DEPS kvferry_server kvferry_base)

# The target stand_in links the product's own objects again, with the stand-in
# GPU, into stand-in/bin/kvferry and stand-in/python/kvferry.
set(stand_in ${PROJECT_BINARY_DIR}/stand-in)
add_library(stand_in_objects OBJECT stand_in.cc)
target_link_libraries(stand_in_objects PUBLIC kvferry_test_gpu)
target_compile_options(stand_in_objects PRIVATE -O0)
add_custom_target(stand_in)

function(link_with_stand_in name original)
  target_sources(${name} PRIVATE $<TARGET_OBJECTS:${original}>)
  get_target_property(libraries ${original} LINK_LIBRARIES)
  target_link_libraries(${name} PRIVATE stand_in_objects ${libraries})
  add_dependencies(stand_in ${name})
endfunction()

foreach(package CLI11 nlohmann_json)
  find_package(${package} REQUIRED)
endforeach()
add_executable(stand_in_cli)
link_with_stand_in(stand_in_cli kvferry_cli)
set_target_properties(stand_in_cli PROPERTIES
  OUTPUT_NAME kvferry RUNTIME_OUTPUT_DIRECTORY ${stand_in}/bin)

if(TARGET kvferry_python)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  add_library(stand_in_python MODULE)
  link_with_stand_in(stand_in_python kvferry_python)
  target_link_options(stand_in_python PRIVATE LINKER:--exclude-libs,ALL)
  set(package ${stand_in}/python/kvferry)
  set_target_properties(stand_in_python PROPERTIES
    PREFIX "" OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
  file(MAKE_DIRECTORY ${package})
  set(sources ${PROJECT_SOURCE_DIR}/python/kvferry)
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${sources} ${sources}/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${sources}/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()

  # `./dev test-gpu` runs all of it.
  set(faults "(killed_in or frozen_decode or CANCELLED or closing and pool)")
  add_test(NAME Gpu.StandIn COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on_stand_in
    ${Python_EXECUTABLE} ${PROJECT_BINARY_DIR} source,destination
    -k "(mapped or tcp) and (test_gpu or any_pool or ${faults})")
  set_tests_properties(Gpu.StandIn PROPERTIES TIMEOUT 600 ENVIRONMENT KVFERRY_TEST_CASES=40)
endif()
