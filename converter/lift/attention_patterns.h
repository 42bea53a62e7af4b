// Finds the parts of attention layers in the source graph, before it is lifted.
#pragma once

#include <set>

#include "converter/source/graph.h"

namespace octavo::lift {

// Whether the graph multiplies two matrices that both depend on the input's values.
bool has_attention(const source::Graph& graph);

// Replaces the groups of nodes that exporters write for torch.roll and torch.nn.Unfold by Roll and Unfold. Moves an L2
// normalization of a matrix product's input N into that node's attributes axisN and epsilonN. The graph must be sorted.
void fuse_attention_patterns(source::Graph& graph);

// The nodes that do not depend on the input's values, and only compute what is applied to attention scores or indexes
// an Unfold. Their results are DeferredArrays.
std::set<const source::Node*> find_deferred_nodes(const source::Graph& graph);

}  // namespace octavo::lift
