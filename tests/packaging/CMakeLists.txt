# Sanitizers and cross compilers need flags that a consumer would not pass.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING OR CMAKE_CXX_FLAGS
   OR NOT CMAKE_BUILD_TYPE STREQUAL "Release")
  return()
endif()

add_test(NAME missing-dependencies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/missing-dependencies)
if(OCTAVO_INSTALL)
  add_test(NAME installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed ${PROJECT_BINARY_DIR})
  set_tests_properties(installed PROPERTIES ENVIRONMENT "CC=${CMAKE_C_COMPILER};CXX=${CMAKE_CXX_COMPILER}")
endif()
if(TARGET octavo_shared)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  add_test(NAME shared-library COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_shared_library.py
                                       $<TARGET_FILE:octavo_shared> $<TARGET_FILE:write-test-models> ${CMAKE_NM})
endif()
