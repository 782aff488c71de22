kvferry_library(kvferry_device
  SOURCES host_device.cc shared_memory.cc
  PUBLIC kvferry_kernels Threads::Threads)
include(cuda.cmake)
