kvferry_test(compat_test SOURCES formats_test.cc sessions_test.cc DEPS kvferry_rig)
set_target_properties(compat_test PROPERTIES UNITY_BUILD ON)
target_compile_options(compat_test PRIVATE -O0)
