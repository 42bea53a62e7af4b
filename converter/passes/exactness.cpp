// Rules that make exact nodes, as defined in converter/ir/exactness.h, reproduce the source's values.
#include <cassert>
#include <cmath>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Function;
using ir::Node;

// For each node, whether it has a consumer other than a quantizer, looking through operations with a constant operand.
std::vector<bool> find_unquantized_uses(const Network& network) {
  std::vector<bool> has_use(network.size());
  for (const format::Port& port : network.outputs) has_use[port.tensor] = true;
  for (Id id = network.size() - 1; id >= 0; --id) {
    if (network[id].as<ir::Quantize>() != nullptr) continue;
    if (network.get_constant_operand(id) != nullptr && !has_use[id]) continue;
    for (const Id input : network[id].inputs) has_use[input] = true;
  }
  return has_use;
}

// Round is valid only below 2^22. Subtracting the nearest multiple of 4 first extends it and preserves ties to even.
Id add_full_range_round(Network& network, const Node& round_node) {
  assert(round_node.is(Function::kRound));
  using enum Function;
  constexpr double kMultipleOf4Offset = 0x1.8p25;
  constexpr double kMaxRemainder = 0x1p21;
  const auto add_exact_op = [&](Function function, const std::vector<Id>& operands) {
    return network.add_node(ir::Elementwise{function, true}, operands, round_node.channel_count, round_node.name);
  };
  const auto add_exact_constant_op = [&](Function function, Id operand, double constant) {
    return add_exact_op(function, {operand, network.add_constant({constant})});
  };
  const Id input = round_node.inputs[0];
  const Id multiple =
      add_exact_constant_op(kAdd, add_exact_constant_op(kAdd, input, kMultipleOf4Offset), -kMultipleOf4Offset);
  // The clamp also replaces the NaN remainder of an infinity.
  const Id remainder = add_exact_constant_op(kMax, add_exact_op(kSubtract, {input, multiple}), -kMaxRemainder);
  return add_exact_op(kAdd, {add_exact_op(kRound, {add_exact_constant_op(kMin, remainder, kMaxRemainder)}), multiple});
}

bool is_clamped_on_both_sides(const Network& network, Id id) {
  return network[id].is(Function::kMin) && network[network[id].inputs[0]].is(Function::kMax) &&
         network.get_scalar_operand(id).value_or(HUGE_VAL) < 0x1p22 &&
         network.get_scalar_operand(network[id].inputs[0]).value_or(-HUGE_VAL) > -0x1p22;
}

}  // namespace

RuleResult bypass_storage_quantizers(Network& network, Id id) {
  const Node& node = network[id];
  if (!node.is_exact || node.as<ir::Conv>() != nullptr) return std::nullopt;
  std::vector<Id> inputs = node.inputs;
  for (Id& input : inputs) {
    const auto* quantize = network[input].as<ir::Quantize>();
    if (quantize != nullptr && quantize->is_storage_only) input = network[input].inputs[0];
  }
  if (inputs == node.inputs) return std::nullopt;
  network.set_inputs(id, inputs);
  return id;
}

Network::Rule make_extend_round_range_rule(const Network& initial_network) {
  return [has_unquantized_use = find_unquantized_uses(initial_network)](Network& network, Id id) -> RuleResult {
    const Node& node = network[id];
    if (!node.is(Function::kRound) || !node.is_exact || !has_unquantized_use[id]) return std::nullopt;
    const Id input = node.inputs[0];
    if (network[input].is_approximate || is_clamped_on_both_sides(network, input)) return std::nullopt;
    return add_full_range_round(network, node);
  };
}

}  // namespace octavo::passes
