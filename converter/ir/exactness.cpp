#include "converter/ir/exactness.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace octavo::ir {
namespace {

bool is_comparison(const Node& node) {
  return node.is(Function::kGreater) || node.is(Function::kLess) || node.is(Function::kEqual);
}

bool is_index_reduction(const Node& node) {
  using Kind = format::ReduceChannels::Kind;
  const auto* reduction = node.as<format::ReduceChannels>();
  return reduction != nullptr && (reduction->kind == Kind::kArgMax || reduction->kind == Kind::kArgMin);
}

bool is_power_of_two(double value) {
  int exponent = 0;
  return std::abs(std::frexp(value, &exponent)) == 0.5;
}

// With integer weights and power-of-two scales, a convolution of integers is exact in any order of summation.
bool has_exact_weights(const Conv& conv) {
  return conv.has_integer_weights && std::ranges::all_of(conv.scale, is_power_of_two);
}

bool is_discontinuous(const Node& node) {
  if (const auto* elementwise = node.as<Elementwise>()) return elementwise->requires_exactness || is_comparison(node);
  if (const auto* grid_sample = node.as<GridSample>()) return grid_sample->filter == GridSample::Filter::kNearest;
  return is_index_reduction(node);
}

bool propagates_input_error(const Network& network, const Node& node) {
  if (const auto* quantize = node.as<Quantize>()) return quantize->is_storage_only;
  if (const auto* conv = node.as<Conv>()) return has_exact_weights(*conv) && !network[node.inputs[0]].quantization;
  return node.as<Table>() == nullptr;
}

}  // namespace

bool has_summation_error(const Network& network, const Node& node) {
  if (node.quantization || node.is(Function::kRound) || is_comparison(node) || is_index_reduction(node)) return false;
  if (const auto* conv = node.as<Conv>(); conv != nullptr && !has_exact_weights(*conv)) return true;
  return std::ranges::any_of(node.inputs, [&](Id input) { return network[input].is_approximate; });
}

void mark_exact_nodes(Network& network) {
  for (Id id = 0; id < network.size(); ++id) network[id].is_exact = is_discontinuous(network[id]);
  for (Id id = network.size() - 1; id >= 0; --id) {
    const Node& node = network[id];
    if (!node.is_exact || !propagates_input_error(network, node)) continue;
    for (const Id input : node.inputs) {
      assert(input < id);
      network[input].is_exact = true;
    }
  }
}

}  // namespace octavo::ir
