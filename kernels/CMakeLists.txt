find_package(hwy REQUIRED)

add_library(kvferry_kernels STATIC
  axes.cc
  cpu/cast_rows.cc
  cpu/move_rows.cc
  cpu/nest.cc
  cpu/reorder.cc
  cpu/run.cc
  cpu/tiles.cc
  paged_copy.cc
  precision.cc)
target_include_directories(kvferry_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(kvferry_kernels PRIVATE hwy::hwy)
# A fused multiply-add would round once where a cast must round twice.
target_compile_options(kvferry_kernels PRIVATE -ffp-contract=off)

if(KVFERRY_CUDA)
  # Apart from the kernel, so that the tests can link it with an emulation.
  add_library(kvferry_kernels_cuda_host STATIC cuda/launch_writer.cc cuda/make_job.cc)
  target_link_libraries(kvferry_kernels_cuda_host PUBLIC kvferry_kernels)
  target_include_directories(kvferry_kernels_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})

  add_library(kvferry_kernels_cuda STATIC cuda/kernel.cu)
  target_link_libraries(kvferry_kernels_cuda PUBLIC kvferry_kernels_cuda_host CUDA::cudart_static)
endif()
