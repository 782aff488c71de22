pkg_check_modules(ucx REQUIRED IMPORTED_TARGET ucx>=1.13)
kvferry_library(kvferry_transport
  SOURCES get_window.cc getter.cc host.cc lanes.cc nics.cc pins.cc tcp.cc
          ucx.cc ucx_build.cc ucx_context.cc ucx_log.cc ucx_send.cc
  PUBLIC kvferry_base kvferry_telemetry
  PRIVATE absl::flat_hash_map OpenSSL::Crypto PkgConfig::ucx)
