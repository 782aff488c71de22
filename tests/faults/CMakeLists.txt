# Preloaded by tests/python/host/test_shortages.py.
add_library(shortage MODULE shortage.cc)
set_target_properties(shortage PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
target_compile_options(shortage PRIVATE -fno-sanitize=all)
target_link_options(shortage PRIVATE -fno-sanitize=all)
