add_library(octavo_test_models STATIC models.cpp)
add_executable(write-test-models write_models.cpp)
target_link_libraries(write-test-models PRIVATE octavo_test_models octavo_tools_io octavo)
foreach(target octavo_test_models write-test-models)
  octavo_configure(${target})
  octavo_optimize_lightly(${target})
endforeach()

octavo_add_test(api SOURCES context_test.cpp controls_test.cpp frame_test.cpp image_test.cpp memory_test.cpp
                            migration_test.cpp LIBRARIES octavo_test_models octavo_random octavo)
