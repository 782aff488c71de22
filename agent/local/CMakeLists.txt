kvferry_library(kvferry_local
  PUBLIC kvferry_api
  PRIVATE kvferry_session OpenSSL::Crypto)
