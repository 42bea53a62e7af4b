find_package(Threads REQUIRED)

add_library(octavo_random STATIC attention.cpp epilogue.cpp generator.cpp guarded_buffer.cpp operators.cpp)
target_link_libraries(octavo_random PUBLIC octavo_reference octavo)
add_library(octavo_compare STATIC compare.cpp)
target_link_libraries(octavo_compare PUBLIC octavo_random Threads::Threads)
foreach(target octavo_random octavo_compare)
  octavo_configure(${target})
  octavo_optimize_lightly(${target})
endforeach()

octavo_add_test(random SOURCES channel_parts_test.cpp engine_test.cpp LIBRARIES octavo_compare)
octavo_add_test(attention SOURCES attention_test.cpp LIBRARIES octavo_compare)
octavo_add_test(random-generator SOURCES generator_test.cpp LIBRARIES octavo_random)
