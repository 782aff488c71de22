# The Python tests here build everything again, so only ./dev test-packages runs them.
add_test(NAME Package.InstallsAndBuildsTheExample
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/user/run.sh ${PROJECT_BINARY_DIR}
          ${CMAKE_CURRENT_BINARY_DIR}/work -G ${CMAKE_GENERATOR}
          -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
