kvferry_test(bench_pools_test SOURCES pools_test.cc DEPS kvferry_trial_pools)
