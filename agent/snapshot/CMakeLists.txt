kvferry_library(kvferry_snapshot
  SOURCES format.cc load.cc save.cc saved.cc
  PUBLIC kvferry_plan
  PRIVATE hurray::hurray)
