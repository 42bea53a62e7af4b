// Merges consecutive quantizers and clamps.
#include <algorithm>
#include <cassert>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using ir::Function;
using ir::QuantizationParams;

std::optional<double> get_clamp_bound(const Network& network, Id id) {
  const bool is_clamp = network[id].is(Function::kMin) || network[id].is(Function::kMax);
  return is_clamp ? network.get_scalar_operand(id) : std::nullopt;
}

// Rounding is monotonic, so clamping before it equals clamping to the rounded bound after it.
QuantizationParams narrow_to_bound(QuantizationParams quantization, const ir::Node& clamp, double bound) {
  assert(clamp.is(Function::kMin) || clamp.is(Function::kMax));
  const int32_t level = quantize_to_level(quantization, bound);
  (clamp.is(Function::kMax) ? quantization.min_level : quantization.max_level) = level;
  return quantization;
}

// Removes a clamp that does not affect its quantized input, or makes it a quantizer if `bound` is a level.
RuleResult simplify_clamp(Network& network, Id id, double bound) {
  ir::Node& node = network[id];
  const Id input = node.inputs[0];
  const std::optional<QuantizationParams> quantization = network[input].quantization;
  if (!quantization) return std::nullopt;
  const auto float_bound = static_cast<float>(bound);
  const auto dequantize_level = [&](int32_t level) { return static_cast<float>(level) * quantization->scale; };
  if (node.is(Function::kMax) ? float_bound <= dequantize_level(quantization->min_level)
                              : float_bound >= dequantize_level(quantization->max_level))
    return input;
  if (dequantize_level(quantize_to_level(*quantization, bound)) != float_bound) return std::nullopt;
  node.op = ir::Quantize{narrow_to_bound(*quantization, node, bound)};
  network.set_inputs(id, {input});
  return id;
}

}  // namespace

RuleResult simplify_quantizers(Network& network, Id id) {
  if (const std::optional<double> bound = get_clamp_bound(network, id)) return simplify_clamp(network, id, *bound);
  auto* quantize = network[id].as<ir::Quantize>();
  if (quantize == nullptr) return std::nullopt;
  QuantizationParams& quantization = quantize->quantization;
  for (RuleResult result;; result = id) {
    const Id input = network[id].inputs[0];
    const ir::Node& producer = network[input];
    const std::optional<double> bound = get_clamp_bound(network, input);
    if (producer.quantization && producer.quantization->scale == quantization.scale) {
      const QuantizationParams intersection{
          quantization.scale, quantization.zero_point,
          std::clamp(producer.quantization->min_level, quantization.min_level, quantization.max_level),
          std::clamp(producer.quantization->max_level, quantization.min_level, quantization.max_level)};
      if (intersection == *producer.quantization) return input;
      if (producer.as<ir::Quantize>() == nullptr || producer.use_count != 1) return result;
      quantization = intersection;
    } else if (bound && producer.use_count == 1) {
      quantization = narrow_to_bound(quantization, producer, *bound);
    } else {
      return result;
    }
    network.set_inputs(id, {producer.inputs[0]});
  }
}

}  // namespace octavo::passes
