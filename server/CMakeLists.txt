find_package(PkgConfig REQUIRED)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1)

kvferry_library(kvferry_config
  SOURCES config.cc settings.cc yaml_file.cc
  PUBLIC kvferry_agent
  PRIVATE PkgConfig::yaml kvferry_sidecar kvferry_telemetry)
# It runs once, and builds faster this way.
target_compile_options(kvferry_config PRIVATE -Og)

kvferry_library(kvferry_server
  SOURCES drain.cc session.cc session_loans.cc session_pools.cc sidecar.cc
  PUBLIC kvferry_config
  PRIVATE kvferry_core kvferry_sidecar kvferry_snapshot kvferry_transport)
