if(NOT TARGET octavo_import_tflite)
  return()
endif()

octavo_add_test(tflite SOURCES tflite_test.cpp LIBRARIES octavo_converter octavo_format)
target_compile_definitions(test-tflite PRIVATE OCTAVO_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")

if(TARGET octavo-convert)
  add_test(NAME exporters COMMAND ${CMAKE_COMMAND} -DCONVERT=$<TARGET_FILE:octavo-convert> -P
                                  ${CMAKE_CURRENT_SOURCE_DIR}/check_fixtures.cmake)
endif()
