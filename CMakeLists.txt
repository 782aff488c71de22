cmake_minimum_required(VERSION 3.25)
project(kvferry VERSION 0.1.0 LANGUAGES C CXX)

option(KVFERRY_TESTS "Build the tests" ON)
option(KVFERRY_PYTHON "Build the Python module" OFF)
option(KVFERRY_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/cuda.cmake)

add_subdirectory(libhurray)

add_subdirectory(kernels)

add_subdirectory(proto)

add_subdirectory(agent)

if(KVFERRY_PYTHON)
  add_subdirectory(python)
endif()

add_subdirectory(cli)

if(KVFERRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

add_subdirectory(bench)
