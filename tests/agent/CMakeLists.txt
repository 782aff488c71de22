kvferry_test(agent_test
  SOURCES paths_test.cc test_gpu.cc
  DEPS kvferry_agent kvferry_kernels)
