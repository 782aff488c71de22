kvferry_library(kvferry_base
  SOURCES address.cc digest.cc loop.cc status.cc
  PUBLIC absl::status absl::statusor absl::strings absl::time Threads::Threads
  PRIVATE PkgConfig::xxhash)
