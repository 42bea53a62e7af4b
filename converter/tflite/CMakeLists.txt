find_package(flatbuffers CONFIG REQUIRED NAMES flatbuffers FlatBuffers Flatbuffers)
find_program(OCTAVO_FLATC flatc HINTS ${flatbuffers_DIR}/../../tools/flatbuffers REQUIRED)

add_custom_command(
  OUTPUT generated/schema_generated.h
  COMMAND ${OCTAVO_FLATC} --cpp --scoped-enums --reflect-types -o generated ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs)

add_library(octavo_import_tflite STATIC generated/schema_generated.h dilation.cpp import.cpp spatial.cpp
                                        translation.cpp)
target_include_directories(octavo_import_tflite SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated
                           $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
# A circular dependency: octavo_converter links this library, and defines the source graph that it builds.
target_link_libraries(octavo_import_tflite PRIVATE octavo_converter)
octavo_configure(octavo_import_tflite)
octavo_optimize_lightly(octavo_import_tflite)
