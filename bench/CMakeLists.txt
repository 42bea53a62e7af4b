add_executable(octavo-bench tool/embedding.cpp tool/main.cpp tool/measure.cpp tool/phase_sampler.cpp tool/replay.cpp
                            tool/report.cpp tool/simulate.cpp)
target_link_libraries(octavo-bench PRIVATE octavo_tools_common)
octavo_configure(octavo-bench)
octavo_optimize_lightly(octavo-bench)

if(OCTAVO_WITH_ONEDNN)
  add_subdirectory(peers)
endif()
if(OCTAVO_BUILD_TESTS AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(kernels)
endif()
