find_package(doctest REQUIRED)

add_library(octavo_test_main OBJECT main.cpp)
target_link_libraries(octavo_test_main PUBLIC doctest::doctest)
target_compile_definitions(octavo_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
octavo_optimize_lightly(octavo_test_main)

# octavo_add_test(name SOURCES ... LIBRARIES ...) builds bin/test-<name> and registers it with CTest.
function(octavo_add_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test-${name} ${TEST_SOURCES})
  target_link_libraries(test-${name} PRIVATE octavo_test_main ${TEST_LIBRARIES})
  octavo_configure(test-${name})
  octavo_optimize_lightly(test-${name})
  add_test(NAME ${name} COMMAND test-${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH suite_directory)
  add_subdirectory(${suite_directory})
endforeach()

target_link_libraries(test-random PRIVATE octavo_asserting_engine)
