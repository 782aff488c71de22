# libkvferry_c.so holds the whole agent, and exports only the C interface.
include(GNUInstallDirs)

kvferry_library(kvferry_c_code PUBLIC kvferry_agent kvferry_config hurray)
target_include_directories(kvferry_c_code PUBLIC include)

file(CONFIGURE OUTPUT empty.cc CONTENT "// A target needs a source.\n")
add_library(kvferry_c SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
add_library(kvferry::c ALIAS kvferry_c)
target_link_libraries(kvferry_c PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,kvferry_c_code>")
target_include_directories(kvferry_c PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(kvferry_c PRIVATE LINKER:--version-script=${exports})
# The interface only grows, so the name needs no version. A wheel could not hold the link to one.
set_target_properties(kvferry_c PROPERTIES EXPORT_NAME c LINK_DEPENDS ${exports})

# Installs the library and what goes with it, with `lib` and the other folders under `prefix`.
function(install_for_other_languages prefix lib)
  file(RELATIVE_PATH up_to_prefix /${lib}/pkgconfig /)
  list(GET ARGN 1 component)
  configure_file(kvferry.pc.in ${component}/kvferry.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${component}/kvferry.pc
          DESTINATION ${prefix}${lib}/pkgconfig ${ARGN})
  install(FILES include/kvferry/c.h DESTINATION ${prefix}include/kvferry ${ARGN})
  install(FILES ${DLPACK_HEADER} DESTINATION ${prefix}include/kvferry/dlpack ${ARGN})
  install(FILES ../proto/kvferry/v1/agent.proto ../proto/kvferry/v1/monitor.proto
          DESTINATION ${prefix}share/kvferry/proto/kvferry/v1 ${ARGN})
endfunction()

install(TARGETS kvferry_c EXPORT kvferryCTargets COMPONENT library)
install(EXPORT kvferryCTargets NAMESPACE kvferry:: COMPONENT library
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/kvferry)
install_for_other_languages("" ${CMAKE_INSTALL_LIBDIR} COMPONENT library)
if(KVFERRY_PYTHON)
  set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
  install(TARGETS kvferry_c LIBRARY DESTINATION _kvferry_native/prefix/lib ${in_wheel})
  install_for_other_languages(_kvferry_native/prefix/ lib ${in_wheel})
endif()
