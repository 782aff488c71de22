# kvferry_device_cuda: cuda_device.h, with or without the CUDA Toolkit.
set(here ${CMAKE_CURRENT_LIST_DIR})
if(KVFERRY_CUDA)
  # The tests link these objects with an emulated runtime too.
  add_library(kvferry_device_cuda_objects OBJECT
    ${here}/cuda_context.cc ${here}/cuda_device.cc ${here}/cuda_ipc.cc
    ${here}/cuda_virtual.cc)
  target_link_libraries(kvferry_device_cuda_objects PUBLIC kvferry_kernels_cuda_host)

  add_library(kvferry_device_cuda STATIC $<TARGET_OBJECTS:kvferry_device_cuda_objects>)
  target_link_libraries(kvferry_device_cuda PRIVATE kvferry_kernels_cuda)
else()
  add_library(kvferry_device_cuda STATIC ${here}/cuda_absent.cc)
endif()
target_link_libraries(kvferry_device_cuda PUBLIC kvferry_kernels)
