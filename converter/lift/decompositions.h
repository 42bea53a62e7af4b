// Canonicalizes the source graph, so that handlers see one form of each operator.
#pragma once

#include "converter/source/graph.h"

namespace octavo::lift {

// Sorts and prunes the graph, upgrades operators of older opsets, and decomposes composite operators such as
// QLinearConv. `outputs`, unless empty, replaces the graph's outputs.
void normalize_graph(source::Graph& graph, const std::vector<std::string>& outputs);

}  // namespace octavo::lift
