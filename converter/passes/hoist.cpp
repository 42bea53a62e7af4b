// Moves quantizers and element-wise operations above the nodes that only move data.
#include <cassert>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Node;
using ir::Rearrange;

// Limits code growth: each input of the data movement node gets a copy of the chain.
constexpr size_t kMaxChainLength = 8;

bool retains_all_elements(const Network& network, Id id) {
  const auto* op = network[id].as<Rearrange>();
  return op != nullptr ? std::ssize(op->source_channels) >= network.count_input_channels(id)
                       : network[id].as<ir::Flatten>() != nullptr || network[id].as<ir::Interleave>() != nullptr;
}

// Maps per-channel constants from a Rearrange's output to its concatenated inputs. Returns an empty vector if an input
// channel would need two different values.
std::vector<double> map_constants_to_inputs(const Network& network, Id id, const std::vector<double>& values) {
  if (network[id].as<ir::Interleave>() != nullptr) return values;
  const auto* op = network[id].as<Rearrange>();
  if (op == nullptr) return {};
  std::vector<double> input_constants(network.count_input_channels(id), values[0]);
  for (size_t i = 0; i < op->source_channels.size(); ++i)
    input_constants[op->source_channels[i]] = values[i % values.size()];
  for (size_t i = 0; i < op->source_channels.size(); ++i) {
    if (input_constants[op->source_channels[i]] != values[i % values.size()]) return {};
  }
  return input_constants;
}

struct ChainOp {
  Id id;
  std::vector<double> constants;  // per input channel of the data movement node; empty unless per-channel
};

void apply_to_inputs(Network& network, Id movement_id, const std::vector<ChainOp>& chain) {
  assert(!chain.empty() && network[movement_id].is_selection());
  std::vector<Id> inputs = network[movement_id].inputs;
  int32_t first_channel = 0;
  for (Id& input : inputs) {
    const int32_t channel_count = network[input].channel_count;
    for (auto chain_op = chain.rbegin(); chain_op != chain.rend(); ++chain_op) {
      std::vector<Id> operands = network[chain_op->id].inputs;
      operands[0] = input;
      if (!chain_op->constants.empty()) {
        const auto first_constant = chain_op->constants.begin() + first_channel;
        operands[1] = network.add_constant({first_constant, first_constant + channel_count});
      }
      input = network.add_node(network[chain_op->id].op, operands, channel_count, network[chain_op->id].name);
    }
    first_channel += channel_count;
  }
  network.set_inputs(movement_id, inputs);
}

}  // namespace

RuleResult hoist_quantizer(Network& network, Id id) {
  const auto* quantize = network[id].as<ir::Quantize>();
  if (quantize == nullptr && network[id].as<ir::Table>() == nullptr) return std::nullopt;
  std::vector<ChainOp> chain{{id, {}}};
  Id movement_id = network[id].inputs[0];
  while (chain.size() < kMaxChainLength && network[movement_id].use_count == 1 &&
         network[movement_id].as<ir::Elementwise>() != nullptr &&
         (network[movement_id].inputs.size() == 1 || network.get_constant_operand(movement_id) != nullptr)) {
    chain.push_back({movement_id, {}});
    movement_id = network[movement_id].inputs[0];
  }
  if (network[movement_id].use_count != 1 || !network[movement_id].is_selection()) return std::nullopt;
  // Above a node that discards elements the chain processes more data. Only a lone quantizer on floats gains from that.
  if (!retains_all_elements(network, movement_id) &&
      (chain.size() > 1 || quantize == nullptr || network[movement_id].quantization)) {
    return std::nullopt;
  }
  for (ChainOp& chain_op : chain) {
    const std::vector<double>* values = network.get_constant_operand(chain_op.id);
    if (values == nullptr || values->size() == 1) continue;
    chain_op.constants = map_constants_to_inputs(network, movement_id, *values);
    if (chain_op.constants.empty()) return std::nullopt;
  }
  if (auto* pad_slice = network[movement_id].as<ir::PadSlice>(); pad_slice != nullptr && quantize != nullptr) {
    pad_slice->op.constant = static_cast<float>(quantize_to_level(quantize->quantization, pad_slice->op.constant)) *
                             quantize->quantization.scale;
  }
  apply_to_inputs(network, movement_id, chain);
  return movement_id;
}

RuleResult hoist_above_shuffles(Network& network, Id id) {
  const Node& node = network[id];
  if (node.as<ir::Elementwise>() == nullptr || node.inputs.size() != 2) return std::nullopt;
  for (const size_t operand_index : {0, 1}) {
    const Id shuffle_id = node.inputs[operand_index];
    const Node& sibling = network[node.inputs[1 - operand_index]];
    const auto* op = network[shuffle_id].as<Rearrange>();
    const auto* sibling_op = sibling.as<Rearrange>();
    if (op == nullptr || sibling_op == nullptr || ir::preserves_size(*op) || !ir::has_same_geometry(*op, *sibling_op) ||
        network[shuffle_id].use_count != 1 || network[shuffle_id].inputs.size() != 1 ||
        !ir::is_permutation(op->source_channels, network.count_input_channels(shuffle_id))) {
      continue;
    }
    Rearrange aligned_op{.source_channels = sibling_op->source_channels};
    for (size_t i = 0; i < op->source_channels.size(); ++i)
      aligned_op.source_channels[op->source_channels[i]] = sibling_op->source_channels[i];
    const int32_t channel_count = network.count_input_channels(shuffle_id);
    std::vector<Id> operands(2, network.add_node(std::move(aligned_op), sibling.inputs, channel_count, sibling.name));
    operands[operand_index] = network[shuffle_id].inputs[0];
    network.set_inputs(shuffle_id, {network.add_node(node.op, operands, channel_count, node.name)});
    return shuffle_id;
  }
  return std::nullopt;
}

}  // namespace octavo::passes
