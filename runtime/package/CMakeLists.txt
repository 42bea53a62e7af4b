include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(libraries octavo)
if(TARGET octavo_shared)
  list(APPEND libraries octavo_shared)
endif()
if(TARGET octavo_onednn)
  set_target_properties(octavo_onednn PROPERTIES EXPORT_NAME onednn)
  list(APPEND libraries octavo_onednn)
endif()
set(config_directory ${CMAKE_INSTALL_LIBDIR}/cmake/octavo)

# Each library has a separate export file, so that only consumers of the onednn component need oneDNN.
foreach(library IN LISTS libraries)
  install(TARGETS ${library} EXPORT ${library} COMPONENT library INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT ${library} NAMESPACE octavo:: FILE ${library}_targets.cmake DESTINATION ${config_directory}
          COMPONENT library)
endforeach()
install(DIRECTORY ../include/octavo TYPE INCLUDE COMPONENT library)

if(OCTAVO_ZIG)
  include(cross_sdk.cmake)
endif()

write_basic_package_version_file(octavo-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES octavo-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/octavo-config-version.cmake
        DESTINATION ${config_directory} COMPONENT library)

# Paths are relative to the .pc file, so an unpacked archive works anywhere.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM cxx_libraries PREPEND -l OUTPUT_VARIABLE link_flags)
list(TRANSFORM hide_symbols PREPEND -Wl, OUTPUT_VARIABLE hide_flags)
function(octavo_install_pkgconfig name)
  string(JOIN " " libs ${ARGN})
  configure_file(octavo.pc.in ${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
endfunction()
octavo_install_pkgconfig(octavo -loctavo ${link_flags} ${CMAKE_THREAD_LIBS_INIT} ${hide_flags})
if(TARGET octavo_shared)
  octavo_install_pkgconfig(octavo-shared -loctavo_shared)
endif()

# Some tool targets are defined after this directory is processed.
function(octavo_install_tools)
  foreach(tool octavo-bench octavo-convert octavo-run)
    if(TARGET ${tool})
      install(TARGETS ${tool} COMPONENT tools)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR} CALL octavo_install_tools)

if(PROJECT_IS_TOP_LEVEL)
  if(WIN32)
    set(CPACK_GENERATOR ZIP)
  else()
    set(CPACK_GENERATOR TGZ)
  endif()
  set(CPACK_PACKAGE_FILE_NAME octavo-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
