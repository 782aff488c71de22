kvferry_library(kvferry_server
  PUBLIC kvferry_agent kvferry_config
  PRIVATE kvferry_local kvferry_memory kvferry_sidecar)
