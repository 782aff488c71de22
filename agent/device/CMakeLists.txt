kvferry_library(kvferry_device
  SOURCES host_device.cc
  PUBLIC kvferry_kernels Threads::Threads)
include(cuda.cmake)
