kvferry_test(c_test SOURCES c_test.cc DEPS kvferry::c)
