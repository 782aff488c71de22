# Names everything that is missing in one message, by its Debian package. Each
# folder still finds what it uses.
set(missing)

# need_package(DEBIAN_NAME find_package_argument...)
function(need_package debian name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    set(missing ${missing} ${debian} PARENT_SCOPE)
  endif()
endfunction()

# need_module(DEBIAN_NAME pkg_config_module)
function(need_module debian module)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(need_${debian} QUIET ${module})
    if(need_${debian}_FOUND)
      return()
    endif()
  endif()
  set(missing ${missing} ${debian} PARENT_SCOPE)
endfunction()

find_package(PkgConfig QUIET)
need_package(pkg-config PkgConfig)
need_module(libucx-dev ucx>=1.13)
need_module(libgrpc++-dev grpc++>=1.51)
need_module(libxxhash-dev libxxhash)
need_module(libyaml-dev yaml-0.1)
need_module(prometheus-cpp-dev prometheus-cpp-core)
need_package(libabsl-dev absl)
need_package(libcli11-dev CLI11)
need_package(libhwy-dev hwy 1.0.3)
need_package(libssl-dev OpenSSL)
need_package(nlohmann-json3-dev nlohmann_json)

find_path(UTF8CPP_DIR utf8.h PATH_SUFFIXES utf8cpp)
if(NOT UTF8CPP_DIR)
  list(APPEND missing libutfcpp-dev)
endif()

find_file(DLPACK_HEADER dlpack/dlpack.h)
if(NOT DLPACK_HEADER)
  list(APPEND missing libdlpack-dev)
endif()

find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  need_package(libprotobuf-dev Protobuf)
  if(NOT Protobuf_PROTOC_EXECUTABLE)
    list(APPEND missing protobuf-compiler)
  endif()
endif()

if(KVFERRY_PYTHON)
  need_package(python3-dev Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
if(KVFERRY_TESTS)
  need_package("libgtest-dev libgmock-dev" GTest)
endif()

if(missing)
  list(JOIN missing " " missing)
  message(FATAL_ERROR "kvferry cannot be built, since packages are missing or too old. "
                      "On Debian or Ubuntu, run:\n"
                      "  apt-get install ${missing}\n"
                      "Elsewhere, install their equivalents. CMAKE_PREFIX_PATH names other "
                      "places to look. The oldest that work are UCX 1.13, gRPC 1.51 "
                      "and Highway 1.0.3.")
endif()
