kvferry_library(kvferry_rig SOURCES rig.cc test_pool.cc PUBLIC kvferry_core)
target_compile_options(kvferry_rig PRIVATE -O1)

kvferry_test(core_test
  SOURCES description_test.cc plan_test.cc pull_test.cc source_test.cc
          telemetry_test.cc text_test.cc
  DEPS kvferry_rig kvferry_config kvferry_telemetry)
set_target_properties(core_test PROPERTIES UNITY_BUILD ON)
target_compile_options(core_test PRIVATE -O0)

kvferry_test(data_test SOURCES joint_read_test.cc keep_test.cc DEPS kvferry_rig kvferry_data)
