add_executable(example_transfer transfer.cc)
target_link_libraries(example_transfer PRIVATE kvferry::kvferry)
add_test(NAME Example.Transfer COMMAND example_transfer)
