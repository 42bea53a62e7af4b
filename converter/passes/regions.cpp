#include "converter/passes/regions.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <map>

namespace octavo::passes {

using ir::Node;
using ir::QuantizationParams;

std::optional<Region> find_nearest_region(const Network& network, Id last_id, RootKind root_kind) {
  std::vector<Id> frontier{last_id};  // sorted
  Region region;
  while (!frontier.empty() && region.members.size() < kMaxRegionSize) {
    const Id id = frontier.back();
    if (frontier.size() == 1 && id != last_id && (root_kind == RootKind::kAny || network[id].quantization)) {
      region.root = id;
      std::reverse(region.members.begin(), region.members.end());
      return region;
    }
    if (!network[id].is_pointwise()) break;
    frontier.pop_back();
    region.members.push_back(id);
    for (const Id input : network[id].inputs) {
      if (network[input].as<ir::Constant>() == nullptr) {
        const auto insertion_point = std::lower_bound(frontier.begin(), frontier.end(), input);
        if (insertion_point == frontier.end() || *insertion_point != input) frontier.insert(insertion_point, input);
      } else if (network[input].channel_count != 1) {
        return std::nullopt;
      }
    }
  }
  return std::nullopt;
}

float evaluate_region(const Network& network, const Region& region, float input) {
  std::map<Id, float> values{{region.root, input}};
  for (const Id id : region.members) {
    const Node& node = network[id];
    std::array<double, 3> operands{};
    assert(node.is_pointwise() && node.inputs.size() <= operands.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto* constant = network[node.inputs[i]].as<ir::Constant>();
      operands[i] = constant != nullptr ? constant->values[0] : values[node.inputs[i]];
      // A dequantized constant is stored as a double, and would compare unequal to every float32.
      if (node.is_exact) operands[i] = static_cast<float>(operands[i]);
    }
    if (const auto* elementwise = node.as<ir::Elementwise>()) {
      values[id] = static_cast<float>(evaluate_function(elementwise->function, operands[0], operands[1], operands[2]));
      continue;
    }
    const QuantizationParams quantization = node.quantization.value_or(QuantizationParams{});
    int32_t level = quantize_to_level(quantization, operands[0]);
    if (const auto* table = node.as<ir::Table>()) {
      const QuantizationParams input_quantization = network[node.inputs[0]].quantization.value_or(QuantizationParams{});
      level = table->entries[quantize_to_level(input_quantization, operands[0]) + input_quantization.zero_point] -
              quantization.zero_point;
    }
    values[id] = static_cast<float>(level) * quantization.scale;
  }
  return values[region.members.back()];
}

}  // namespace octavo::passes
