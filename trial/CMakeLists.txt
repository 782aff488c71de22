# Named pools, with no memory and no agent.
find_package(absl REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS pools/*.cc text.cc)
kvferry_library(kvferry_trial_pools SOURCES ${sources}
  PUBLIC kvferry_plan absl::str_format
  PRIVATE kvferry_config kvferry_data)

# A transfer between two processes, as demo, doctor and bench run it.
find_package(OpenSSL REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS rig/*.cc)
kvferry_library(kvferry_trial SOURCES ${sources}
  PUBLIC kvferry_server kvferry_trial_pools
  PRIVATE OpenSSL::SSL)
if(KVFERRY_CUDA)
  target_compile_definitions(kvferry_trial PRIVATE KVFERRY_CUDA)
  target_link_libraries(kvferry_trial PRIVATE CUDA::cudart_static)
endif()
# The tests' stand-in GPU takes the place of this file.
set_source_files_properties(rig/gpu.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# This code only directs the measured work, and builds faster at -Og. The
# exceptions touch every byte.
target_compile_options(kvferry_trial PRIVATE -Og)
target_compile_options(kvferry_trial_pools PRIVATE -Og)
set_source_files_properties(pools/pattern.cc rig/ceiling.cc PROPERTIES COMPILE_OPTIONS -O2)
