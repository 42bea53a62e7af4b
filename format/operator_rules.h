// Per-operator validation and shape inference. Internal to format/.
#pragma once

#include <span>
#include <string>

#include "format/checker.h"
#include "format/graph.h"

namespace octavo::format {

using Size64 = PerAxis<int64_t>;

// Thrown for invalid input sizes. infer_sizes() converts it to an Error after searching for a valid size to suggest.
struct SizeError {
  std::string cause;
  const char* remedy;
  bool larger_size_may_be_valid;
};

// Checks the attributes, once the inputs and the size expressions are known to be valid.
void check_operator(const Graph& graph, const Node& node, const Checker& checker);

// The node's output size, given the sizes of earlier tensors. It may be empty or exceed the limits. Throws a SizeError.
Size64 compute_operator_size(const Graph& graph, size_t node_index, std::span<const Size> tensor_sizes);

}  // namespace octavo::format
