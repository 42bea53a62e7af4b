# Debian spells the package FlatBuffers; upstream and vcpkg spell it in lower case.
find_package(flatbuffers CONFIG REQUIRED NAMES flatbuffers FlatBuffers Flatbuffers)
find_path(OCTAVO_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
if(TARGET flatbuffers::flatc)
  set(flatc flatbuffers::flatc)
else()
  find_program(OCTAVO_FLATC flatc REQUIRED)
  set(flatc ${OCTAVO_FLATC})
endif()

add_custom_command(
  OUTPUT octavo_generated.h
  COMMAND ${flatc} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/octavo.fbs
  DEPENDS octavo.fbs)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(octavo_format OBJECT ${sources} octavo_generated.h)
octavo_configure(octavo_format)
# Only the headers of FlatBuffers and xxHash are used, so an application links neither.
get_target_property(flatbuffers_headers flatbuffers::flatbuffers INTERFACE_INCLUDE_DIRECTORIES)
target_include_directories(octavo_format SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${flatbuffers_headers}
                                                        ${OCTAVO_XXHASH_INCLUDE_DIR})
# Loading is a few copies and one checksum, so size matters more here than speed.
if(NOT MSVC)
  target_compile_options(octavo_format PRIVATE $<$<CONFIG:Release>:-Os>)
endif()
