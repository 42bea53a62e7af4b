#include "converter/lift/decomposed_quantizers.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace octavo::lift {
namespace {

using ir::Function;
using ir::Network;

// An upper bound on the number of nodes in any known decomposition of a quantizer.
constexpr int kMaxChainLength = 12;

// Bounds on all values of a node.
struct ValueRange {
  double min = -HUGE_VAL;
  double max = HUGE_VAL;
  bool is_rounded = false;  // to integers
};

bool is_integral(double value) { return value == std::floor(value); }

// Matches round(x) - (round(x) > x), which is how round_directed() computes floor(x), and returns x.
std::optional<Id> match_floor(const Network& network, const ir::Node& node) {
  if (!node.is(Function::kSubtract)) return std::nullopt;
  const ir::Node& round_node = network[node.inputs[0]];
  const ir::Node& comparison = network[node.inputs[1]];
  if (!round_node.is(Function::kRound) || !comparison.is(Function::kGreater)) return std::nullopt;
  const bool is_match = comparison.inputs == std::vector<Id>{node.inputs[0], round_node.inputs[0]};
  return is_match ? std::optional(round_node.inputs[0]) : std::nullopt;
}

ValueRange infer_value_range(const Network& network, Id id, int depth = 0) {
  assert(depth <= kMaxChainLength);
  using enum Function;
  const ir::Node& node = network[id];
  if (const std::optional<ir::QuantizationParams>& quantization = node.quantization)
    return {1.0 * quantization->min_level * quantization->scale, 1.0 * quantization->max_level * quantization->scale};
  if (node.as<ir::Elementwise>() == nullptr || depth == kMaxChainLength) return {};
  if (node.is(kSigmoid)) return {0, 1};
  if (const std::optional<Id> input = match_floor(network, node)) {
    const ValueRange input_range = infer_value_range(network, *input, depth + 1);
    return {std::floor(static_cast<float>(input_range.min)), std::floor(static_cast<float>(input_range.max)), true};
  }
  const ValueRange input_range = infer_value_range(network, node.inputs[0], depth + 1);
  if (node.is(kRound)) return {std::nearbyint(input_range.min), std::nearbyint(input_range.max), true};

  const std::vector<double>* constants = network.get_constant_operand(id);
  const bool is_scaling = node.is(kMultiply) || node.is(kDivide);
  const bool preserves_integers = node.is(kAdd) || node.is(kSubtract) || node.is(kMin) || node.is(kMax);
  if (constants == nullptr || !(is_scaling || preserves_integers)) return {};
  ValueRange range{HUGE_VAL, -HUGE_VAL, input_range.is_rounded && preserves_integers};
  for (const double constant : *constants) {
    range.is_rounded &= is_integral(constant);
    for (const double bound : {input_range.min, input_range.max}) {
      const double value = evaluate_function(node.as<ir::Elementwise>()->function, bound, constant);
      if (std::isnan(value)) return {};
      range.min = std::min(range.min, value);
      range.max = std::max(range.max, value);
    }
  }
  return range;
}

// Parameters of scale 1 for the node's values, if they result from a rounding and fit in 8 bits together with zero.
std::optional<ir::QuantizationParams> infer_integer_quantization(const Network& network, Id id) {
  const ValueRange range = infer_value_range(network, id);
  if (!range.is_rounded || std::max(range.max, 0.0) - std::min(range.min, 0.0) > 255) return std::nullopt;
  const auto min_level = static_cast<int32_t>(range.min);
  const auto max_level = static_cast<int32_t>(range.max);
  const bool is_int8 = min_level < 0 && min_level >= -128 && max_level <= 127;
  return ir::QuantizationParams{1, is_int8 ? 128 : -std::min(min_level, 0), min_level, max_level};
}

// Matches a chain that equals QuantizeLinear and returns its input x: x / scale, then clamps, one rounding, and a zero
// point that is added and subtracted again. A zero point added before the rounding would change the ties.
std::optional<Id> match_quantize_linear(const Network& network, Id id, float scale) {
  using enum Function;
  bool has_rounded = false;
  double offset = 0;
  for (int depth = 0; depth < kMaxChainLength; ++depth, id = network[id].inputs[0]) {
    const ir::Node& node = network[id];
    const std::optional<double> constant = network.get_scalar_operand(id);
    if (node.is(kRound) && offset == 0) {
      has_rounded = true;
    } else if ((node.is(kAdd) || node.is(kSubtract)) && constant && !has_rounded) {
      offset += node.is(kAdd) ? *constant : -*constant;
    } else if (node.is(kDivide) && has_rounded && constant == scale) {
      return node.inputs[0];
    } else if (!constant || !(node.is(kMin) || node.is(kMax))) {
      break;
    }
  }
  return std::nullopt;
}

TensorView add_quantize(Builder& builder, TensorView tensor, const ir::QuantizationParams& quantization,
                        bool is_storage_only = false) {
  tensor.id =
      builder.add_node(ir::Quantize{quantization, is_storage_only}, {tensor.id}, builder.get_channel_count(tensor.id));
  builder.pending_quantizers.push_back({source::get_display_name(*builder.node), "a rounding operator in the model",
                                        quantization.scale, static_cast<double>(quantization.zero_point)});
  return tensor;
}

bool has_same_view(const TensorView& a, const TensorView& b) {
  return a.dimensions == b.dimensions && a.batch_dimension == b.batch_dimension;
}

}  // namespace

std::optional<Value> match_decomposed_quantizer(const Call& call, Function function) {
  assert(function == Function::kMultiply || function == Function::kDivide);
  Builder& builder = call.builder;
  const size_t levels_index = function == Function::kMultiply && call.is_input<ConstantValue>(0) ? 1 : 0;
  if (!call.is_input<TensorView>(levels_index) || !call.is_input<ConstantValue>(1 - levels_index) ||
      call.get_tensor(levels_index).is_integer())
    return std::nullopt;
  const TensorView& tensor = call.get_tensor(levels_index);
  std::optional<ir::QuantizationParams> quantization = infer_integer_quantization(builder.network, tensor.id);
  if (!quantization) return std::nullopt;
  const ConstantValue& factor = call.get_constant_value(1 - levels_index);
  const std::vector<double>& factors = factor.array->values;
  const double scale = !source::is_uniform(factors) ? 0 : function == Function::kMultiply ? factors[0] : 1 / factors[0];
  // Per-channel scales are applied after the Quantize node, where a convolution can absorb them.
  if (!std::isnormal(static_cast<float>(scale)) || scale < 0) {
    return compute_elementwise(call, function, {add_quantize(builder, tensor, *quantization), factor});
  }
  quantization->scale = static_cast<float>(scale);
  TensorView result = std::get<TensorView>(compute_elementwise(call, function, {tensor, factor}));
  // The source's k / divisor may differ in the last bit from the quantized value k * (1 / divisor).
  if (function == Function::kDivide) return add_quantize(builder, result, *quantization, true);
  const bool has_same_layout = builder.network[result.id].inputs[0] == tensor.id;
  if (has_same_layout)
    result.id = match_quantize_linear(builder.network, tensor.id, quantization->scale).value_or(result.id);
  return add_quantize(builder, result, *quantization);
}

bool has_integer_values(const Network& network, Id id) { return infer_value_range(network, id).is_rounded; }

TensorView quantize_if_rounded(Builder& builder, TensorView tensor) {
  const std::optional<ir::QuantizationParams> quantization = infer_integer_quantization(builder.network, tensor.id);
  return quantization ? add_quantize(builder, std::move(tensor), *quantization) : tensor;
}

std::optional<Value> match_straight_through_estimator(const Call& call, Function function) {
  assert(function == Function::kAdd || function == Function::kSubtract);
  if (!call.is_input<TensorView>(0) || !call.is_input<TensorView>(1)) return std::nullopt;
  const Network& network = call.builder.network;
  const TensorView& lhs = call.get_tensor(0);
  const TensorView& rhs = call.get_tensor(1);
  if (lhs.is_integer() || rhs.is_integer() || !has_same_view(lhs, rhs)) return std::nullopt;
  const auto make_result = [&](Id id) -> std::optional<Value> {
    if (network[id].as<ir::Constant>() != nullptr) return std::nullopt;
    return TensorView{.id = id, .dimensions = lhs.dimensions, .batch_dimension = lhs.batch_dimension};
  };
  for (const auto& [difference_id, addend_id] : {std::pair(lhs.id, rhs.id), std::pair(rhs.id, lhs.id)}) {
    const ir::Node& node = network[difference_id];
    if (function == Function::kAdd && node.is(Function::kSubtract)) {
      if (node.inputs[1] == addend_id) return make_result(node.inputs[0]);  // (q - x) + x
      if (node.inputs[0] == node.inputs[1]) return make_result(addend_id);  // (x - x) + q
    }
  }
  if (function != Function::kSubtract) return std::nullopt;
  const ir::Node& minuend = network[lhs.id];
  const ir::Node& subtrahend = network[rhs.id];
  if (subtrahend.is(Function::kSubtract) && subtrahend.inputs[0] == lhs.id) return make_result(subtrahend.inputs[1]);
  if (minuend.is(Function::kAdd) && minuend.inputs[0] == rhs.id) return make_result(minuend.inputs[1]);
  if (minuend.is(Function::kAdd) && minuend.inputs[1] == rhs.id) return make_result(minuend.inputs[0]);
  return std::nullopt;
}

std::optional<double> find_common_scale(std::span<const double> weights) {
  constexpr double kRelativeTolerance = 1e-6;  // a few roundings to float32
  double max_magnitude = 0;
  for (const double weight : weights) max_magnitude = std::max(max_magnitude, std::abs(weight));
  if (max_magnitude == 0) return 1;
  for (int max_level = 1; max_level <= 255; ++max_level) {
    const auto is_multiple = [&](double weight) {
      const double level = std::abs(weight) / max_magnitude * max_level;
      return std::abs(level - std::nearbyint(level)) <= kRelativeTolerance * level;
    };
    if (std::all_of(weights.begin(), weights.end(), is_multiple)) return max_magnitude / max_level;
  }
  return std::nullopt;
}

}  // namespace octavo::lift
