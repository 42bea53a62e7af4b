# The planner and the executor with assertions enabled. Linked before liboctavo.a, these objects override its copies.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/plan/*.cpp ${PROJECT_SOURCE_DIR}/runtime/run/*.cpp)
add_library(octavo_asserting_engine OBJECT ${sources})
octavo_configure(octavo_asserting_engine)
octavo_optimize_lightly(octavo_asserting_engine)
target_compile_options(octavo_asserting_engine PRIVATE -UNDEBUG)
set_target_properties(octavo_asserting_engine PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # or lint would see each file twice

octavo_add_test(plan SOURCES plan_test.cpp LIBRARIES octavo_asserting_engine)
