# Code shared by octavo-convert, octavo-run and octavo-bench. None of it is in liboctavo.a.

# The calibrator and the tests use these two targets, so they exist even if the tools are not built.
add_library(octavo_worker_pool STATIC EXCLUDE_FROM_ALL worker_pool.cpp)
target_link_libraries(octavo_worker_pool PUBLIC Threads::Threads)
octavo_configure(octavo_worker_pool)

add_library(octavo_tools_io STATIC EXCLUDE_FROM_ALL atomic_file.cpp file_format.cpp npy.cpp signals.cpp system.cpp
                                                    $<TARGET_OBJECTS:octavo_input_file>)
target_include_directories(octavo_tools_io PUBLIC ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(octavo_tools_io PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
octavo_configure(octavo_tools_io)

if(NOT OCTAVO_BUILD_TOOLS)
  return()
endif()

find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(octavo_tools_common STATIC common.cpp progress_bar.cpp temporary_storage.cpp)
target_link_libraries(octavo_tools_common PUBLIC octavo_tools_io octavo CLI11::CLI11 nlohmann_json::nlohmann_json)
if(OCTAVO_WITH_ONEDNN AND TARGET octavo_onednn)
  target_link_libraries(octavo_tools_common PRIVATE octavo_onednn)
  target_compile_definitions(octavo_tools_common PRIVATE OCTAVO_TOOLS_USE_ONEDNN)
endif()
octavo_configure(octavo_tools_common)
octavo_optimize_lightly(octavo_tools_common)
