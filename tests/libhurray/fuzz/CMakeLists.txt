# The fuzzers need clang, so they are a project of their own, which
# tests/fuzz/hurray_fuzz.sh builds and runs.
cmake_minimum_required(VERSION 3.25)
project(hurray_fuzz LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -fsanitize=address,undefined -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined)
include_directories(${root})

add_subdirectory(${root}/libhurray libhurray)
set_target_properties(hurray PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(hurray PRIVATE -fsanitize=fuzzer-no-link)

add_executable(hurray_seeds ${root}/tests/fuzz/hurray_seeds.cc ../samples.cc)
target_link_libraries(hurray_seeds PRIVATE hurray)
foreach(reader descriptor stream file)
  add_executable(hurray_${reader} ${root}/tests/fuzz/hurray_${reader}.cc)
  target_link_libraries(hurray_${reader} PRIVATE hurray -fsanitize=fuzzer)
endforeach()
