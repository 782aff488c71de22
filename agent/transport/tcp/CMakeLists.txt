kvferry_library(kvferry_tcp
  PUBLIC kvferry_config kvferry_telemetry
  PRIVATE OpenSSL::SSL)
