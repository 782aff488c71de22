kvferry_library(kvferry_snapshot
  PUBLIC kvferry_plan
  PRIVATE hurray::hurray)
