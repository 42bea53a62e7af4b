# The one part that liboctavo.a needs too.
add_library(octavo_input_file OBJECT input_file.cpp)
octavo_configure(octavo_input_file)

add_library(octavo_io STATIC EXCLUDE_FROM_ALL atomic_file.cpp npy.cpp system.cpp
                                              $<TARGET_OBJECTS:octavo_input_file>)
target_include_directories(octavo_io PUBLIC ${PROJECT_SOURCE_DIR}/runtime/include)
octavo_configure(octavo_io)
