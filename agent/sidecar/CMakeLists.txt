kvferry_library(kvferry_sidecar
  PUBLIC kvferry_api
  PRIVATE kvferry_memory)
