# Its core alone, since its server and its client would bring in four more libraries.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_package(nlohmann_json REQUIRED)
kvferry_library(kvferry_telemetry
  PUBLIC kvferry_base
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::prometheus)
