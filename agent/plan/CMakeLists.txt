kvferry_library(kvferry_plan
  PUBLIC kvferry_base kvferry_kernels kvferry_proto absl::flat_hash_map
  PRIVATE hurray::hurray absl::flat_hash_set PkgConfig::xxhash)
