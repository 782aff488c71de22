kvferry_library(kvferry_session
  PUBLIC kvferry_data)
