kvferry_test(rdma_test
  SOURCES gets_test.cc nics_test.cc
  DEPS kvferry_agent kvferry_data)

# For `./dev test-rdma`. It is optimized, since an emulated CPU runs it.
add_executable(verbs_test EXCLUDE_FROM_ALL verbs_test.cc bench_test.cc)
target_link_libraries(verbs_test PRIVATE kvferry_test_gpu kvferry_agent GTest::gmock)
target_compile_definitions(verbs_test PRIVATE KVFERRY_BUILD_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(verbs_test kvferry_cli stand_in_cli)
target_compile_options(verbs_test PRIVATE -O1)
