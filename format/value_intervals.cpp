#include "format/value_intervals.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <variant>

#include "format/image_mapping.h"
#include "format/shapes.h"

namespace octavo::format {
namespace {

bool preserves_value_interval(const Operator& op) {
  return get_traits(op).value_behavior == ValueBehavior::kSelection || std::holds_alternative<Resize>(op) ||
         std::holds_alternative<Pool>(op);
}

ValueInterval get_quantized_interval(const Tensor& tensor) {
  return {0.0 - tensor.zero_point, 255.0 - tensor.zero_point, true};
}

ValueInterval scale_interval(ValueInterval interval, double factor) {
  return {std::min(interval.low * factor, interval.high * factor),
          std::max(interval.low * factor, interval.high * factor), interval.is_hard_bound, interval.is_loose_estimate};
}

// ---- From an input to its first quantizer ----

// A channel's value is `gain * input + offset`.
struct AffineMap {
  double gain = 1;
  double offset = 0;
};
using AffineMaps = std::vector<AffineMap>;  // one per channel; empty if the tensor is not affine in the input

AffineMaps compute_operator_maps(const Graph& graph, const Node& node, const std::vector<AffineMaps>& tensor_maps) {
  if (!preserves_value_interval(node.op)) return {};
  AffineMaps concatenated_maps;
  for (const TensorId input : node.inputs) {
    if (tensor_maps[input].empty()) return {};
    concatenated_maps.insert(concatenated_maps.end(), tensor_maps[input].begin(), tensor_maps[input].end());
  }
  const auto channel_count = static_cast<size_t>(get_node_channel_count(graph, node));
  const auto* rearrange = std::get_if<Rearrange>(&node.op);
  if (rearrange == nullptr) return concatenated_maps.size() == channel_count ? concatenated_maps : AffineMaps{};
  AffineMaps output_maps;
  for (size_t c = 0; c < channel_count; ++c) output_maps.push_back(concatenated_maps[rearrange->source_channels[c]]);
  return output_maps;
}

// Composes `affine_maps` with the instruction, or returns false if it is not affine. Clamps are ignored, since the next
// quantizer has the same bounds.
bool propagate_maps(const Instruction& instruction, AffineMaps& affine_maps) {
  using enum InstructionKind;
  if (instruction.kind == kSaveTemporary || instruction.kind == kStore) return true;
  if (instruction.a.kind != Operand::Kind::kConstant) return false;
  assert(!instruction.a.constant.empty());
  for (size_t c = 0; c < affine_maps.size(); ++c) {
    const double constant = instruction.a.constant[c % instruction.a.constant.size()];
    if (instruction.kind == kAdd || instruction.kind == kSubtract) {
      affine_maps[c].offset += instruction.kind == kAdd ? constant : -constant;
    } else if (instruction.kind == kMultiply || instruction.kind == kDivide) {
      const double factor = instruction.kind == kMultiply ? constant : 1 / constant;
      affine_maps[c] = {affine_maps[c].gain * factor, affine_maps[c].offset * factor};
    } else if (instruction.kind != kMin && instruction.kind != kMax) {
      return false;
    }
  }
  return true;
}

std::optional<ValueInterval> get_quantizer_interval(const Graph& graph, const Instruction& instruction) {
  if (instruction.kind == InstructionKind::kRound) return ValueInterval{1.0 * instruction.qmin, 1.0 * instruction.qmax};
  if (instruction.kind == InstructionKind::kTable)
    return ValueInterval{1.0 * instruction.qmin, instruction.qmin + 255.0};
  const bool stores_quantized =
      instruction.kind == InstructionKind::kStore && graph.tensors[instruction.tensor].storage == Storage::kQuantized;
  return stores_quantized ? std::optional(get_quantized_interval(graph.tensors[instruction.tensor])) : std::nullopt;
}

std::optional<ValueInterval> map_to_input_interval(ValueInterval quantizer_interval, const AffineMaps& affine_maps) {
  ValueInterval intersection{.is_hard_bound = true};
  for (const AffineMap& affine_map : affine_maps) {
    if (affine_map.gain == 0) continue;
    const ValueInterval interval = scale_interval(
        {quantizer_interval.low - affine_map.offset, quantizer_interval.high - affine_map.offset}, 1 / affine_map.gain);
    intersection.low = std::max(intersection.low, interval.low);
    intersection.high = std::min(intersection.high, interval.high);
  }
  return std::isfinite(intersection.high - intersection.low) ? std::optional(intersection) : std::nullopt;
}

// ---- Interval arithmetic over the entire graph ----

ValueInterval compute_hull(ValueInterval lhs, ValueInterval rhs) {
  return {std::min(lhs.low, rhs.low), std::max(lhs.high, rhs.high), lhs.is_hard_bound && rhs.is_hard_bound,
          lhs.is_loose_estimate || rhs.is_loose_estimate};
}

// Estimates the output interval by assuming that all inputs have the maximum magnitude and random signs.
ValueInterval estimate_conv_interval(const Conv& conv, ValueInterval input) {
  assert(conv.out_channels > 0);
  const size_t tap_count = (conv.weights.size() + conv.float_weights.size()) / conv.out_channels;
  const double magnitude = std::max(-input.low, input.high);
  if (!std::isfinite(magnitude)) return {};
  double max_magnitude = 0;
  for (size_t c = 0; c < conv.scale.size(); ++c) {
    const double zero_point = conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[c];
    double square_sum = 0;
    for (size_t i = c * tap_count; i < (c + 1) * tap_count; ++i) {
      const double weight = conv.weights.empty() ? conv.float_weights[i] : conv.weights[i] - zero_point;
      square_sum += weight * weight;
    }
    max_magnitude =
        std::max(max_magnitude, magnitude * std::sqrt(square_sum) * std::abs(conv.scale[c]) + std::abs(conv.bias[c]));
  }
  return {-max_magnitude, max_magnitude, false, !input.is_hard_bound};
}

class IntervalInference {
 public:
  IntervalInference(const Graph& graph, ValueInterval input_interval) : intervals_(graph.tensors.size()) {
    for (const Port& port : graph.inputs) {
      const Tensor& tensor = graph.tensors[port.tensor];
      intervals_[port.tensor] = tensor.storage == Storage::kQuantized ? get_quantized_interval(tensor) : input_interval;
    }
    for (const Node& node : graph.nodes) {
      ValueInterval x = get_operator_interval(graph, node);
      for (const Instruction& instruction : node.epilogue) {
        const bool has_operand =
            instruction.a.kind == Operand::Kind::kTensor || instruction.a.kind == Operand::Kind::kTemporary;
        const bool is_loose_estimate =
            x.is_loose_estimate || (has_operand && (instruction.kind == InstructionKind::kMultiply ||
                                                    get_operand_interval(instruction.a).is_loose_estimate));
        x = apply_instruction(instruction, x);
        if (!(x.low <= x.high)) x = {};
        x.is_loose_estimate = is_loose_estimate && !x.is_hard_bound;
        if (instruction.kind == InstructionKind::kSaveTemporary) temporary_ = x;
        if (instruction.kind != InstructionKind::kStore) continue;
        const Tensor& tensor = graph.tensors[instruction.tensor];
        intervals_[instruction.tensor] =
            tensor.storage == Storage::kQuantized ? clamp_interval(x, get_quantized_interval(tensor)) : x;
      }
    }
  }

  ValueInterval get_interval(TensorId tensor) const { return intervals_[tensor]; }

 private:
  static ValueInterval clamp_interval(ValueInterval x, ValueInterval bounds) {
    if (!x.is_hard_bound) return bounds;
    return {std::clamp(x.low, bounds.low, bounds.high), std::clamp(x.high, bounds.low, bounds.high), true};
  }

  ValueInterval get_operator_interval(const Graph& graph, const Node& node) const {
    if (node.inputs.empty()) return {};
    ValueInterval input_interval = intervals_[node.inputs[0]];
    for (const TensorId input : node.inputs) input_interval = compute_hull(input_interval, intervals_[input]);
    const auto* conv = std::get_if<Conv>(&node.op);
    if (conv == nullptr) return preserves_value_interval(node.op) ? input_interval : ValueInterval{};
    // Iterating over the weights is slow, and unnecessary for layers that store only quantized tensors.
    const auto stores_floats = [&](const Instruction& instruction) {
      return instruction.kind == InstructionKind::kStore &&
             graph.tensors[instruction.tensor].storage == Storage::kFloat;
    };
    return std::ranges::any_of(node.epilogue, stores_floats) ? estimate_conv_interval(*conv, input_interval)
                                                             : ValueInterval{};
  }

  ValueInterval get_operand_interval(const Operand& operand) const {
    if (operand.kind == Operand::Kind::kTensor) return scale_interval(intervals_[operand.tensor], operand.tensor_scale);
    if (operand.kind != Operand::Kind::kConstant) return temporary_;
    assert(!operand.constant.empty());
    const auto [low, high] = std::ranges::minmax(operand.constant);
    return {low, high, true};
  }

  ValueInterval apply_instruction(const Instruction& instruction, ValueInterval x) const {
    using enum InstructionKind;
    const ValueInterval a = get_operand_interval(instruction.a);
    const bool is_constant = instruction.a.kind == Operand::Kind::kConstant;
    const bool remains_hard_bound = x.is_hard_bound && is_constant;
    switch (instruction.kind) {
      case kLoad:
        return a;
      case kAdd:
        return {x.low + a.low, x.high + a.high, remains_hard_bound};
      case kSubtract:
        return {x.low - a.high, x.high - a.low, remains_hard_bound};
      case kMultiply:
        x.is_hard_bound = remains_hard_bound;
        return compute_hull(scale_interval(x, a.low), scale_interval(x, a.high));
      case kDivide:
        return is_constant ? compute_hull(scale_interval(x, 1 / a.low), scale_interval(x, 1 / a.high))
                           : ValueInterval{};
      case kMin:
        if (is_constant && !x.is_hard_bound) return {std::min(x.low, a.low), a.high, true};
        return {std::min(x.low, a.low), std::min(x.high, a.high), remains_hard_bound};
      case kMax:
        return {std::max(x.low, a.low), std::max(x.high, a.high), remains_hard_bound};
      case kGreater:
      case kLess:
      case kEqual:
      case kSigmoid:
        return {0, 1, true};
      case kSelect:
        return compute_hull(a, get_operand_interval(instruction.b));
      case kRound:
        return clamp_interval(x, {1.0 * instruction.qmin, 1.0 * instruction.qmax, true});
      case kTable: {
        assert(instruction.table.size() == 256);
        const auto [low, high] = std::ranges::minmax(instruction.table);
        return {1.0 * low - instruction.table_zero_point, 1.0 * high - instruction.table_zero_point, true};
      }
      case kPRelu:
      case kSaveTemporary:
      case kStore:
        return x;
      default:  // unbounded is always correct
        return {};
    }
  }

  std::vector<ValueInterval> intervals_;
  ValueInterval temporary_;
};

// The brightest sample, with white as 1, whose value lies inside `span` in every color channel.
double compute_max_sample(const ImagePort& port, ValueInterval interval) {
  double max_sample = HUGE_VAL;
  for (int c = 0; c < std::min(port.channel_count, 3); ++c) {
    const double black = port.value_range.map_sample(c, 0);
    const double gain = port.value_range.map_sample(c, 1) - black;
    max_sample = std::min(max_sample, ((gain > 0 ? interval.high : interval.low) - black) / gain);
  }
  return max_sample;
}

}  // namespace

std::optional<ValueInterval> find_input_interval(const Graph& graph, const Port& input) {
  const Tensor& tensor = graph.tensors[input.tensor];
  if (tensor.storage == Storage::kQuantized) return scale_interval(get_quantized_interval(tensor), tensor.scale);
  constexpr size_t kMaxTracedChannels = 256;  // an image after a pixel unshuffle by 8
  std::vector<AffineMaps> tensor_maps(graph.tensors.size());
  tensor_maps[input.tensor].resize(tensor.channel_count);
  for (const Node& node : graph.nodes) {
    AffineMaps affine_maps = compute_operator_maps(graph, node, tensor_maps);
    if (affine_maps.empty() || affine_maps.size() > kMaxTracedChannels) continue;
    for (const Instruction& instruction : node.epilogue) {
      if (const std::optional<ValueInterval> interval = get_quantizer_interval(graph, instruction))
        return map_to_input_interval(*interval, affine_maps);
      if (!propagate_maps(instruction, affine_maps)) break;
      if (instruction.kind == InstructionKind::kStore) tensor_maps[instruction.tensor] = affine_maps;
    }
  }
  return std::nullopt;
}

std::vector<ValueInterval> compute_output_intervals(const Graph& graph, ValueInterval input_interval) {
  const IntervalInference inference(graph, input_interval);
  std::vector<ValueInterval> intervals;
  for (const Port& output : graph.outputs) {
    const Tensor& tensor = graph.tensors[output.tensor];
    intervals.push_back(scale_interval(inference.get_interval(output.tensor),
                                       tensor.storage == Storage::kQuantized ? tensor.scale : 1));
  }
  return intervals;
}

void record_clipping_limits(Graph& graph) {
  const ImageMapping mapping = get_image_mapping(graph);
  const ValueInterval output = compute_output_intervals(graph, {})[0];
  const bool clips_output = output.is_hard_bound && mapping.outputs[0].error_message.empty();
  const double output_limit = clips_output ? compute_max_sample(mapping.outputs[0], output) : HUGE_VAL;
  const bool has_quantizer =
      std::ranges::any_of(graph.tensors, [](const Tensor& tensor) { return tensor.storage == Storage::kQuantized; });
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (!mapping.inputs[i].error_message.empty()) continue;
    const std::optional<ValueInterval> interval = find_input_interval(graph, graph.inputs[i]);
    // A quantizer after a float layer is assumed to be calibrated on images up to white.
    const double input_limit = interval        ? compute_max_sample(mapping.inputs[i], *interval)
                               : has_quantizer ? 1
                                               : HUGE_VAL;
    const double limit = std::min(input_limit, output_limit);
    graph.inputs[i].image.is_quantized = interval.has_value();
    graph.inputs[i].image.max_sample =
        limit < std::numeric_limits<float>::max() ? static_cast<float>(std::max(limit, 1.0)) : 0;
  }
}

}  // namespace octavo::format
