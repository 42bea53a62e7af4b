if(NOT TARGET octavo_calibrate)
  return()
endif()

octavo_add_test(calibrate SOURCES calibrate_test.cpp LIBRARIES octavo_calibrate)

find_package(Python3 COMPONENTS Interpreter)
if(Python3_FOUND AND UNIX AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME calibration-tool COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_calibration.py)
  set_tests_properties(calibration-tool PROPERTIES ENVIRONMENT OCTAVO_BIN=$<TARGET_FILE_DIR:octavo-convert>)
endif()
