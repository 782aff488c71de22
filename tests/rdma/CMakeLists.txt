kvferry_test(rdma_test
  SOURCES gets_test.cc nics_test.cc
  DEPS kvferry_agent kvferry_kernels kvferry_plan kvferry_transport)

# For `./dev test-rdma`. It is optimized, since an emulated CPU runs it.
add_executable(verbs_test EXCLUDE_FROM_ALL verbs_test.cc ../agent/test_gpu.cc)
target_link_libraries(verbs_test PRIVATE kvferry_agent kvferry_kernels GTest::gmock)
target_compile_options(verbs_test PRIVATE -O1)
