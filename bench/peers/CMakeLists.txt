# Debian's CMake package for oneDNN asks for OpenCL's headers, so the library is looked up directly.
find_path(OCTAVO_DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_library(OCTAVO_DNNL_LIBRARY dnnl REQUIRED)

add_executable(octavo-onednn-layers onednn_layers.cpp)
target_include_directories(octavo-onednn-layers SYSTEM PRIVATE ${OCTAVO_DNNL_INCLUDE_DIR})
target_link_libraries(octavo-onednn-layers PRIVATE ${OCTAVO_DNNL_LIBRARY})
octavo_configure(octavo-onednn-layers)
octavo_optimize_lightly(octavo-onednn-layers)
