octavo_add_test(format SOURCES file_test.cpp fixture_test.cpp graph_test.cpp sampling_test.cpp LIBRARIES octavo_compare)
target_compile_definitions(test-format PRIVATE OCTAVO_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
# file_test.cpp uses the schema directly to build malformed files.
target_include_directories(test-format SYSTEM PRIVATE $<TARGET_PROPERTY:octavo_format,INCLUDE_DIRECTORIES>)
