find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(kvferry_tests)

# kvferry_test(NAME SOURCES file... DEPS target...) adds one GoogleTest program.
function(kvferry_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;DEPS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${ARG_DEPS} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name} PRIVATE
    KVFERRY_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\")
  # Assertion macros are slow to optimize, and the code under test is elsewhere.
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Og>)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       PROPERTIES TIMEOUT 600 LABELS gtest)
  add_dependencies(kvferry_tests ${name})
endfunction()

add_subdirectory(libhurray)

add_subdirectory(kernels)
add_subdirectory(gpu)

add_subdirectory(agent)
add_subdirectory(c)
add_subdirectory(rdma)

add_subdirectory(cli)
add_subdirectory(packages)

add_subdirectory(core)
add_subdirectory(fuzz)
add_subdirectory(sim)
add_subdirectory(compat)
add_subdirectory(faults)
