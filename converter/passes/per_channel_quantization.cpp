// Activations with a per-channel scale and zero point. The IR expresses them as arithmetic around a per-tensor
// quantizer, quantize(x * a + z) - z. These rules fold that arithmetic into the adjacent convolutions.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Function;
using ir::Node;

bool is_constant_add(const Network& network, Id id) {
  return network[id].is(Function::kAdd) && network.get_constant_operand(id) != nullptr;
}

bool reads_padding(const format::WindowParams& window) {
  return window.padding != format::Padding::kExplicit || window.pad_begin > 0 || window.pad_end > 0;
}

// For each node, the number of consumers that are a convolution or may later be folded into one.
std::vector<int32_t> count_possible_convolutions(const Network& network) {
  std::vector<int32_t> consumer_counts(network.size());
  for (Id id = 0; id < network.size(); ++id) {
    const Node& node = network[id];
    if (node.as<ir::Conv>() == nullptr && node.as<ir::Rearrange>() == nullptr && !is_constant_add(network, id))
      continue;
    for (const Id input : node.inputs) ++consumer_counts[input];
  }
  return consumer_counts;
}

// The padding value is a property of the tensor, so it can be set only if no other convolution can read the tensor.
bool may_choose_padding(const Network& network, const std::vector<int32_t>& consumer_counts, Id quantized_id) {
  const auto has_one_consumer = [&](Id id) { return consumer_counts[id] == 1; };
  const Node& node = network[quantized_id];
  const bool may_be_folded = node.as<ir::Rearrange>() != nullptr && ir::preserves_size(*node.as<ir::Rearrange>());
  return has_one_consumer(quantized_id) &&
         (!may_be_folded || std::all_of(node.inputs.begin(), node.inputs.end(), has_one_consumer));
}

void add_to_bias(ir::Conv& conv, const std::vector<double>& offsets) {
  assert(offsets.size() % conv.group_count == 0 && conv.bias.size() == conv.scale.size());
  const size_t input_channels_per_group = offsets.size() / conv.group_count;
  const size_t filter_size = conv.weights.size() / conv.scale.size();
  const size_t channels_per_group = conv.scale.size() / conv.group_count;
  for (size_t c = 0; c < conv.scale.size(); ++c) {
    double sum = 0;
    for (size_t i = 0; i < filter_size; ++i)
      sum += conv.weights[c * filter_size + i] *
             offsets[c / channels_per_group * input_channels_per_group + i % input_channels_per_group];
    conv.bias[c] += sum * conv.scale[c];
  }
}

RuleResult fold_offsets(Network& network, Id id, const std::vector<int32_t>& consumer_counts) {
  auto* conv = network[id].as<ir::Conv>();
  if (conv == nullptr || !conv->has_integer_weights || !conv->padding.empty()) return std::nullopt;
  const bool has_padding = reads_padding(conv->window.y) || reads_padding(conv->window.x);
  std::vector<Id> inputs;
  std::vector<double> offsets;
  std::vector<uint8_t> padding;
  for (const Id input : network[id].inputs) {
    const bool has_offset = is_constant_add(network, input);
    const Id quantized_id = has_offset ? network[input].inputs[0] : input;
    inputs.push_back(quantized_id);
    const std::optional<ir::QuantizationParams>& quantization = network[quantized_id].quantization;
    if (!quantization || quantization->scale != network[inputs[0]].quantization->scale) return std::nullopt;
    if (has_padding && has_offset && !may_choose_padding(network, consumer_counts, quantized_id)) return std::nullopt;
    for (int32_t c = 0; c < network[input].channel_count; ++c) {
      offsets.push_back(has_offset ? ir::get_channel_value(*network.get_constant_operand(input), c) : 0);
      if (!has_padding) continue;
      const double exact_padding = quantization->zero_point - offsets.back() / quantization->scale;
      const double quantized_padding = std::clamp(std::nearbyint(exact_padding), 0.0, 255.0);
      if (!(std::abs(exact_padding - quantized_padding) < 1e-4)) return std::nullopt;
      padding.push_back(static_cast<uint8_t>(quantized_padding));
    }
  }
  if (inputs == network[id].inputs) return std::nullopt;
  add_to_bias(*conv, offsets);
  conv->padding = std::move(padding);
  network.set_inputs(id, inputs);
  return id;
}

}  // namespace

Network::Rule make_fold_zero_points_rule(const Network& initial_network) {
  return [consumer_counts = count_possible_convolutions(initial_network)](Network& network, Id id) {
    return fold_offsets(network, id, consumer_counts);
  };
}

RuleResult hoist_scale_above_rectifier(Network& network, Id id) {
  const std::vector<double>* factors = network.get_constant_operand(id);
  if (!network[id].is(Function::kMultiply) || factors == nullptr || factors->size() == 1) return std::nullopt;
  if (!std::all_of(factors->begin(), factors->end(), [](double factor) { return factor > 0; })) return std::nullopt;
  const Id input = network[id].inputs[0];
  const double cap = network[input].is(Function::kMin) ? network.get_scalar_operand(input).value_or(0) : 0;
  const bool has_cap = cap > 0 && network[input].use_count == 1;
  const Id rectifier = has_cap ? network[input].inputs[0] : input;
  const Node& node = network[rectifier];
  const bool is_prelu = node.is(Function::kPRelu) && network.get_constant_operand(rectifier) != nullptr;
  const bool is_relu = node.is(Function::kMax) && network.get_scalar_operand(rectifier) == 0.0;
  if (node.is_exact || node.use_count != 1 || !(is_prelu || is_relu)) return std::nullopt;
  const Id source = node.inputs[0];
  const auto* conv = network[source].as<ir::Conv>();
  if (conv == nullptr || network[source].use_count != 1) return std::nullopt;
  // The cap moves above the ReLU too, so that a following quantizer absorbs the ReLU. The order matters only for NaN.
  if (has_cap && !(is_relu && conv->has_integer_weights)) return std::nullopt;
  Id scaled_id =
      network.add_node(network[id].op, {source, network[id].inputs[1]}, node.channel_count, network[id].name);
  if (has_cap) {
    const Id caps_id = network.add_constant(combine_constants(Function::kMultiply, *factors, {cap}));
    scaled_id = network.add_node(network[input].op, {scaled_id, caps_id}, node.channel_count, network[input].name);
  }
  network.set_inputs(rectifier, {scaled_id, node.inputs[1]});
  return rectifier;
}

}  // namespace octavo::passes
