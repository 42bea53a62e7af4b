add_executable(
  octavo-convert calibration.cpp calibration_summary.cpp conventions.cpp example_files.cpp examples.cpp files.cpp
                 formats.cpp html_report.cpp main.cpp python_exporter.cpp summary.cpp verify.cpp)
target_link_libraries(octavo-convert PRIVATE octavo_calibrate octavo_converter octavo_mapping octavo_tools_codecs
                                             octavo_tools_common)
octavo_configure(octavo-convert)
octavo_optimize_lightly(octavo-convert)
if(NOT SKBUILD)
  # Lets a build tree convert PyTorch files without the Python package being installed.
  set_source_files_properties(python_exporter.cpp PROPERTIES COMPILE_DEFINITIONS
                                                   OCTAVO_PYTHON_SOURCES="${PROJECT_SOURCE_DIR}/converter/python")
endif()
