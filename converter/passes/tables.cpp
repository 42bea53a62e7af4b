// Replaces element-wise functions of one quantized tensor by 256-entry lookup tables.
#include <algorithm>
#include <cassert>

#include "converter/passes/regions.h"

namespace octavo::passes {
namespace {

using ir::Function;
using ir::Node;
using ir::QuantizationParams;

// Longer piecewise-linear chains cost more than a lookup.
constexpr size_t kMaxArithmeticOps = 3;

bool is_used_only_in_region(const Network& network, const Region& region, Id id) {
  int64_t use_count = 0;
  for (const Id member : region.members) {
    use_count += std::count(network[member].inputs.begin(), network[member].inputs.end(), id);
  }
  return use_count == network[id].use_count;
}

bool is_table_profitable(const Network& network, const Region& region) {
  assert(!region.members.empty());
  if (network[region.root].as<ir::Table>() != nullptr && is_used_only_in_region(network, region, region.root))
    return true;
  return region.members.size() > kMaxArithmeticOps + 1 ||
         !std::all_of(region.members.begin(), region.members.end() - 1, [&](Id id) {
           const Node& node = network[id];
           using enum Function;
           return network.get_constant_operand(id) != nullptr &&
                  (node.is(kAdd) || node.is(kMultiply) || node.is(kMin) || node.is(kMax) || node.is(kPRelu));
         });
}

}  // namespace

RuleResult build_lookup_table(Network& network, Id id) {
  const auto* quantize = network[id].as<ir::Quantize>();
  std::optional<Region> nearest_region =
      quantize != nullptr ? find_nearest_region(network, id, RootKind::kQuantized) : std::nullopt;
  if (!nearest_region || !is_table_profitable(network, *nearest_region)) return std::nullopt;
  Region& region = *nearest_region;
  // Extends the region over preceding regions that have no other consumer, since one lookup computes both.
  while (region.members.size() < kMaxRegionSize && is_used_only_in_region(network, region, region.root)) {
    const std::optional<Region> preceding_region = find_nearest_region(network, region.root, RootKind::kQuantized);
    if (!preceding_region) break;
    region.root = preceding_region->root;
    region.members.insert(region.members.begin(), preceding_region->members.begin(), preceding_region->members.end());
  }

  // Entries outside the input's level range repeat the first and last valid entry, so the input needs no clamp.
  assert(network[region.root].quantization);
  const QuantizationParams input_quantization = network[region.root].quantization.value_or(QuantizationParams{});
  const QuantizationParams output_quantization = quantize->quantization;
  std::vector<int32_t> output_levels;
  for (int32_t quantized_input = 0; quantized_input < 256; ++quantized_input) {
    const auto level = static_cast<float>(std::clamp(quantized_input - input_quantization.zero_point,
                                                     input_quantization.min_level, input_quantization.max_level));
    output_levels.push_back(
        quantize_to_level(output_quantization, evaluate_region(network, region, level * input_quantization.scale)));
  }
  const auto [min_level, max_level] = std::minmax_element(output_levels.begin(), output_levels.end());
  ir::Table table{{output_quantization.scale, output_quantization.zero_point, *min_level, *max_level}, {}};
  bool is_clamp_only = input_quantization.scale == output_quantization.scale;
  for (int32_t quantized_input = 0; quantized_input < 256; ++quantized_input) {
    table.entries.push_back(static_cast<uint8_t>(output_levels[quantized_input] + output_quantization.zero_point));
    is_clamp_only =
        is_clamp_only && output_levels[quantized_input] ==
                             std::clamp(quantized_input - input_quantization.zero_point, *min_level, *max_level);
  }
  network[id].op = is_clamp_only ? ir::Operator(ir::Quantize{table.quantization}) : table;
  network.set_inputs(id, {region.root});
  return id;
}

}  // namespace octavo::passes
