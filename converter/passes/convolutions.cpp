// Folds constant terms, padding and concatenation into convolutions.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <span>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Conv;
using ir::Function;
using ir::get_channel_value;

bool has_zero_weights(const Conv& conv, size_t channel) {
  assert(channel < conv.scale.size());
  const size_t filter_size = conv.weights.size() / conv.scale.size();
  const auto weights = std::span(conv.weights).subspan(channel * filter_size, filter_size);
  return std::all_of(weights.begin(), weights.end(), [](float weight) { return weight == 0; });
}

// A factor on the input folds into conv.scale if all input channels of a group have the same factor.
RuleResult fold_input_factor(Network& network, Id id, Conv& conv) {
  if (network[id].inputs.size() != 1) return std::nullopt;
  const Id input = network[id].inputs[0];
  const std::vector<double>* factors = network.get_constant_operand(input);
  if (!network[input].is(Function::kMultiply) || factors == nullptr) return std::nullopt;
  const Id unscaled_id = network[input].inputs[0];
  if (!network[unscaled_id].quantization || (factors->size() != 1 && std::ssize(*factors) != conv.group_count))
    return std::nullopt;
  const size_t channels_per_group = conv.scale.size() / conv.group_count;
  for (size_t c = 0; c < conv.scale.size(); ++c) conv.scale[c] *= get_channel_value(*factors, c / channels_per_group);
  network.set_inputs(id, {unscaled_id});
  return id;
}

}  // namespace

RuleResult fold_into_convolution(Network& network, Id id) {
  if (auto* conv = network[id].as<Conv>()) return fold_input_factor(network, id, *conv);
  const ir::Node& node = network[id];
  const std::vector<double>* constant = network.get_constant_operand(id);
  if (constant == nullptr || !(node.is(Function::kAdd) || node.is(Function::kMultiply))) return std::nullopt;
  auto* conv = network[node.inputs[0]].as<Conv>();
  if (conv == nullptr || (node.is_exact && !node.is_approximate) || network[node.inputs[0]].use_count != 1)
    return std::nullopt;
  for (size_t c = 0; c < conv->scale.size(); ++c) {
    double value = get_channel_value(*constant, c);
    if (node.is(Function::kAdd)) {
      conv->bias[c] += value;
      continue;
    }
    // PyTorch's QAT multiplies the weights by gamma and divides the output by it. For gamma = 0 the channel must be 0.
    if (!std::isfinite(value) && has_zero_weights(*conv, c)) value = 0;
    conv->scale[c] *= value;
    conv->bias[c] *= value;
  }
  return node.inputs[0];
}

RuleResult fold_padding(Network& network, Id id) {
  if (network[id].inputs.size() != 1) return std::nullopt;
  auto* conv = network[id].as<Conv>();
  if (conv == nullptr || conv->window.y.padding != format::Padding::kExplicit || !conv->padding.empty())
    return std::nullopt;
  const ir::Node& input = network[network[id].inputs[0]];
  const auto* pad_slice = input.as<ir::PadSlice>();
  if (pad_slice == nullptr || !pad_slice->is_padding_only ||
      pad_slice->op.border != format::PadSlice::Border::kConstant || pad_slice->op.constant != 0) {
    return std::nullopt;
  }
  conv->window.y.pad_begin += pad_slice->pad_begin.y;
  conv->window.x.pad_begin += pad_slice->pad_begin.x;
  conv->window.y.pad_end += pad_slice->pad_end.y;
  conv->window.x.pad_end += pad_slice->pad_end.x;
  network.set_inputs(id, input.inputs);
  return id;
}

RuleResult fold_concatenation(Network& network, Id id) {
  auto* conv = network[id].as<Conv>();
  if (conv == nullptr || conv->group_count != 1 || network[id].inputs.size() != 1) return std::nullopt;
  const Id concat_id = network[id].inputs[0];
  const auto* op = network[concat_id].as<ir::Rearrange>();
  if (op == nullptr || !ir::preserves_size(*op) ||
      !ir::is_permutation(op->source_channels, network.count_input_channels(concat_id))) {
    return std::nullopt;
  }
  const std::vector<float> weights = conv->weights;
  assert(weights.size() % op->source_channels.size() == 0);
  for (size_t tap_offset = 0; tap_offset < weights.size(); tap_offset += op->source_channels.size()) {
    for (size_t c = 0; c < op->source_channels.size(); ++c)
      conv->weights[tap_offset + op->source_channels[c]] = weights[tap_offset + c];
  }
  const std::vector<uint8_t> padding = conv->padding;
  for (size_t c = 0; c < padding.size(); ++c) conv->padding[op->source_channels[c]] = padding[c];
  network.set_inputs(id, network[concat_id].inputs);
  return id;
}

}  // namespace octavo::passes
