kvferry_library(kvferry_sim
  SOURCES connection.cc decode.cc prefill.cc schedule.cc world.cc
  PUBLIC kvferry_rig)
target_compile_options(kvferry_sim PRIVATE -Og)

kvferry_test(sim_test SOURCES sim_test.cc DEPS kvferry_sim)
