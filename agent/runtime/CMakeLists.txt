file(GLOB sources CONFIGURE_DEPENDS *.cc)
kvferry_library(kvferry_agent
  SOURCES ${sources}
  PUBLIC absl::status absl::statusor absl::time
  PRIVATE kvferry_control kvferry_core kvferry_device kvferry_device_cuda
          kvferry_sidecar kvferry_snapshot kvferry_transport)
set_source_files_properties(agent.cc PROPERTIES
  COMPILE_DEFINITIONS KVFERRY_VERSION="${PROJECT_VERSION}")
