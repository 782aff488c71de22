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
