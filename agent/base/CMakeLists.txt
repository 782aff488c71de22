kvferry_library(kvferry_base
  PUBLIC absl::status absl::statusor absl::strings absl::time Threads::Threads
  PRIVATE PkgConfig::xxhash)
target_include_directories(kvferry_base SYSTEM PRIVATE ${UTF8CPP_DIR})
