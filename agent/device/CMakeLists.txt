kvferry_library(kvferry_device
  SOURCES host_device.cc range.cc
  PUBLIC kvferry_kernels Threads::Threads ${CMAKE_DL_LIBS})
find_path(NVTX_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(KVFERRY_CUDA AND NVTX_DIR)
  target_include_directories(kvferry_device SYSTEM PRIVATE ${NVTX_DIR})
  set_source_files_properties(range.cc PROPERTIES
    COMPILE_DEFINITIONS KVFERRY_NVTX SKIP_UNITY_BUILD_INCLUSION ON)
endif()
include(cuda.cmake)
