// Operator-independent passes over the source graph.
#pragma once

#include <string_view>

#include "converter/source/graph.h"

namespace octavo::source {

// Throws if node_count exceeds kMaxNodes.
void check_node_count(int64_t node_count);

// Replaces the graph's outputs by `outputs`, and removes the nodes and inputs that become unreachable.
void truncate_graph(Graph& graph, const std::vector<std::string>& outputs);

// Checks that every tensor is defined once, removes unreachable nodes and sorts the others topologically. An order
// that is already topological is preserved.
void sort_and_prune(Graph& graph);

// A name for a tensor that the converter adds. sort_and_prune() rejects a model that defines the same name.
std::string make_derived_name(const std::string& base_name, const std::string& suffix);
bool is_derived_name(std::string_view name);

}  // namespace octavo::source
