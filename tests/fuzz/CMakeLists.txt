# With KVFERRY_FUZZ, which run.sh sets in a build tree of its own, this links
# every target with libFuzzer. Any other build replays the agent's as a test.
kvferry_library(kvferry_fuzz_targets
  SOURCES chunk.cc control.cc input.cc planner.cc ticket.cc
  PUBLIC kvferry_rig)

if(NOT KVFERRY_FUZZ)
  target_compile_options(kvferry_fuzz_targets PRIVATE -Og)
  kvferry_test(fuzz_replay_test SOURCES replay_test.cc DEPS kvferry_fuzz_targets)
  add_test(NAME LibFuzzer.EveryTargetSurvivesABriefRun
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR}/fuzz 4)
  set_tests_properties(LibFuzzer.EveryTargetSurvivesABriefRun PROPERTIES
    SKIP_RETURN_CODE 77 TIMEOUT 900)
  return()
endif()

# Coverage is gathered only where it guides the search. The kernels are there
# for ASan to watch, and their vector forms take minutes to compile with it.
foreach(library hurray kvferry_base kvferry_plan kvferry_core)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
target_compile_definitions(kvferry_kernels PRIVATE HWY_COMPILE_ONLY_SCALAR)
target_compile_options(kvferry_kernels PRIVATE -fno-sanitize=undefined)
target_compile_options(kvferry_proto PRIVATE -O0 -fno-sanitize=undefined)
foreach(library kvferry_rig kvferry_fuzz_targets)
  target_compile_options(${library} PRIVATE -fno-sanitize=undefined)
endforeach()

include_directories(${PROJECT_SOURCE_DIR})
add_executable(agent_fuzzer libfuzzer_main.cc)
target_link_libraries(agent_fuzzer PRIVATE kvferry_fuzz_targets -fsanitize=fuzzer)

add_executable(hurray_seeds hurray_seeds.cc ../libhurray/samples.cc)
target_link_libraries(hurray_seeds PRIVATE hurray)
foreach(reader descriptor stream file)
  add_executable(hurray_${reader} hurray_${reader}.cc)
  target_link_libraries(hurray_${reader} PRIVATE hurray -fsanitize=fuzzer)
  add_dependencies(hurray_${reader} hurray_seeds)
endforeach()
