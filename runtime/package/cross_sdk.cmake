# Makes an SDK built with Zig usable from the application's toolchain. The target octavo-sdk builds the SDK.
add_custom_target(octavo-sdk)
add_dependencies(octavo-sdk octavo octavo_shared octavo-run)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(cxx_libraries m pthread dl)
  install(CODE "execute_process(
                  COMMAND \"${CMAKE_CURRENT_LIST_DIR}/embed-libcxx\" \"${OCTAVO_ZIG}\" \"${CMAKE_CXX_COMPILER}\"
                          \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/liboctavo.a\"
                  COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT library)
  # embed-libcxx already makes all other symbols local.
  set(hide_symbols)
  set_target_properties(octavo PROPERTIES INTERFACE_LINK_OPTIONS "")
elseif(WIN32)
  set(cxx_libraries c++ unwind)
else()
  set(cxx_libraries c++)
endif()
# CMake cannot read these from Zig's link command.
foreach(library IN LISTS cxx_libraries)
  target_link_libraries(octavo INTERFACE $<INSTALL_INTERFACE:${library}>)
endforeach()

if(OCTAVO_WINDOWS_CODECS)
  add_custom_command(TARGET octavo-sdk POST_BUILD VERBATIM
                     COMMAND ${CMAKE_CURRENT_LIST_DIR}/copy-dlls $<TARGET_FILE:octavo-run> ${OCTAVO_WINDOWS_CODECS}/bin)
endif()
