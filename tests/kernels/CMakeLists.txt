find_package(hwy REQUIRED)

add_library(kvferry_kernel_cases STATIC cases.cc oracle.cc)
target_link_libraries(kvferry_kernel_cases PUBLIC kvferry_kernels)

kvferry_test(kernels_test
  SOURCES cpu_test.cc specialization_test.cc
  DEPS kvferry_kernel_cases hwy::hwy)
