# Messages only: the control plane calls gRPC through its generic interface.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

set(generated)
foreach(name agent monitor sidecar)
  set(out ${CMAKE_CURRENT_BINARY_DIR}/kvferry/v1/${name}.pb)
  add_custom_command(
    OUTPUT ${out}.cc ${out}.h
    COMMAND protobuf::protoc --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
            -I${CMAKE_CURRENT_SOURCE_DIR} kvferry/v1/${name}.proto
    DEPENDS kvferry/v1/${name}.proto)
  list(APPEND generated ${out}.cc ${out}.h)
endforeach()
add_library(kvferry_proto STATIC ${generated})
target_include_directories(kvferry_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kvferry_proto PUBLIC protobuf::libprotobuf)
