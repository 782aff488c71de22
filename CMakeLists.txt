cmake_minimum_required(VERSION 3.25)

# project() would stop without saying what to install.
find_program(KVFERRY_COMPILER NAMES c++ g++ clang++ NO_CACHE)
if(NOT (KVFERRY_COMPILER OR CMAKE_CXX_COMPILER OR CMAKE_TOOLCHAIN_FILE OR DEFINED ENV{CXX}))
  message(FATAL_ERROR "kvferry needs a C++20 compiler. On Debian or Ubuntu, run:\n"
                      "  apt-get install g++")
endif()

project(kvferry VERSION 0.1.0 LANGUAGES C CXX)

option(KVFERRY_TESTS "Build the tests" ON)
option(KVFERRY_PYTHON "Build the Python module" OFF)
option(KVFERRY_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda.cmake)

add_subdirectory(libhurray)

add_subdirectory(kernels)

add_subdirectory(proto)

add_subdirectory(agent)

add_subdirectory(c)

add_subdirectory(server)

add_subdirectory(trial)

add_subdirectory(cli)

if(KVFERRY_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/package.cmake)

if(KVFERRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

add_subdirectory(bench)
