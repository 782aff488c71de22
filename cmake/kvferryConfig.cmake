# kvferry::c needs nothing else. kvferry::kvferry has Abseil's types in its interface, and so needs
# the very Abseil that it was built with. find_package(kvferry COMPONENTS c) asks for the first alone.
include(${CMAKE_CURRENT_LIST_DIR}/kvferryCTargets.cmake)
if(kvferry_FIND_COMPONENTS STREQUAL "c")
  return()
endif()
include(CMakeFindDependencyMacro)
find_dependency(absl)
include(${CMAKE_CURRENT_LIST_DIR}/kvferryTargets.cmake)
