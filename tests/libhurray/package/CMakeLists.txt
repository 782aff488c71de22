# A user's project, which finds the installed package.
cmake_minimum_required(VERSION 3.25)
project(hurray_user LANGUAGES CXX)

find_package(hurray 0.1 REQUIRED)
add_executable(example example.cc)
target_link_libraries(example PRIVATE hurray::hurray)
