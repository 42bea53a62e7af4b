#include "converter/calibrate/channel_split.h"

#include <cassert>

#include "converter/ir/channels.h"

namespace octavo::calibrate {

std::vector<ChannelCopy> list_channel_copies(const ChannelSplit& split, int32_t channel_count) {
  assert(split.copy_counts.empty() || std::ssize(split.copy_counts) == channel_count);
  std::vector<ChannelCopy> copies;
  for (int32_t copy_index = 0; copy_index < kMaxCopyCount; ++copy_index) {
    for (int32_t c = 0; c < channel_count; ++c) {
      if (copy_index < split.get_copy_count(c)) copies.push_back({c, copy_index, split.get_copy_count(c)});
    }
  }
  return copies;
}

std::optional<ir::Id> find_exclusive_producer(const ir::Network& network, ir::Id tensor) {
  for (ir::Id id = tensor; network[id].use_count == 1; id = network[id].inputs[0]) {
    if (const auto* conv = network[id].as<ir::Conv>()) return conv->group_count == 1 ? std::optional(id) : std::nullopt;
    if (network[id].as<ir::Elementwise>() == nullptr || !ir::is_function_of_first_input(network, id)) break;
  }
  return std::nullopt;
}

void gather_in_producer(ir::Network& network, ir::Id tensor, const std::vector<int32_t>& sources) {
  assert(find_exclusive_producer(network, tensor));
  for (ir::Id id = tensor;; id = network[id].inputs[0]) {
    network[id].channel_count = static_cast<int32_t>(sources.size());
    if (auto* conv = network[id].as<ir::Conv>()) return ir::gather_output_channels(*conv, sources);
    network.set_inputs(id, ir::gather_constant_operand(network, id, sources));
  }
}

}  // namespace octavo::calibrate
