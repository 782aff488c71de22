# A user's project, which finds the installed package.
cmake_minimum_required(VERSION 3.25)
project(kvferry_user LANGUAGES CXX)

find_package(kvferry 0.1 REQUIRED)
add_executable(transfer transfer.cc headers.cc)
target_link_libraries(transfer PRIVATE kvferry::kvferry)
