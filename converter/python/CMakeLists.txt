# The Python package. Its component installs the contents of a wheel: octavo/, with the extensions and the tools inside.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS core.cpp)
octavo_configure(_core)
target_link_libraries(_core PRIVATE octavo)
if(TARGET octavo_onednn)
  target_link_libraries(_core PRIVATE octavo_onednn)
  target_compile_definitions(_core PRIVATE OCTAVO_PYTHON_ONEDNN)
endif()

nanobind_add_module(_inspection STABLE_ABI NB_SUPPRESS_WARNINGS inspection.cpp)
octavo_configure(_inspection)
target_link_libraries(_inspection PRIVATE octavo)

set(tools octavo-convert octavo-run octavo-bench)
add_custom_target(octavo-python)
add_dependencies(octavo-python _core _inspection ${tools})

set(component COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS _core _inspection LIBRARY DESTINATION octavo ${component})
foreach(tool IN LISTS tools)
  install(PROGRAMS $<TARGET_FILE:${tool}> DESTINATION octavo/bin ${component})
endforeach()
if(TARGET octavo-video)
  install(PROGRAMS $<TARGET_FILE:octavo-video> DESTINATION octavo/bin ${component})
endif()
# VapourSynth loads every plug-in in this directory of its own package.
if(TARGET octavo-vapoursynth AND SKBUILD)
  add_dependencies(octavo-python octavo-vapoursynth)
  install(TARGETS octavo-vapoursynth LIBRARY DESTINATION vapoursynth/plugins ${component})
endif()
install(DIRECTORY octavo DESTINATION . ${component} PATTERN __pycache__ EXCLUDE)
