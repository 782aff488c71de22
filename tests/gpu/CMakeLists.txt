if(NOT KVFERRY_CUDA)
  add_test(NAME Gpu.Hardware COMMAND sh -c "echo built without CUDA; exit 77")
  set_tests_properties(Gpu.Hardware PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(gpu_test_objects OBJECT benchmark.cc device_test.cc main.cc)
target_link_libraries(gpu_test_objects PUBLIC kvferry_kernel_cases kvferry_kernels_cuda_host)

add_executable(gpu_test)
target_link_libraries(gpu_test PRIVATE gpu_test_objects kvferry_device_cuda)

# The same tests and the same device code, on a model of the CUDA runtime.
add_executable(gpu_test_emulated emulated_runtime.cc)
target_link_libraries(gpu_test_emulated PRIVATE
  gpu_test_objects kvferry_device_cuda_objects kvferry_cuda_emulation)

add_test(NAME Gpu.Hardware COMMAND gpu_test)
add_test(NAME Gpu.Emulated COMMAND gpu_test_emulated)
# It has its own list of sources. With no GPU it skips, but only once it has built.
add_test(NAME Gpu.WithoutCMake COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run)
set_tests_properties(Gpu.WithoutCMake PROPERTIES
  ENVIRONMENT "NVCC=${CMAKE_CUDA_COMPILER};KVFERRY_GPU_BUILD=${PROJECT_BINARY_DIR}/gpu")
set_tests_properties(Gpu.Hardware Gpu.WithoutCMake PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
set_tests_properties(Gpu.Emulated PROPERTIES TIMEOUT 600)
