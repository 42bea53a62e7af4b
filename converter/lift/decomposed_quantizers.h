// Recognizes quantizers that a model expresses with basic operators: divide, clamp, round, multiply.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

// If the Mul or Div dequantizes at most 256 rounded levels, returns its result as a Quantize node.
std::optional<Value> match_decomposed_quantizer(const Call& call, ir::Function function);

// Whether the node is the result of a rounding, possibly clamped or offset by integers.
bool has_integer_values(const ir::Network& network, Id id);

// Adds a Quantize node of scale 1 if the tensor is the unscaled result of a rounding to at most 256 levels.
TensorView quantize_if_rounded(Builder& builder, TensorView tensor);

// A straight-through estimator, x + (q - x).detach(), is exported without the detach(). If the Add or Sub completes
// one, returns q.
std::optional<Value> match_straight_through_estimator(const Call& call, ir::Function function);

// The scale of which all weights are integer multiples within float32 precision, with a maximum level of at most 255.
std::optional<double> find_common_scale(std::span<const double> weights);

}  // namespace octavo::lift
