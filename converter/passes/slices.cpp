// Computes each channel slice of a convolution's result by its own convolution. A gate, or the Q, K and V of one linear
// layer, then copies no floats, and the operations after a slice fuse into the convolution's epilogue.
#include <map>

#include "converter/ir/channels.h"
#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

// Narrower convolutions would leave vector lanes unused.
constexpr int32_t kMinSliceChannelCount = 16;

bool is_wide_slice(const ir::Node& node) {
  const auto* op = node.as<ir::Rearrange>();
  return op != nullptr && ir::preserves_size(*op) && node.inputs.size() == 1 &&
         node.channel_count >= kMinSliceChannelCount;
}

// The nodes from an int8 1x1 convolution to last_id, if each after the first keeps its channels separate and is the
// only consumer of its predecessor. Otherwise empty. A larger kernel would repeat its Winograd input transform.
std::vector<Id> find_sliceable_chain(const Network& network, Id last_id) {
  std::vector<Id> chain;
  for (Id id = last_id; id == last_id || network[id].use_count == 1; id = network[id].inputs[0]) {
    chain.insert(chain.begin(), id);
    const auto* conv = network[id].as<ir::Conv>();
    if (conv == nullptr) {
      if (!ir::is_function_of_first_input(network, id)) break;
    } else if (conv->group_count == 1) {
      if (conv->has_integer_weights && conv->window.y.kernel == 1 && conv->window.x.kernel == 1) return chain;
      break;
    } else if (conv->group_count != network[id].channel_count ||
               conv->group_count != network.count_input_channels(id)) {
      break;
    }
  }
  return {};
}

// Adds a copy of `chain` that computes only the channels `sources`, and returns its last node.
Id add_sliced_chain(Network& network, const std::vector<Id>& chain, const std::vector<int32_t>& sources,
                    bool is_further_slice) {
  const auto channel_count = static_cast<int32_t>(sources.size());
  Id copy_id = format::kNoTensor;
  for (const Id id : chain) {
    ir::Operator op = network[id].op;
    auto* conv = std::get_if<ir::Conv>(&op);
    std::vector<Id> inputs = conv != nullptr ? network[id].inputs : ir::gather_constant_operand(network, id, sources);
    if (id != chain.front()) inputs[0] = copy_id;
    if (conv != nullptr) {
      ir::gather_output_channels(*conv, sources);
      conv->is_further_slice = conv->is_further_slice || is_further_slice;
    }
    if (conv != nullptr && id != chain.front()) {
      if (!conv->padding.empty()) conv->padding = ir::gather_rows(conv->padding, conv->group_count, sources);
      conv->group_count = channel_count;
    }
    copy_id = network.add_node(std::move(op), inputs, channel_count, network[id].name);
  }
  return copy_id;
}

}  // namespace

Network::Rule make_slice_convolutions_rule(const Network& initial_network) {
  std::map<Id, std::vector<Id>> slices_by_input;
  for (Id id = 0; id < initial_network.size(); ++id) {
    if (is_wide_slice(initial_network[id])) slices_by_input[initial_network[id].inputs[0]].push_back(id);
  }
  struct Slice {
    std::vector<Id> chain;
    bool is_further_slice;
  };
  std::map<Id, Slice> slices;
  for (const auto& [input, slice_ids] : slices_by_input) {
    const ir::Node& node = initial_network[input];
    int32_t sliced_channel_count = 0;
    for (const Id id : slice_ids) sliced_channel_count += initial_network[id].channel_count;
    // Copying quantized values takes less time than reading the convolution's input again.
    if (node.quantization || node.use_count != std::ssize(slice_ids) || sliced_channel_count > node.channel_count)
      continue;
    const std::vector<Id> chain = find_sliceable_chain(initial_network, input);
    for (const Id id : slice_ids) {
      if (!chain.empty()) slices[id] = {chain, id != slice_ids.front()};
    }
  }
  return [slices = std::move(slices)](Network& network, Id id) -> RuleResult {
    const auto slice = slices.find(id);
    if (slice == slices.end()) return std::nullopt;
    return add_sliced_chain(network, slice->second.chain, network[id].as<ir::Rearrange>()->source_channels,
                            slice->second.is_further_slice);
  };
}

}  // namespace octavo::passes
