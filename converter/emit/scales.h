// An epilogue represents each real value divided by a positive scale. A good choice of scales eliminates most
// multiplications: a convolution whose output has the scale of the next quantizer needs none.
#pragma once

#include "converter/ir/network.h"

namespace octavo::emit {

// Whether the node's output has the scale of its first input.
bool preserves_scale(const ir::Node& node);

// The factor of a multiplication that can be implemented by changing the scale alone.
std::optional<double> get_rescale_factor(const ir::Network& network, ir::Id id);

// For each node, the scale that its consumers prefer, or 0 for no preference.
std::vector<double> compute_preferred_scales(const ir::Network& network);

}  // namespace octavo::emit
