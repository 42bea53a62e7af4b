#include "converter/emit/scales.h"

namespace octavo::emit {

using ir::Function;

bool preserves_scale(const ir::Node& node) {
  if (const auto* elementwise = node.as<ir::Elementwise>())
    return get_function_traits(elementwise->function).preserves_scale;
  switch (node.get_traits().value_behavior) {
    case ir::ValueBehavior::kSelection:
    case ir::ValueBehavior::kHomogeneous:
      return true;
    case ir::ValueBehavior::kScaleInvariant:
    case ir::ValueBehavior::kOther:
      break;
  }
  return false;
}

std::optional<double> get_rescale_factor(const ir::Network& network, ir::Id id) {
  const std::optional<double> factor =
      network[id].is(Function::kMultiply) ? network.get_scalar_operand(id) : std::nullopt;
  return factor && *factor > 1e-9 && *factor < 1e9 ? factor : std::nullopt;
}

std::vector<double> compute_preferred_scales(const ir::Network& network) {
  std::vector<double> preferred_scales(network.size());
  std::vector<bool> is_direct(network.size());  // a direct consumer's preference overrides a propagated one
  for (ir::Id id = network.size() - 1; id >= 0; --id) {
    const ir::Node& node = network[id];
    const auto* elementwise = node.as<ir::Elementwise>();
    const auto propagate_to_inputs = [&](double scale, bool is_direct_request) {
      for (const ir::Id input : node.inputs) {
        if (scale == 0 || (is_direct[input] && !is_direct_request)) continue;
        preferred_scales[input] = scale;
        is_direct[input] = is_direct_request;
      }
    };
    if (const auto* quantize = node.as<ir::Quantize>()) {
      propagate_to_inputs(quantize->quantization.scale, true);
    } else if (const std::optional<double> factor = get_rescale_factor(network, id)) {
      const double scale = preferred_scales[id] / *factor;
      propagate_to_inputs(scale > 1e-12 && scale < 1e12 ? scale : 0, false);
    } else if (preserves_scale(node) || node.as<ir::Table>() != nullptr) {
      propagate_to_inputs(preferred_scales[id], false);
    } else if (elementwise != nullptr && node.inputs.size() == 1) {
      propagate_to_inputs(1, true);
    }
  }
  return preferred_scales;
}

}  // namespace octavo::emit
