# Its core alone, since its server and its client would bring in four more libraries.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
kvferry_library(kvferry_telemetry
  SOURCES counters.cc http.cc log.cc metrics.cc
  PUBLIC kvferry_base
  PRIVATE PkgConfig::prometheus)
