// Composes Rearrange nodes, and folds channel permutations into convolutions.
#include <algorithm>
#include <cassert>
#include <map>
#include <numeric>

#include "converter/passes/passes.h"
#include "format/limits.h"

namespace octavo::passes {
namespace {

using ir::Node;
using ir::PerAxis;
using ir::Rearrange;

struct ChannelRef {
  Id node;
  int32_t index;
};

std::vector<ChannelRef> list_concatenated_channels(const Network& network, const std::vector<Id>& ids) {
  std::vector<ChannelRef> channels;
  for (const Id id : ids) {
    for (int32_t index = 0; index < network[id].channel_count; ++index) channels.push_back({id, index});
  }
  return channels;
}

// Resolves each of a Rearrange's source_channels to an input node and a channel of it.
std::vector<ChannelRef> get_source_channels(const Network& network, Id id) {
  assert(network[id].as<Rearrange>() != nullptr);
  const std::vector<ChannelRef> input_channels = list_concatenated_channels(network, network[id].inputs);
  std::vector<ChannelRef> channels;
  for (const int32_t source : network[id].as<Rearrange>()->source_channels) channels.push_back(input_channels[source]);
  return channels;
}

// Makes the Rearrange read `channels`, listing each input node once. Returns whether the node changed.
bool set_source_channels(Network& network, Id id, Rearrange op, const std::vector<ChannelRef>& channels) {
  std::map<Id, int32_t> offsets;
  std::vector<Id> inputs;
  int32_t input_channel_count = 0;
  op.source_channels.clear();
  for (const ChannelRef& channel : channels) {
    const auto [offset, is_new] = offsets.emplace(channel.node, input_channel_count);
    if (is_new) {
      inputs.push_back(channel.node);
      input_channel_count += network[channel.node].channel_count;
      if (input_channel_count > format::kMaxChannels || std::ssize(inputs) > format::kMaxNodeInputs) return false;
    }
    op.source_channels.push_back(offset->second + channel.index);
  }
  if (inputs == network[id].inputs && op == *network[id].as<Rearrange>()) return false;
  network[id].op = std::move(op);
  network.set_inputs(id, inputs);
  return true;
}

// Inlines the inputs that are Rearranges of channels only.
bool inline_selections(Network& network, Id id) {
  std::map<Id, std::vector<ChannelRef>> sources_by_input;
  for (const Id input : network[id].inputs) {
    const auto* op = network[input].as<Rearrange>();
    if (op != nullptr && ir::preserves_size(*op)) sources_by_input[input] = get_source_channels(network, input);
  }
  std::vector<ChannelRef> channels = get_source_channels(network, id);
  for (ChannelRef& channel : channels) {
    if (const auto it = sources_by_input.find(channel.node); it != sources_by_input.end())
      channel = it->second[channel.index];
  }
  return set_source_channels(network, id, *network[id].as<Rearrange>(), channels);
}

// Inlines the inputs if all are single-use pixel shuffles of the same geometry.
bool inline_shuffles(Network& network, Id id) {
  const Rearrange& outer_op = *network[id].as<Rearrange>();
  const auto* inner_op = network[network[id].inputs[0]].as<Rearrange>();
  std::map<Id, std::vector<ChannelRef>> sources_by_input;
  for (const Id input : network[id].inputs) {
    const auto* op = network[input].as<Rearrange>();
    if (op == nullptr || network[input].use_count != 1 || !ir::has_same_geometry(*op, *inner_op)) return false;
    sources_by_input[input] = get_source_channels(network, input);
  }
  const PerAxis<int32_t> block = outer_op.block;
  const auto compose_extents = [&](PerAxis<int32_t> inner_extent, PerAxis<int32_t> outer_extent) {
    return PerAxis<int32_t>{inner_extent.y * block.y + outer_extent.y, inner_extent.x * block.x + outer_extent.x};
  };
  const Rearrange op{compose_extents(inner_op->block, {}),
                     {},
                     compose_extents(inner_op->crop_begin, outer_op.crop_begin),
                     compose_extents(inner_op->crop_end, outer_op.crop_end)};
  const int32_t channel_count = network[id].channel_count;
  if (std::max(op.block.y, op.block.x) > format::kMaxBlockSize ||
      std::max({op.crop_begin.y, op.crop_begin.x, op.crop_end.y, op.crop_end.x}) > format::kMaxWindowExtent ||
      int64_t{op.block.y} * op.block.x * channel_count > format::kMaxChannels) {
    return false;
  }
  const std::vector<ChannelRef> outer_sources = get_source_channels(network, id);
  std::vector<ChannelRef> channels;
  for (int32_t y = 0; y < op.block.y; ++y) {
    for (int32_t x = 0; x < op.block.x; ++x) {
      const int32_t inner_phase = y / block.y * inner_op->block.x + x / block.x;
      for (int32_t c = 0; c < channel_count; ++c) {
        const ChannelRef& intermediate = outer_sources[(y % block.y * block.x + x % block.x) * channel_count + c];
        channels.push_back(sources_by_input[intermediate.node][inner_phase * network[intermediate.node].channel_count +
                                                               intermediate.index]);
      }
    }
  }
  return set_source_channels(network, id, op, channels);
}

// In each block of order.size() segments, output segment i is input segment order[i].
template <class T>
std::vector<T> permute_segments(const std::vector<T>& values, const std::vector<int32_t>& order,
                                size_t segment_size = 1) {
  assert(values.size() % (order.size() * segment_size) == 0);
  std::vector<T> result;
  for (size_t block_offset = 0; block_offset < values.size(); block_offset += order.size() * segment_size) {
    for (const int32_t index : order) {
      const auto segment_begin = values.begin() + block_offset + index * segment_size;
      result.insert(result.end(), segment_begin, segment_begin + segment_size);
    }
  }
  return result;
}

// The nodes whose channels must be permuted with those of `root`. Empty unless all can be and one is a convolution.
std::vector<Id> find_permutable_region(const Network& network, Id root) {
  std::vector<Id> region{root};
  bool has_convolution = false;
  for (size_t member_index = 0; member_index < region.size(); ++member_index) {
    const Node& node = network[region[member_index]];
    const auto* conv = node.as<ir::Conv>();
    const bool is_leaf = (conv != nullptr && conv->group_count == 1) || node.as<Rearrange>() != nullptr;
    if (node.use_count != 1 || !(is_leaf || node.is_pointwise())) return {};
    has_convolution = has_convolution || conv != nullptr;
    if (is_leaf) continue;
    for (const Id input : node.inputs) {
      if (network[input].as<ir::Constant>() == nullptr) region.push_back(input);
    }
  }
  return has_convolution ? region : std::vector<Id>();
}

}  // namespace

RuleResult compose_rearranges(Network& network, Id id) {
  const Node& node = network[id];
  if (node.as<Rearrange>() == nullptr) return std::nullopt;
  bool has_changed = inline_selections(network, id);
  has_changed = inline_shuffles(network, id) || has_changed;
  const Rearrange& op = *node.as<Rearrange>();
  if (node.inputs.size() == 1 && ir::preserves_size(op) &&
      ir::is_identity(op.source_channels, network.count_input_channels(id))) {
    return node.inputs[0];
  }
  return has_changed ? RuleResult(id) : std::nullopt;
}

RuleResult permute_convolution(Network& network, Id id) {
  auto* op = network[id].as<Rearrange>();
  if (op == nullptr || network[id].inputs.size() != 1) return std::nullopt;
  const std::vector<int32_t>& order = op->source_channels;
  const int32_t channel_count = network.count_input_channels(id);
  if (ir::is_identity(order, channel_count) || !ir::is_permutation(order, channel_count)) return std::nullopt;
  const std::vector<Id> region = find_permutable_region(network, network[id].inputs[0]);
  if (region.empty()) return std::nullopt;
  for (const Id member : region) {
    Node& node = network[member];
    if (auto* conv = node.as<ir::Conv>()) {
      conv->weights = permute_segments(conv->weights, order, conv->weights.size() / channel_count);
      conv->scale = permute_segments(conv->scale, order);
      conv->bias = permute_segments(conv->bias, order);
    } else if (auto* rearrange = node.as<Rearrange>()) {
      rearrange->source_channels = permute_segments(rearrange->source_channels, order);
    } else {
      std::vector<Id> operands = node.inputs;
      for (Id& operand : operands) {
        const auto* constant = network[operand].as<ir::Constant>();
        if (constant != nullptr && constant->values.size() > 1) {
          operand = network.add_constant(permute_segments(constant->values, order));
        }
      }
      network.set_inputs(member, operands);
    }
  }
  std::iota(op->source_channels.begin(), op->source_channels.end(), 0);
  return id;
}

}  // namespace octavo::passes
