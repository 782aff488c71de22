pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx>=1.13)
kvferry_library(kvferry_ucx
  PUBLIC kvferry_base kvferry_telemetry
  PRIVATE kvferry_memory absl::flat_hash_map OpenSSL::Crypto PkgConfig::ucx)
