file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX _test.cc)
kvferry_library(kvferry_sim SOURCES ${sources} PUBLIC kvferry_rig kvferry_session)
target_compile_options(kvferry_sim PRIVATE -O1)

kvferry_test(sim_test SOURCES sim_test.cc DEPS kvferry_sim)
