add_subdirectory(grpc)
add_subdirectory(tcp)
add_subdirectory(ucx)
kvferry_library(kvferry_transport
  PUBLIC kvferry_config kvferry_grpc kvferry_tcp kvferry_ucx)
