kvferry_library(kvferry_sidecar
  SOURCES channel.cc client.cc socket.cc wire.cc
  PUBLIC kvferry_base kvferry_proto
  PRIVATE kvferry_telemetry)
