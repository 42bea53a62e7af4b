if(NOT TARGET octavo_converter)
  return()
endif()

find_package(ONNX CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
octavo_add_test(
  converter
  SOURCES ${sources}
  LIBRARIES octavo_converter octavo_reference octavo_format
            $<IF:$<TARGET_EXISTS:ONNX::onnx_proto>,ONNX::onnx_proto,onnx_proto>)

find_path(OCTAVO_ONNX_TEST_DATA node/test_relu/model.onnx PATH_SUFFIXES share/libonnx-testdata/data)
if(OCTAVO_ONNX_TEST_DATA)
  set_source_files_properties(onnx_test.cpp PROPERTIES COMPILE_DEFINITIONS ONNX_TEST_DATA="${OCTAVO_ONNX_TEST_DATA}")
else()
  message(WARNING "Skipping ONNX's operator tests; install libonnx-testdata or set OCTAVO_ONNX_TEST_DATA")
endif()

find_package(Python3 COMPONENTS Interpreter)
if(TARGET octavo-convert AND Python3_FOUND AND UNIX AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME octavo-convert COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_tool.py)
  add_test(NAME octavo-convert-formats COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_formats.py)
  set_tests_properties(octavo-convert octavo-convert-formats
                       PROPERTIES ENVIRONMENT OCTAVO_BIN=$<TARGET_FILE_DIR:octavo-convert>)
endif()
