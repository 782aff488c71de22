pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
kvferry_library(kvferry_grpc
  PUBLIC kvferry_base
  PRIVATE kvferry_config kvferry_proto kvferry_telemetry OpenSSL::SSL PkgConfig::grpc)
if(grpc_VERSION VERSION_GREATER_EQUAL 1.65)
  target_link_libraries(kvferry_grpc PRIVATE absl::log_initialize absl::log_sink_registry)
endif()
