// Decides where rewrites may change float32 rounding errors.
//
// The passes and the emitter merge constant factors, replace divisions by multiplications, and store values scaled.
// That changes a result by a few ulps, which a discontinuous operator turns into a different integer or branch:
// floor(41 * (1 / 41)) is 0. So such an operator and its ancestors are marked *exact*, and each of them is computed by
// the source's own float32 operation. Propagation stops at a quantizer, which absorbs the error, and at a convolution
// whose result depends on the order of summation, since no two runtimes agree on its last bits.
#pragma once

#include "converter/ir/network.h"

namespace octavo::ir {

// Computes Node::is_approximate from that of the node's inputs.
bool has_summation_error(const Network& network, const Node& node);

// Sets Node::is_exact on every node. The network must be in topological order.
void mark_exact_nodes(Network& network);

}  // namespace octavo::ir
