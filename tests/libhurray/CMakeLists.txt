kvferry_library(hurray_samples SOURCES samples.cc PUBLIC hurray)
# Tables of tensors take far longer to optimize than to run.
target_compile_options(hurray_samples PRIVATE -O0)

kvferry_test(hurray_test
  SOURCES dense_test.cc descriptor_test.cc io_test.cc tensor_test.cc testing.cc vectors_test.cc
  DEPS hurray_samples)
target_compile_options(hurray_test PRIVATE -O0)
set_target_properties(hurray_test PROPERTIES UNITY_BUILD ON)

add_test(NAME HurrayPackage.BuildsAloneAndInstalls
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run.sh
          ${CMAKE_CURRENT_BINARY_DIR}/package -G ${CMAKE_GENERATOR}
          -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
