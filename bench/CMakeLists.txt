# Named pools, with no memory and no agent.
find_package(absl REQUIRED)
add_library(kvferry_bench_pools STATIC
  pools/arrange.cc pools/catalog.cc pools/draft.cc pools/pattern.cc
  pools/route.cc pools/spec.cc text.cc)
target_link_libraries(kvferry_bench_pools PUBLIC kvferry_plan absl::str_format)

# What `kvferry bench` and `kvferry demo` run.
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json REQUIRED)
add_library(kvferry_bench STATIC
  report/html.cc report/json.cc report/results.cc report/setting.cc
  rig/buffer.cc rig/cache.cc rig/ceiling.cc rig/channel.cc rig/child.cc
  rig/flow.cc rig/gpu.cc rig/link.cc rig/prefill.cc rig/sidecar.cc rig/socket.cc
  rig/worker.cc
  suites/control.cc suites/direct.cc suites/hosting.cc suites/latency.cc suites/measure.cc
  suites/suite.cc suites/sweep.cc suites/transfer.cc suites/versus.cc)
target_link_libraries(kvferry_bench
  PUBLIC kvferry_agent kvferry_bench_pools kvferry_server
  PRIVATE OpenSSL::SSL nlohmann_json::nlohmann_json)
if(KVFERRY_CUDA)
  target_compile_definitions(kvferry_bench PRIVATE KVFERRY_CUDA)
  target_link_libraries(kvferry_bench PRIVATE CUDA::cudart_static)
endif()
set_target_properties(kvferry_bench kvferry_bench_pools PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 14)
# The tests' stand-in GPU takes the place of this file.
set_source_files_properties(rig/gpu.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# This code only directs the measured work, and builds faster at -Og. The
# pattern is the exception: it fills and checks every byte.
target_compile_options(kvferry_bench PRIVATE -Og)
target_compile_options(kvferry_bench_pools PRIVATE -Og)
set_source_files_properties(pools/pattern.cc PROPERTIES COMPILE_OPTIONS -O2)

# The baseline of ./dev compare.
find_package(PkgConfig REQUIRED)
pkg_check_modules(UCX REQUIRED IMPORTED_TARGET ucx)
add_library(ucx_get MODULE compare/ucx_get.cc)
target_link_libraries(ucx_get PRIVATE PkgConfig::UCX)

find_package(benchmark QUIET)
if(benchmark_FOUND AND KVFERRY_TESTS)
  add_executable(kernels_benchmark kernels_benchmark.cc)
  target_link_libraries(kernels_benchmark PRIVATE kvferry_kernel_cases benchmark::benchmark)

  add_executable(planner_benchmark planner_benchmark.cc)
  target_link_libraries(planner_benchmark PRIVATE kvferry_bench_pools benchmark::benchmark)
endif()
