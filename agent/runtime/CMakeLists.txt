kvferry_library(kvferry_agent
  SOURCES activity.cc agent.cc borrow.cc borrowing.cc catalog.cc copier.cc
          downstream.cc engine.cc errands.cc fork.cc gets.cc handles.cc
          handshake.cc inlet.cc one_sided.cc peers.cc pool.cc pulling.cc
          serving.cc settings.cc sharing.cc snapshots.cc upstream.cc
  PUBLIC absl::status absl::statusor absl::time
  PRIVATE kvferry_control kvferry_core kvferry_device kvferry_device_cuda
          kvferry_snapshot kvferry_transport)
set_source_files_properties(agent.cc PROPERTIES
  COMPILE_DEFINITIONS KVFERRY_VERSION="${PROJECT_VERSION}")
