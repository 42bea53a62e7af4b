#include "converter/lift/axis_maps.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "converter/lift/placement.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using source::throw_unsupported;

// The number of per-pixel layers behind which a map is found. It bounds the recursion.
constexpr int kMaxMapDistance = 128;

bool is_per_pixel(const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return !conv->is_transposed && conv->window == decltype(conv->window){};
  if (const auto* rearrange = node.as<ir::Rearrange>()) return ir::preserves_size(*rearrange);
  return node.is_pointwise() || node.as<format::NormalizeChannels>() != nullptr ||
         node.as<format::ReduceChannels>() != nullptr || node.as<ir::Softmax>() != nullptr;
}

// A layer commutes with zero padding only if it maps zeros to zeros.
bool commutes_with_map(const ir::Node& node, const AxisMap& map) {
  return is_per_pixel(node) && (map.padding == 0 || node.is_selection() || node.is(ir::Function::kMultiply) ||
                                node.as<ir::Quantize>() != nullptr);
}

class AxisMapRemover {
 public:
  AxisMapRemover(Builder& builder, const AxisMap& map) : builder_(builder), map_(map) {}

  std::optional<Id> remove_map(Id id, int distance = 0) {
    if (const auto it = results_.find(id); it != results_.end()) return it->second;
    const std::optional<Id> result = distance < kMaxMapDistance ? copy_without_map(id, distance + 1) : std::nullopt;
    return results_[id] = result;
  }

 private:
  std::optional<Id> copy_without_map(Id id, int distance) {
    const ir::Node& node = builder_.network[id];
    if (node.as<ir::Constant>() != nullptr) return id;
    if (const auto it = builder_.axis_maps.find(id); it != builder_.axis_maps.end()) {
      const auto [input, map] = it->second;
      if (map.axis == map_.axis) return map == map_ ? std::optional(input) : std::nullopt;
      const std::optional<Id> unmapped_input = remove_map(input, distance);
      return unmapped_input ? std::optional(add_axis_map(builder_, *unmapped_input, map)) : std::nullopt;
    }
    if (!commutes_with_map(node, map_)) return std::nullopt;
    std::vector<Id> inputs;
    for (const Id input : node.inputs) {
      const std::optional<Id> unmapped_input = remove_map(input, distance);
      if (!unmapped_input) return std::nullopt;
      inputs.push_back(*unmapped_input);
    }
    const Id copy = builder_.add_node(node.op, inputs, node.channel_count);
    builder_.network[copy].name = node.name;
    return copy;
  }

  Builder& builder_;
  AxisMap map_;
  std::map<Id, std::optional<Id>> results_;
};

Id add_cyclic_shift(Builder& builder, Id input, const AxisMap& map) {
  const int32_t pad_end = std::max(map.shift, 0);
  const Id padded_id = pad_circularly(builder, input, map.axis, std::max(-map.shift, 0), pad_end);
  return add_pad_slice(builder, padded_id, map.axis, pad_end, select_axis(map.axis, builder.get_size(input)));
}

// Each position in the window is one strided slice, and a pixel shuffle merges them.
Id add_unfolding(Builder& builder, Id input, const AxisMap& map) {
  const Symbol length = select_axis(map.axis, builder.get_size(input));
  const int32_t window_extent = (map.window_size - 1) * map.dilation + 1;
  const Symbol window_count = ((length + (2 * map.padding - window_extent + map.stride)) / map.stride).floor();
  std::vector<Id> slices(map.window_size);
  for (int32_t i = 0; i < map.window_size; ++i)
    slices[i] = add_pad_slice(builder, input, map.axis, i * map.dilation - map.padding, window_count, map.stride);
  ir::Rearrange shuffle{.source_channels = std::vector<int32_t>(
                            check_range(int64_t{map.window_size} * builder.get_channel_count(input), 1,
                                        format::kMaxChannels, "the window size times the channel count"))};
  std::iota(shuffle.source_channels.begin(), shuffle.source_channels.end(), 0);
  select_axis(map.axis, shuffle.block) = map.window_size;
  return builder.add_rearrange(shuffle, slices);
}

// The shift of Concat(x[split:end], x[:split]), which must be the same at every size.
int32_t read_shift(const Call& call, const Symbol& length) {
  Builder& builder = call.builder;
  constexpr const char* kReason = "the cyclic shift is valid only for some input sizes";
  Symbol split = get_symbolic_scalar(call, 1);
  // With a stored size, x[-124:] of 128 rows is taken to mean x[4:], since shifts are small.
  if (builder.has_stored_size && split.is_constant() && 2 * split.get_example_value() < -length.get_example_value())
    split = static_cast<double>(std::max<int64_t>(split.get_example_value() + length.get_example_value(), 0));
  const Symbol end = get_symbolic_scalar(call, 2);
  if (!end.is_constant() || !builder.has_stored_size || end.get_example_value() < length.get_example_value())
    builder.require_equal(end.clamp_max(length), length, kReason);
  const bool counts_from_end =
      split.is_dynamic() || (builder.has_stored_size && 2 * split.get_example_value() > length.get_example_value());
  const int32_t shift = check_range(split.get_example_value() - (counts_from_end ? length.get_example_value() : 0),
                                    -format::kMaxWindowExtent, format::kMaxWindowExtent, "the cyclic shift");
  if (!split.is_constant()) builder.require_equal(split, counts_from_end ? length + shift : Symbol(shift), kReason);
  return shift;
}

// Inputs: x, split and end, as in read_shift().
Value lift_roll(const Call& call) {
  Builder& builder = call.builder;
  TensorView tensor = call.get_tensor(0);
  const size_t dimension = source::resolve_axis(source::get_int_attribute(call.node, "axis", 0), tensor.rank());
  const Dimension& factors = tensor.dimensions[dimension];
  if (factors.size() != 1 || !factors[0].is_dynamic || factors[0].stride != 1 || tensor.batch_dimension == dimension) {
    throw_unsupported("dimension ", dimension, " of ", describe_layout(tensor),
                      " is shifted cyclically, but in a model with attention only the height or width can be");
  }
  const AxisMap map{.axis = factors[0].axis, .shift = read_shift(call, get_extent(builder, tensor, dimension))};
  if (map.shift == 0) return tensor;
  const AxisMap opposite_map{.axis = map.axis, .shift = -map.shift};
  const auto unshifted_ids = find_axis_map(builder, tensor.id, map.axis) == opposite_map
                                 ? remove_axis_map(builder, {tensor.id}, opposite_map)
                                 : std::nullopt;
  tensor.id = unshifted_ids ? unshifted_ids->front() : add_axis_map(builder, tensor.id, map);
  return tensor;
}

// Reads the window size, stride and dilation from indices[j][i] = i * stride + j * dilation, which must cover
// padded_length. Returns nullopt for other indices.
std::optional<AxisMap> match_window_indices(const Constant& indices, int64_t padded_length) {
  if (indices.shape.size() != 2 || indices.values.empty()) return std::nullopt;
  const int64_t window_count = indices.shape[1];
  const auto read_step = [&](int64_t index, int64_t default_step) {
    const int64_t step = index < std::ssize(indices.values) ? source::to_integer(indices.values[index]) : default_step;
    return check_range(step, 1, format::kMaxStride, "the stride or dilation of the windows");
  };
  const AxisMap map{.window_size = check_range(indices.shape[0], 1, format::kMaxBlockSize, "the window size"),
                    .stride = read_step(window_count > 1 ? 1 : std::ssize(indices.values), padded_length),
                    .dilation = read_step(window_count, 1)};
  for (int64_t i = 0; i < std::ssize(indices.values); ++i) {
    if (source::to_integer(indices.values[i]) != i % window_count * map.stride + i / window_count * map.dilation)
      return std::nullopt;
  }
  const int64_t remainder = padded_length - 1 - source::to_integer(indices.values.back());
  return remainder >= 0 && remainder < map.stride ? std::optional(map) : std::nullopt;
}

// Inputs: x, the pads and the two arrays of indices with which exporters write torch.nn.Unfold. The output is
// [batch, channels, row in the window, row of windows, column in the window, column of windows].
Value lift_unfold(const Call& call) {
  constexpr PerAxis<int64_t> kProbeSize{192, 256};  // large enough for two windows
  Builder& builder = call.builder;
  Id id = materialize_view(builder, call.get_batched_tensor(0), kChannelsFirst);
  TensorView result = make_view(builder, id, kChannelsFirst, call.get_batched_tensor(0));
  const Size size = builder.get_size(id);
  const PerAxis<int32_t> input_size = builder.find_input_size(id, kProbeSize);
  const Shape pads = call.get_integers(1);
  const bool is_symmetric = pads.size() == 8 && pads == Shape{0, 0, pads[2], pads[3], 0, 0, pads[2], pads[3]};
  result.dimensions.resize(2);
  for (const size_t i : {0, 1}) {
    const Axis axis = i == 0 ? Axis::kY : Axis::kX;
    const int32_t padding = is_symmetric ? check_range(pads[2 + i], 0, format::kMaxKernelSize, "the padding") : 0;
    const int64_t length = source::to_integer(builder.evaluate_symbol(select_axis(axis, size), input_size));
    std::optional<AxisMap> map = match_window_indices(
        *defer_value(builder, call.get_value(2 + i)).evaluate(input_size).array, length + int64_t{2} * padding);
    if (!map || !is_symmetric)
      throw_unsupported("the indices or the padding are not those of torch.nn.Unfold. Use a Slice or a Conv instead");
    map->axis = axis;
    map->padding = padding;
    id = add_axis_map(builder, id, *map);
    const int64_t window_count = select_axis(axis, builder.get_size(id)).get_example_value() / map->window_size;
    result.dimensions.push_back(map->window_size > 1 ? Dimension{{axis, map->window_size}} : Dimension{});
    result.dimensions.push_back({{axis, window_count, map->window_size, true}});
  }
  result.id = id;
  return result;
}

// If the input is shifted cyclically, so is the result, by whole blocks, which lets attention remove that shift. A
// shift that `block` does not divide gives a block with pixels of opposite borders, which counts as wrapped. The
// input's shift then has to stay, and the result's is compensated by an opposite one.
Id add_shifted_space_to_depth(Builder& builder, Id id, PerAxis<int32_t> block) {
  std::vector<AxisMap> compensations;
  std::vector<AxisMap> block_shifts;
  for (const Axis axis : {Axis::kY, Axis::kX}) {
    const std::optional<AxisMap> map = find_axis_map(builder, id, axis);
    if (!map || map->shift <= 0) continue;
    const int32_t block_size = select_axis(axis, block);
    block_shifts.push_back({.axis = axis, .shift = (map->shift + block_size - 1) / block_size});
    const auto unshifted_ids = map->shift % block_size == 0 ? remove_axis_map(builder, {id}, *map) : std::nullopt;
    if (unshifted_ids) {
      id = unshifted_ids->front();
    } else {
      compensations.push_back({.axis = axis, .shift = -block_shifts.back().shift});
    }
  }
  id = add_space_to_depth(builder, id, block);
  for (const AxisMap& map : compensations) id = add_axis_map(builder, id, map);
  for (const AxisMap& map : block_shifts) id = add_axis_map(builder, id, map);
  return id;
}

}  // namespace

std::optional<AxisMap> find_axis_map(const Builder& builder, Id id, Axis axis) {
  for (int distance = 0; distance < kMaxMapDistance; ++distance) {
    if (const auto it = builder.axis_maps.find(id); it != builder.axis_maps.end()) {
      if (it->second.second.axis == axis) return it->second.second;
      id = it->second.first;
    } else if (is_per_pixel(builder.network[id])) {
      id = builder.network[id].inputs[0];
    } else {
      break;
    }
  }
  return std::nullopt;
}

std::optional<std::vector<Id>> remove_axis_map(Builder& builder, const std::vector<Id>& ids, const AxisMap& map) {
  AxisMapRemover remover(builder, map);
  std::vector<Id> results;
  for (const Id id : ids) {
    const std::optional<Id> result = remover.remove_map(id);
    if (!result) return std::nullopt;
    results.push_back(*result);
  }
  return results;
}

Id add_axis_map(Builder& builder, Id input, const AxisMap& map) {
  const Id id = map.shift != 0 ? add_cyclic_shift(builder, input, map) : add_unfolding(builder, input, map);
  if (id != input) builder.axis_maps[id] = {input, map};
  return id;
}

TensorView unshuffle_windows(Builder& builder, TensorView tensor) {
  const Dimension factors = flatten_factors(tensor);
  const auto is_inner_phase = [&](size_t distance_from_end, Axis axis) {
    const auto is_phase = [&](const Factor& factor) { return factor.axis == axis && !factor.is_dynamic; };
    const Factor& factor = factors[factors.size() - distance_from_end];
    return is_phase(factor) && factor.stride == 1 && std::ranges::count_if(factors, is_phase) == 2;
  };
  if (factors.size() < 3 || !is_inner_phase(3, Axis::kY) || !is_inner_phase(2, Axis::kX) ||
      !factors.back().is_channel())
    return tensor;
  const auto get_block_size = [&](size_t distance_from_end) {
    return check_range(factors[factors.size() - distance_from_end].size, 1, 32, "the space-to-depth block size");
  };
  const PerAxis<int32_t> block{get_block_size(3), get_block_size(2)};
  const int64_t channel_count = builder.get_channel_count(tensor.id);
  tensor.id = add_shifted_space_to_depth(builder, tensor.id, block);
  for (Dimension& dimension : tensor.dimensions) {
    for (Factor& factor : dimension) {
      if (factor.is_channel()) continue;
      if (factor.stride >= select_axis(factor.axis, block)) {
        factor.stride /= select_axis(factor.axis, block);
      } else {
        factor = convert_phase_to_channels(factor, block, channel_count);
      }
    }
  }
  return gather_channels(builder, tensor, {tensor.id}, make_channel_map(tensor));
}

TensorView interleave_view(Builder& builder, TensorView tensor, PerAxis<bool> axes, bool is_inverse) {
  if (!axes.y && !axes.x) return tensor;
  format::Interleave op{.is_inverse = is_inverse};
  for (const Axis axis : {Axis::kY, Axis::kX}) {
    if (!select_axis(axis, axes)) continue;
    std::vector<Factor*> factors;
    for (Dimension& dimension : tensor.dimensions) {
      for (Factor& factor : dimension) {
        if (factor.axis == axis) factors.insert(factor.is_dynamic ? factors.begin() : factors.end(), &factor);
      }
    }
    if (factors.size() != 2) {
      throw_unsupported("the layout ", describe_layout(tensor),
                        " splits the height or width into more than two parts, which grid attention does not support");
    }
    const int64_t outer_size = factors[0]->size;
    select_axis(axis, op.part_count) =
        check_range(is_inverse ? factors[1]->size : outer_size, 1, format::kMaxBlockSize, "the size of the grid");
    *factors[0] = {axis, outer_size, 1, false};
    *factors[1] = {axis, factors[1]->size, outer_size, true};
  }
  tensor.id = builder.add_node(op, {tensor.id}, builder.get_channel_count(tensor.id));
  return tensor;
}

TensorView resolve_interleaving(Builder& builder, TensorView tensor, const std::vector<Symbol>& requested_shape) {
  assert(requested_shape.size() == tensor.rank());
  PerAxis<bool> is_split;
  PerAxis<bool> is_merged;
  for (size_t i = 0; i < tensor.rank(); ++i) {
    const Dimension& factors = tensor.dimensions[i];
    if (factors.empty() || factors[0].is_channel() || tensor.batch_dimension == i) continue;
    const Axis axis = factors[0].axis;
    select_axis(axis, is_split) |= factors.size() == 1 && factors[0].is_dynamic && i + 1 < tensor.rank() &&
                                   tensor.dimensions[i + 1] == Dimension{{axis, factors[0].stride}} &&
                                   requested_shape[i].equals_constant(static_cast<double>(factors[0].size)) &&
                                   requested_shape[i + 1].is_dynamic();
    select_axis(axis, is_merged) |= factors.size() == 2 && factors[0] == Factor{axis, factors[1].stride} &&
                                    factors[1].axis == axis && factors[1].is_dynamic;
  }
  tensor = interleave_view(builder, interleave_view(builder, tensor, is_split, false), is_merged, true);
  for (Dimension& factors : tensor.dimensions) {
    if (factors.size() == 2 && factors[0].is_dynamic && select_axis(factors[0].axis, is_merged))
      factors = {{factors[0].axis, factors[0].size * factors[1].size, 1, true}};
  }
  return tensor;
}

void register_axis_map_operators(OperatorTable& table) {
  table.insert({{"Roll", {lift_roll, {.is_layer = true}}},
                {"Unfold", {lift_unfold, {.is_layer = true, .is_channels_first = true, .changes_dimensions = true}}}});
}

}  // namespace octavo::lift
