find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvferry_cli ${sources})
set_target_properties(kvferry_cli PROPERTIES OUTPUT_NAME kvferry)
target_link_libraries(kvferry_cli PRIVATE
  kvferry_bench hurray CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and the parsers' templates are slow to optimize.
target_compile_options(kvferry_cli PRIVATE -O0)
# Of an inline function's copies, the first is linked. Put the optimized ones first.
set(hot base core data session api local sidecar server transport tcp ucx proto)
list(TRANSFORM hot REPLACE "(.+)" "$<TARGET_FILE:kvferry_\\1>")
list(JOIN hot "," hot)
target_link_options(kvferry_cli PRIVATE "LINKER:--whole-archive,${hot},--no-whole-archive")
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS KVFERRY_VERSION=\"${PROJECT_VERSION}\")
install(TARGETS kvferry_cli)
