// Validation of a graph, which runs before it is written and after it is read.
#pragma once

#include "format/graph.h"

namespace octavo::format {

// Checks every rule of graph.h that does not depend on the image size, the limits, and that no int32 accumulator can
// overflow. Throws an Error that names the node or tensor.
void validate_graph(const Graph& graph);

}  // namespace octavo::format
