kvferry_library(kvferry_core
  SOURCES ledger.cc offer_book.cc pull.cc pull_jobs.cc source.cc
          source_readers.cc ticket.cc wire.cc
  PUBLIC kvferry_plan absl::node_hash_map
  PRIVATE OpenSSL::Crypto PkgConfig::xxhash)
# For the plain SHA-256 functions in ticket.cc.
target_compile_definitions(kvferry_core PRIVATE OPENSSL_API_COMPAT=10101)
