find_package(benchmark REQUIRED)

add_executable(octavo-kernel-bench kernels.cpp)
target_link_libraries(octavo-kernel-bench PRIVATE octavo_ops benchmark::benchmark)
octavo_configure(octavo-kernel-bench)
octavo_optimize_lightly(octavo-kernel-bench)
