find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE
                ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "KVFERRY_PYTHON needs nanobind. Run: "
                      "${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS binding/*.cc)
# A domain of its own keeps our settings from other nanobind modules.
nanobind_add_module(kvferry_python NB_DOMAIN kvferry NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_include_directories(kvferry_python PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(kvferry_python PRIVATE kvferry_agent kvferry_config hurray)
# Only the module's entry point is exported, so nothing of ours can stand in
# for a symbol of PyTorch or grpcio, or the reverse.
target_link_options(kvferry_python PRIVATE LINKER:--exclude-libs,ALL)

# The build tree holds an importable package: the module beside links to the
# sources, so that an edit to them needs no build.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kvferry)
set_target_properties(kvferry_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kvferry kvferry/*)
list(REMOVE_ITEM entries __pycache__)
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kvferry/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
foreach(entry _kvferry_native _kvferry_plugins)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
endforeach()

install(TARGETS kvferry_python LIBRARY DESTINATION kvferry COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS kvferry_cli RUNTIME DESTINATION _kvferry_native/bin
        COMPONENT python EXCLUDE_FROM_ALL)
