add_library(octavo_mapping STATIC EXCLUDE_FROM_ALL geometry.cpp probe.cpp test_scene.cpp value_range.cpp)
target_link_libraries(octavo_mapping PUBLIC octavo)
octavo_configure(octavo_mapping)
octavo_optimize_lightly(octavo_mapping)
