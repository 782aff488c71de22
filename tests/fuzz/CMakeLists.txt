# With KVFERRY_FUZZ, which run.sh sets in a build tree of its own, this links
# every target with libFuzzer. Any other build replays them as a test.
kvferry_library(kvferry_fuzz_targets
  SOURCES chunk.cc control.cc hurray.cc input.cc planner.cc ticket.cc
  PUBLIC hurray_samples kvferry_rig)

if(NOT KVFERRY_FUZZ)
  target_compile_options(kvferry_fuzz_targets PRIVATE -Og)
  kvferry_test(fuzz_replay_test SOURCES replay_test.cc DEPS kvferry_fuzz_targets)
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
add_executable(fuzzer libfuzzer_main.cc)
target_link_libraries(fuzzer PRIVATE kvferry_fuzz_targets -fsanitize=fuzzer)
