# Only Linux enforces the address space limit, and a sanitizer's own mappings are far larger.
if(NOT TARGET octavo-convert OR NOT OCTAVO_WITH_IMAGE_CODECS OR CMAKE_CROSSCOMPILING OR NOT CMAKE_SYSTEM_NAME STREQUAL Linux
   OR CMAKE_CXX_FLAGS MATCHES -fsanitize)
  return()
endif()
find_package(Python3 COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  return()
endif()

add_executable(write-limit-models write_models.cpp)
target_link_libraries(write-limit-models PRIVATE octavo_tools_io octavo)
octavo_configure(write-limit-models)
octavo_optimize_lightly(write-limit-models)

add_test(NAME limits COMMAND Python3::Interpreter -B -m unittest discover ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(limits PROPERTIES ENVIRONMENT "OCTAVO_BIN=$<TARGET_FILE_DIR:octavo-run>;FLATC=${OCTAVO_FLATC}")
