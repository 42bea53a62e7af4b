# The VapourSynth plug-in. It needs only VapourSynth's headers, which its package on PyPI contains.
if(SKBUILD)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import vapoursynth; print(vapoursynth.get_include())"
                  OUTPUT_VARIABLE package_directory OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(OCTAVO_VAPOURSYNTH_INCLUDE_DIR VapourSynth4.h HINTS ${package_directory} PATH_SUFFIXES vapoursynth)
if(NOT EXISTS ${OCTAVO_VAPOURSYNTH_INCLUDE_DIR}/VapourSynth4.h)
  message(STATUS "Skipping the VapourSynth plug-in; set OCTAVO_VAPOURSYNTH_INCLUDE_DIR to build it")
  return()
endif()

add_library(octavo-vapoursynth MODULE plugin.cpp)
target_include_directories(octavo-vapoursynth SYSTEM PRIVATE ${OCTAVO_VAPOURSYNTH_INCLUDE_DIR})
target_compile_definitions(octavo-vapoursynth PRIVATE OCTAVO_VERSION_MAJOR=${PROJECT_VERSION_MAJOR}
                                                      OCTAVO_VERSION_MINOR=${PROJECT_VERSION_MINOR})
target_link_libraries(octavo-vapoursynth PRIVATE octavo)
if(TARGET octavo_onednn)
  target_link_libraries(octavo-vapoursynth PRIVATE octavo_onednn)
  target_compile_definitions(octavo-vapoursynth PRIVATE OCTAVO_PLUGIN_USES_ONEDNN)
endif()
set_target_properties(octavo-vapoursynth PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
octavo_configure(octavo-vapoursynth)
