kvferry_library(kvferry_data
  PUBLIC kvferry_memory kvferry_transport)
