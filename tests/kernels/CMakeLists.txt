find_package(hwy REQUIRED)

add_library(kvferry_kernel_cases STATIC cases.cc oracle.cc)
target_link_libraries(kvferry_kernel_cases PUBLIC kvferry_kernels)

kvferry_test(kernels_test
  SOURCES cpu_test.cc specialization_test.cc
  DEPS kvferry_kernel_cases hwy::hwy)

if(KVFERRY_CUDA)
  add_library(kvferry_cuda_emulation STATIC cuda_emulation.cc)
  target_link_libraries(kvferry_cuda_emulation PUBLIC kvferry_kernels_cuda_host)
  target_compile_options(kvferry_cuda_emulation PRIVATE -ffp-contract=off)

  kvferry_test(kernels_cuda_test
    SOURCES cuda_test.cc
    DEPS kvferry_kernel_cases kvferry_cuda_emulation)
  add_test(NAME CudaCode.NoSpillsAndWideAccesses
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cuda_code_test ${CMAKE_CUDA_COMPILER})
endif()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(kernels_benchmark benchmark.cc)
  target_link_libraries(kernels_benchmark PRIVATE kvferry_kernel_cases benchmark::benchmark)
endif()
