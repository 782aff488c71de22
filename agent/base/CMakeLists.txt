kvferry_library(kvferry_base
  SOURCES address.cc digest.cc listener.cc loop.cc refusal.cc shortage.cc status.cc words.cc
  PUBLIC absl::status absl::statusor absl::strings absl::time Threads::Threads
  PRIVATE PkgConfig::xxhash)
