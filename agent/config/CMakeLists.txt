pkg_check_modules(yaml REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1)
kvferry_library(kvferry_config
  PUBLIC kvferry_base
  PRIVATE kvferry_telemetry OpenSSL::SSL PkgConfig::yaml)
# It runs once, and builds faster this way.
target_compile_options(kvferry_config PRIVATE -Og)
