kvferry_library(kvferry_telemetry SOURCES counters.cc log.cc PUBLIC kvferry_base)
