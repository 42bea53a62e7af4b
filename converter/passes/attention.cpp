// Folds the scales and zero points between three quantizers and an attention operator, so that it runs in integers.
#include <algorithm>
#include <cmath>
#include <utility>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Function;
using ir::get_channel_value;
using ir::Node;
using Values = std::vector<double>;

// A node's value is base * factors + offsets.
struct AffineInput {
  Id base;
  Values factors{1};
  Values offsets{0};

  bool has_offset() const { return offsets != Values{0}; }
};

AffineInput find_affine_input(const Network& network, Id id) {
  AffineInput input{id};
  for (; const Values* constant = network.get_constant_operand(input.base);
       input.base = network[input.base].inputs[0]) {
    const Node& node = network[input.base];
    if (!node.is(Function::kMultiply) && !node.is(Function::kAdd)) break;
    if (network[node.inputs[0]].channel_count != node.channel_count) break;
    Values product = combine_constants(Function::kMultiply, input.factors, *constant);
    if (node.is(Function::kMultiply)) {
      input.factors = std::move(product);
    } else {
      input.offsets = combine_constants(Function::kAdd, input.offsets, product);
    }
  }
  return input;
}

// Whether `factors` is constant within each head, up to the rounding of float32 scales.
bool is_uniform_per_head(const Values& factors, size_t head_count) {
  const size_t depth = std::max<size_t>(factors.size() / head_count, 1);
  for (size_t c = 0; c < factors.size(); ++c) {
    if (!(std::abs(factors[c] - factors[c / depth * depth]) <= 1e-6 * std::abs(factors[c]))) return false;
  }
  return true;
}

bool try_fold_score_factors(const Values& query_factors, const Values& key_factors, std::vector<float>& scale) {
  const Values factors = combine_constants(Function::kMultiply, query_factors, key_factors);
  if (!is_uniform_per_head(factors, scale.size())) return false;
  for (size_t head = 0; head < scale.size(); ++head)
    scale[head] = static_cast<float>(scale[head] * factors[head * factors.size() / scale.size()]);
  return true;
}

// An offset of the keys adds the same to all scores of a query, and one of the values adds to the result. Neither is
// true of a window that also contains zero padding.
bool try_fold_inputs(const Network&, const AffineInput (&inputs)[3], ir::WindowAttention& op) {
  const auto& [queries, keys, values] = inputs;
  const bool has_padding = op.border == ir::WindowAttention::Border::kZeros;
  if (queries.has_offset() || (has_padding && (keys.has_offset() || values.has_offset()))) return false;
  return try_fold_score_factors(queries.factors, keys.factors, op.scale);
}

// Normalization cancels a positive factor, provided that the epsilon is below every nonzero norm before and after.
bool try_cancel_factors(const Network& network, const AffineInput& input, float& epsilon) {
  if (input.factors == Values{1}) return true;
  if (!(epsilon < std::ranges::min(input.factors) * network[input.base].quantization->scale)) return false;
  epsilon = network[input.base].quantization->scale;
  return true;
}

bool try_fold_inputs(const Network& network, const AffineInput (&inputs)[3], ir::ChannelAttention& op) {
  const auto& [queries, keys, values] = inputs;
  if (queries.has_offset() || keys.has_offset() || values.has_offset()) return false;
  if (!is_uniform_per_head(values.factors, op.scale.size())) return false;
  if (op.is_normalized)
    return try_cancel_factors(network, queries, op.query_epsilon) && try_cancel_factors(network, keys, op.key_epsilon);
  return is_uniform_per_head(queries.factors, op.scale.size()) &&
         try_fold_score_factors(queries.factors, keys.factors, op.scale);
}

}  // namespace

bool has_quantized_inputs(const Network& network, Id id) {
  return std::ranges::all_of(network[id].inputs, [&](Id input) { return network[input].quantization.has_value(); });
}

RuleResult fold_into_attention(Network& network, Id id) {
  const Node& node = network[id];
  if (!node.is_attention() || has_quantized_inputs(network, id)) return std::nullopt;
  const AffineInput inputs[3] = {find_affine_input(network, node.inputs[0]), find_affine_input(network, node.inputs[1]),
                                 find_affine_input(network, node.inputs[2])};
  if (!std::ranges::all_of(inputs,
                           [&](const AffineInput& input) { return network[input.base].quantization.has_value(); }))
    return std::nullopt;
  ir::Operator op = node.op;
  auto* window_attention = std::get_if<ir::WindowAttention>(&op);
  const bool is_folded = window_attention != nullptr
                             ? try_fold_inputs(network, inputs, *window_attention)
                             : try_fold_inputs(network, inputs, std::get<ir::ChannelAttention>(op));
  if (!is_folded) return std::nullopt;
  const auto add_node = [&](ir::Operator new_op, const std::vector<Id>& operands) {
    return network.add_node(std::move(new_op), operands, node.channel_count, node.name);
  };
  Id result = add_node(std::move(op), {inputs[0].base, inputs[1].base, inputs[2].base});
  result = add_node(ir::Elementwise{Function::kMultiply}, {result, network.add_constant(inputs[2].factors)});
  return add_node(ir::Elementwise{Function::kAdd}, {result, network.add_constant(inputs[2].offsets)});
}

}  // namespace octavo::passes
