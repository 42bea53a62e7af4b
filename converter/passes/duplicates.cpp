// Common subexpression elimination.
#include <bit>
#include <map>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using Key = std::vector<int64_t>;

// Serializes everything that determines the node's values. Empty for operators that exporters do not duplicate.
Key compute_key(const ir::Node& node) {
  Key key{static_cast<int64_t>(node.op.index()), std::ssize(node.inputs)};
  key.insert(key.end(), node.inputs.begin(), node.inputs.end());
  if (const auto* constant = node.as<ir::Constant>()) {
    for (const double value : constant->values) key.push_back(std::bit_cast<int64_t>(value));
  } else if (const auto* elementwise = node.as<ir::Elementwise>()) {
    key.insert(key.end(), {static_cast<int64_t>(elementwise->function), elementwise->requires_exactness});
  } else if (const auto* quantize = node.as<ir::Quantize>()) {
    const ir::QuantizationParams& quantization = quantize->quantization;
    key.insert(key.end(), {std::bit_cast<int32_t>(quantization.scale), quantization.zero_point, quantization.min_level,
                           quantization.max_level, quantize->is_storage_only});
  } else if (const auto* op = node.as<ir::Rearrange>()) {
    for (const auto& pair : {op->block, op->crop_begin, op->crop_end}) key.insert(key.end(), {pair.y, pair.x});
    key.insert(key.end(), op->source_channels.begin(), op->source_channels.end());
  } else if (const auto* reduce = node.as<format::ReduceChannels>()) {
    key.insert(key.end(), {static_cast<int64_t>(reduce->kind), reduce->group_size});
  } else if (const auto* pool = node.as<format::CellPool>()) {
    key.insert(key.end(), {static_cast<int64_t>(pool->reduction), pool->bin_counts.y, pool->bin_counts.x});
  } else {
    key.clear();
  }
  return key;
}

}  // namespace

Network::Rule make_merge_duplicates_rule() {
  return [ids_by_key = std::map<Key, Id>()](Network& network, Id id) mutable -> RuleResult {
    Key key = compute_key(network[id]);
    if (key.empty()) return std::nullopt;
    const auto [it, is_new] = ids_by_key.emplace(std::move(key), id);
    return is_new ? std::nullopt : RuleResult(it->second);
  };
}

}  // namespace octavo::passes
