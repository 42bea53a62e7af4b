// Replaces GELU by an approximation that needs no exponential and no division. GELU is recognized by its values, since
// exporters decompose it in many ways.
#include <cmath>

#include "converter/passes/regions.h"

namespace octavo::passes {
namespace {

using ir::Function;

// Whether the nearest convolution before `id` has float weights, with no quantizer in between.
bool follows_float_convolution(const Network& network, Id id) {
  for (; !network[id].quantization && !network[id].inputs.empty(); id = network[id].inputs[0]) {
    if (const auto* conv = network[id].as<ir::Conv>()) return !conv->has_integer_weights;
  }
  return false;
}

// The factor by which the region's function is a multiple of GELU, if it is one.
std::optional<double> find_gelu_factor(const Network& network, const Region& region) {
  constexpr double kTolerance = 1e-3;  // GELU's tanh form differs by 5e-4
  constexpr float kLinearInput = 8;    // GELU is the identity there, in float32
  const double factor = evaluate_region(network, region, kLinearInput) / kLinearInput;
  const auto is_match = [&](float x) {
    return std::abs(evaluate_region(network, region, x) / factor - evaluate_function(Function::kApproximateGelu, x)) <
           kTolerance;
  };
  for (int i = -64; i <= 64; ++i) {
    if (!is_match(static_cast<float>(i) / 64 * kLinearInput)) return std::nullopt;
  }
  constexpr float kLargeInput = 0x1p20F;  // exposes a clamp
  return is_match(kLargeInput) && is_match(-kLargeInput) ? std::optional(factor) : std::nullopt;
}

}  // namespace

RuleResult approximate_gelu(Network& network, Id id) {
  const ir::Node& node = network[id];
  if (!node.is(Function::kMultiply) || node.is_exact || network.get_constant_operand(id) != nullptr)
    return std::nullopt;
  const std::optional<Region> region = find_nearest_region(network, id, RootKind::kAny);
  if (!region || !follows_float_convolution(network, region->root)) return std::nullopt;
  const std::optional<double> factor = find_gelu_factor(network, *region);
  if (!factor) return std::nullopt;
  const Id gelu_id =
      network.add_node(ir::Elementwise{Function::kApproximateGelu}, {region->root}, node.channel_count, node.name);
  network.set_inputs(id, {gelu_id, network.add_constant({*factor})});
  return id;
}

}  // namespace octavo::passes
