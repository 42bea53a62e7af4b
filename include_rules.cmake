# The allowed dependencies between directories. Every build runs this script, and fails on any other include.
cmake_minimum_required(VERSION 3.21)

# allow_includes(DIRECTORY PREFIX...): files under DIRECTORY may include each other, and paths that start with a PREFIX.
function(allow_includes directory)
  list(JOIN ARGN "|" prefix_pattern)
  file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/${directory}/*.h
       ${CMAKE_CURRENT_LIST_DIR}/${directory}/*.cpp)
  foreach(file IN LISTS files)
    file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/${file} includes REGEX "^#include [\"<](format|ops|runtime|converter|bench|tests|octavo)/")
    list(FILTER includes EXCLUDE REGEX "^#include .(${directory}/|${prefix_pattern})")
    foreach(include IN LISTS includes)
      message(SEND_ERROR "${file}: '${include}' is not allowed in ${directory}; see include_rules.cmake")
    endforeach()
  endforeach()
endfunction()

# The headers of format/ that do not depend on the graph.
set(basic_headers format/error.h format/size.h format/limits.h)
set(attribute_headers format/operators.h format/sampling.h format/size_expression.h format/instructions.h)
# The interface of layers that the planner and the executor use.
set(layer_interface_headers runtime/layers/layer.h runtime/layers/layer_graph.h runtime/layers/float_mode.h
                            ops/range.h ops/rows.h)

allow_includes(format format/)
allow_includes(ops format/instructions.h octavo/onednn.h)
allow_includes(runtime/layers ops/ ${basic_headers} ${attribute_headers})
allow_includes(runtime/lower format/ ops/ runtime/layers/)
allow_includes(runtime/plan ${basic_headers} ${layer_interface_headers})
allow_includes(runtime/run ${basic_headers} ${layer_interface_headers} ops/row_io.h runtime/plan/)
allow_includes(runtime/image ops/ octavo/ ${basic_headers} format/image_port.h format/image_size.h)
allow_includes(runtime/io format/)
allow_includes(runtime/api format/ ops/ octavo/ "runtime/(image|io|layers|lower|plan|run)/")
# The tools use the library only through its public API.
allow_includes(runtime/tools/common format/ octavo/ runtime/io/)
allow_includes(runtime/tools/codecs format/ octavo/ runtime/io/ runtime/tools/common/)
allow_includes(runtime/tools/video format/ octavo/ runtime/io/ runtime/tools/common/)
allow_includes(runtime/tools/run format/ octavo/ runtime/io/ "runtime/tools/(codecs|common)/" runtime/tools/video/module.h)
allow_includes(runtime/vapoursynth octavo/)
allow_includes(converter format/ octavo/ runtime/io/ "runtime/tools/(codecs|common)/")
