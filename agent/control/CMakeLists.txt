pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
kvferry_library(kvferry_control
  SOURCES acceptor.cc allow_list.cc call.cc control_plane.cc credentials.cc grpc_log.cc
          server_credentials.cc services.cc standard_messages.cc
  PUBLIC kvferry_base
  PRIVATE kvferry_proto kvferry_telemetry OpenSSL::SSL PkgConfig::grpc)
if(grpc_VERSION VERSION_GREATER_EQUAL 1.65)
  target_link_libraries(kvferry_control PRIVATE absl::log_initialize absl::log_sink_registry)
endif()
