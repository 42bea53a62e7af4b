// Finds and evaluates element-wise functions of one tensor that consist of several nodes.
#pragma once

#include "converter/passes/passes.h"

namespace octavo::passes {

inline constexpr size_t kMaxRegionSize = 64;

// A subgraph of pointwise nodes whose only non-constant input is `root`. Members are in topological order.
struct Region {
  Id root = 0;
  std::vector<Id> members;
};

enum class RootKind : uint8_t { kAny, kQuantized };

// The region between last_id and its nearest dominator of root_kind, if all its constants are scalars. The ids of the
// nodes before last_id must be in topological order.
std::optional<Region> find_nearest_region(const Network& network, Id last_id, RootKind root_kind);

// Evaluates the region for root = input, rounding to float32 after each node as ONNX does.
float evaluate_region(const Network& network, const Region& region, float input);

}  // namespace octavo::passes
