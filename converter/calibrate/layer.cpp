#include "converter/calibrate/layer.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <span>

namespace octavo::calibrate {
namespace {

using ir::Function;
using ir::Id;

// octavo.verify recognizes the added quantizers by this suffix.
constexpr std::string_view kNodeNameSuffix = ":calibrated";

std::string derive_node_name(const ir::Node& node) {
  return node.name.ends_with(kNodeNameSuffix) ? node.name : node.name + std::string(kNodeNameSuffix);
}

Id add_quantize_node(ir::Network& network, Id input, float scale, int32_t zero_point) {
  const ir::QuantizationParams params{scale, zero_point, -zero_point, 255 - zero_point};
  return network.add_node(ir::Quantize{params}, {input}, network[input].channel_count,
                          derive_node_name(network[input]));
}

// Quantizes `input`, whose channels are `copies`. Returns its levels and, with a residual, the excess of the levels
// over the unrounded values in units of 1 / kResidualScaleRatio. Both are multiplied by shared_scale.
std::vector<Id> add_quantizer(ir::Network& network, Id input, const Quantizer& quantizer,
                              std::span<const ChannelCopy> copies, float shared_scale) {
  assert(std::ssize(copies) == network[input].channel_count);
  const std::vector<int32_t>& zero_points = quantizer.zero_points;
  const bool has_shared_zero_point =
      std::count(zero_points.begin(), zero_points.end(), zero_points[0]) == std::ssize(zero_points);
  const int32_t zero_point = has_shared_zero_point ? zero_points[0] : 128;
  std::vector<double> factors;
  std::vector<double> shifts;
  std::vector<double> inverse_shifts;
  for (const ChannelCopy& copy : copies) {
    factors.push_back(shared_scale / quantizer.scales[copy.channel]);
    shifts.push_back(shared_scale * (zero_points[copy.channel] - zero_point + copy.get_offset()));
    inverse_shifts.push_back(1.0 * shared_scale * (zero_point - zero_points[copy.channel]));
  }
  Id unrounded_id = add_constant_operation(network, Function::kMultiply, input, factors);
  if (!has_shared_zero_point || !quantizer.split.copy_counts.empty()) {
    unrounded_id = add_constant_operation(network, Function::kAdd, unrounded_id, shifts);
  }
  const Id quantized_id = add_quantize_node(network, unrounded_id, shared_scale, zero_point);
  const Id levels_id = has_shared_zero_point
                           ? quantized_id
                           : add_constant_operation(network, Function::kAdd, quantized_id, inverse_shifts);
  if (!quantizer.has_residual) return {levels_id};
  Id residual_id =
      network.add_node(ir::Elementwise{Function::kSubtract}, {quantized_id, unrounded_id}, network[input].channel_count,
                       network[input].name + ":fine" + std::string(kNodeNameSuffix));
  residual_id = add_constant_operation(network, Function::kMultiply, residual_id, {kResidualScaleRatio});
  return {levels_id, add_quantize_node(network, residual_id, shared_scale, 128)};
}

std::vector<int32_t> list_source_channels(std::span<const ChannelCopy> copies) {
  std::vector<int32_t> sources;
  for (const ChannelCopy& copy : copies) sources.push_back(copy.channel);
  return sources;
}

// The tensors that replace `input`. Concatenated, they have the channels of list_channel_copies(), then any residuals.
std::vector<Id> add_quantized_inputs(ir::Network& network, Id input, const Quantizer& quantizer, float shared_scale) {
  const std::vector<ChannelCopy> copies = list_channel_copies(quantizer.split, network[input].channel_count);
  // An Evaluator's subgraph does not contain the producer, and gets the same values from a second tensor.
  if (quantizer.split.is_computed_by_producer && find_exclusive_producer(network, input)) {
    gather_in_producer(network, input, list_source_channels(copies));
  }
  const size_t channel_count = network[input].channel_count;
  std::vector<Id> tensors =
      add_quantizer(network, input, quantizer, std::span(copies).first(channel_count), shared_scale);
  if (const auto extra_copies = std::span(copies).subspan(channel_count); !extra_copies.empty()) {
    const Id gather_id = network.add_node(ir::Rearrange{.source_channels = list_source_channels(extra_copies)}, {input},
                                          static_cast<int32_t>(extra_copies.size()), derive_node_name(network[input]));
    tensors.push_back(add_quantizer(network, gather_id, quantizer, extra_copies, shared_scale)[0]);
  }
  return tensors;
}

// The weights for the channels of add_quantized_inputs(). A weight is divided evenly among its channel's copies. The
// copy that gets the remainder rotates from tap to tap, so that the copies' offsets cancel.
std::vector<float> expand_weights(const Layer& layer) {
  std::vector<std::vector<ChannelCopy>> input_copies;
  input_copies.reserve(layer.inputs.size());
  for (const Quantizer& input : layer.inputs) {
    input_copies.push_back(list_channel_copies(input.split, static_cast<int32_t>(input.scales.size())));
  }
  std::vector<float> weights;
  for (size_t offset = 0, tap_index = 0; offset < layer.weights.size(); ++tap_index) {
    for (size_t i = 0; i < layer.inputs.size(); offset += layer.inputs[i++].scales.size()) {
      for (const ChannelCopy& copy : input_copies[i]) {
        const auto rounding_term = static_cast<float>((tap_index + copy.channel + copy.copy_index) % copy.copy_count);
        weights.push_back(
            std::floor((layer.weights[offset + copy.channel] + rounding_term) / static_cast<float>(copy.copy_count)));
      }
      for (size_t c = 0; layer.inputs[i].has_residual && c < layer.inputs[i].scales.size(); ++c) {
        weights.push_back(std::nearbyint(-layer.weights[offset + c] / kResidualScaleRatio));
      }
    }
  }
  return weights;
}

}  // namespace

bool Layer::has_extended_precision() const {
  return std::any_of(inputs.begin(), inputs.end(),
                     [](const Quantizer& input) { return input.has_residual || !input.split.copy_counts.empty(); });
}

std::vector<double> Layer::concatenate_input_scales() const {
  std::vector<double> scales;
  for (const Quantizer& input : inputs) scales.insert(scales.end(), input.scales.begin(), input.scales.end());
  return scales;
}

std::optional<float> find_trained_scale(const ir::Network& network, Id id) {
  for (const Id input : network[id].inputs) {
    if (network[input].quantization) return network[input].quantization->scale;
  }
  return std::nullopt;
}

bool has_trained_scale(const ir::Network& network, Id id, Id input) {
  return network[input].quantization && network[input].quantization->scale == find_trained_scale(network, id);
}

bool has_int8_inputs(const ir::Network& network, Id id) {
  const std::vector<Id>& inputs = network[id].inputs;
  return std::all_of(inputs.begin(), inputs.end(), [&](Id input) { return has_trained_scale(network, id, input); });
}

std::vector<double> sum_squared_weights(const ir::Conv& conv, const std::vector<double>& output_factors) {
  assert(output_factors.size() == conv.scale.size());
  const size_t filter_length = conv.weights.size() / conv.scale.size();
  const size_t inputs_per_group = filter_length / conv.window.y.kernel / conv.window.x.kernel;
  const size_t outputs_per_group = conv.scale.size() / conv.group_count;
  std::vector<double> squared_norms(inputs_per_group * conv.group_count);
  for (size_t output = 0; output < conv.scale.size(); ++output) {
    const size_t first_channel = output / outputs_per_group * inputs_per_group;
    for (size_t offset = output * filter_length; offset < (output + 1) * filter_length; offset += inputs_per_group) {
      for (size_t c = 0; c < inputs_per_group; ++c) {
        const double weight = conv.weights[offset + c] * conv.scale[output];
        squared_norms[first_channel + c] += weight * weight * output_factors[output];
      }
    }
  }
  return squared_norms;
}

Id add_constant_operation(ir::Network& network, Function function, Id input, std::vector<double> constant) {
  const Id operand = network.add_constant(std::move(constant));
  return network.add_node(ir::Elementwise{function}, {input, operand}, network[input].channel_count,
                          derive_node_name(network[input]));
}

Id add_quantize_and_dequantize(ir::Network& network, Id input, const Quantizer& quantizer) {
  assert(!quantizer.has_residual && quantizer.split.copy_counts.empty());
  const Id levels_id = add_quantized_inputs(network, input, quantizer, 1)[0];
  return add_constant_operation(network, Function::kMultiply, levels_id, quantizer.scales);
}

void install_layer(const Layer& layer, ir::Network& network, Id id) {
  const float shared_scale = find_trained_scale(network, id).value_or(1);
  std::vector<Id> inputs;
  for (size_t i = 0; i < layer.inputs.size(); ++i) {
    const Id input = network[id].inputs[i];
    if (layer.inputs[i].is_trained && has_trained_scale(network, id, input)) {
      inputs.push_back(input);
    } else {
      const std::vector<Id> tensors = add_quantized_inputs(network, input, layer.inputs[i], shared_scale);
      inputs.insert(inputs.end(), tensors.begin(), tensors.end());
    }
  }
  network.set_inputs(id, inputs);
  ir::Conv& conv = *network[id].as<ir::Conv>();
  conv.weights = layer.has_extended_precision() ? expand_weights(layer) : layer.weights;
  conv.scale = layer.scale;
  for (double& scale : conv.scale) scale /= shared_scale;
  conv.bias = layer.bias;
  if (!conv.has_integer_weights) conv.weight_origin = "calibration";
  conv.has_integer_weights = true;
  conv.is_unquantized = false;
}

}  // namespace octavo::calibrate
