kvferry_library(kvferry_api
  PUBLIC kvferry_config kvferry_core kvferry_snapshot kvferry_telemetry
  PRIVATE kvferry_grpc kvferry_memory)
set_source_files_properties(agent.cc PROPERTIES
  COMPILE_DEFINITIONS KVFERRY_VERSION="${PROJECT_VERSION}")
