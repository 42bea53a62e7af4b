// The last passes before emission: conversions to float, and the order of the nodes.
#include <algorithm>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Node;

bool convolution_needs_floats(const Network& network, const Node& node, const ir::Conv& conv) {
  const std::optional<ir::QuantizationParams>& first_quantization = network[node.inputs[0]].quantization;
  // oneDNN requires float input. Convolutions with quantized weights keep quantized input, which is deterministic.
  if (conv.is_unquantized && first_quantization) return true;
  return node.inputs.size() > 1 && !std::all_of(node.inputs.begin(), node.inputs.end(), [&](Id id) {
           const std::optional<ir::QuantizationParams>& quantization = network[id].quantization;
           return first_quantization && quantization && quantization->scale == first_quantization->scale;
         });
}

// Tensors are stored with an implicit scale that their producer chooses (see emit/scales.h). Inputs that are
// concatenated, or whose magnitude affects the operator nonlinearly, must be converted to floats with a scale of 1.
bool needs_unscaled_floats(const Network& network, const Node& node, size_t input_index) {
  if (!node.is_layer() || node.quantization) return false;
  if (const auto* conv = node.as<ir::Conv>()) return convolution_needs_floats(network, node, *conv);
  // The output is not quantized, so the input's quantization cannot represent the padding constant.
  if (node.as<ir::PadSlice>() != nullptr) return network[node.inputs[0]].quantization.has_value();
  const ir::OperatorTraits traits = node.get_traits();
  // Attention folds the scales of its inputs into its attributes.
  if (traits.value_behavior == ir::ValueBehavior::kOther && !node.is_attention()) return true;
  switch (traits.input_kind) {
    case ir::InputKind::kValuesAndGrid:
      return input_index == 1;
    case ir::InputKind::kConcatenated:
    case ir::InputKind::kAnySizes:
      return node.inputs.size() > 1;
    case ir::InputKind::kNone:
    case ir::InputKind::kOne:
    case ir::InputKind::kQueriesKeysValues:
      break;
  }
  return false;
}

}  // namespace

void insert_float_conversions(Network& network) {
  const Id node_count = network.size();
  std::vector<Id> float_ids(node_count, format::kNoTensor);
  const auto convert_to_float = [&](Id& id) {
    const Node& node = network[id];
    if (node.as<ir::Input>() != nullptr && !node.quantization) return;
    if (float_ids[id] == format::kNoTensor) {
      float_ids[id] = network.add_node(ir::Elementwise{ir::Function::kToFloat}, {id}, node.channel_count, node.name);
    }
    id = float_ids[id];
  };
  for (Id id = 0; id < node_count; ++id) {
    Node& node = network[id];
    const bool converts_first_input = !node.inputs.empty() && needs_unscaled_floats(network, node, 0);
    const bool converts_later_inputs = node.inputs.size() > 1 && needs_unscaled_floats(network, node, 1);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (i == 0 ? converts_first_input : converts_later_inputs) convert_to_float(node.inputs[i]);
    }
  }
  for (format::Port& port : network.outputs) {
    if (!network[port.tensor].quantization) convert_to_float(port.tensor);
  }
  network.prune_and_sort();
}

void schedule_convolutions_last(Network& network) {
  // For each node, the layer whose epilogue will compute it.
  std::vector<Id> epilogue_owners(network.size());
  std::vector<bool> is_deferred(network.size());
  for (Id id = 0; id < network.size(); ++id) {
    const Node& node = network[id];
    epilogue_owners[id] = node.is_layer() ? id : 0;
    if (!node.is_pointwise()) continue;
    for (const Id input : node.inputs) epilogue_owners[id] = std::max(epilogue_owners[id], epilogue_owners[input]);
    const bool has_tensor_operands = node.inputs.size() > 1 && network.get_constant_operand(id) == nullptr;
    if (!has_tensor_operands || network[epilogue_owners[id]].as<ir::Conv>() != nullptr) continue;
    for (const Id input : node.inputs) {
      std::vector<Id> chain{input};
      const auto is_chain_op = [&](Id chain_id) {
        return network[chain_id].use_count == 1 && network[chain_id].is_pointwise() &&
               (network[chain_id].inputs.size() == 1 || network.get_constant_operand(chain_id) != nullptr);
      };
      while (is_chain_op(chain.back())) chain.push_back(network[chain.back()].inputs[0]);
      if (network[chain.back()].as<ir::Conv>() == nullptr || network[chain.back()].use_count != 1) continue;
      for (const Id chain_id : chain) is_deferred[chain_id] = true;
      epilogue_owners[id] = chain.back();
      break;
    }
  }
  network.prune_and_sort(is_deferred);
}

}  // namespace octavo::passes
