kvferry_library(kvferry_core
  PUBLIC kvferry_plan absl::node_hash_map
  PRIVATE absl::str_format OpenSSL::Crypto PkgConfig::xxhash)
