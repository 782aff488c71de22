# What `kvferry bench` runs.
find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS report/*.cc suites/*.cc)
kvferry_library(kvferry_bench SOURCES ${sources}
  PUBLIC kvferry_trial
  PRIVATE nlohmann_json::nlohmann_json)
# This code only directs the measured work, and builds faster at -Og.
target_compile_options(kvferry_bench PRIVATE -Og)

# The baseline of ./dev compare.
find_package(PkgConfig REQUIRED)
pkg_check_modules(UCX REQUIRED IMPORTED_TARGET ucx)
add_library(ucx_get MODULE compare/ucx_get.cc)
target_link_libraries(ucx_get PRIVATE PkgConfig::UCX)
