// Quantizes the queries, keys and values of attention operators.
#pragma once

#include "converter/calibrate/statistics.h"

namespace octavo::calibrate {

// Whether the node is an attention operator that would run in float32.
bool is_float_attention(const ir::Network& network, ir::Id id);

// Adds quantizers to the float inputs of the node copy_id of `target`, which is the attention operator `id` of
// `network` or a copy of it. passes::optimize_network() then folds their scales, so that the operator reads quantized
// tensors.
void quantize_attention_inputs(const ir::Network& network, ir::Id id, const NetworkStatistics& statistics,
                               ir::Network& target, ir::Id copy_id);

}  // namespace octavo::calibrate
