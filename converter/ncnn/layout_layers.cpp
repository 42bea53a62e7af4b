// Layers that select, concatenate or rearrange elements.
#include <algorithm>
#include <cassert>
#include <numeric>

#include "converter/ncnn/expression.h"

namespace octavo::ncnn {
namespace {

using source::throw_malformed;
using source::throw_unsupported;

// Parameter IDs by axis name.
using AxisIds = std::map<char, int>;
const AxisIds kSizeIds{{'w', 0}, {'h', 1}, {'d', 11}, {'c', 2}};
const AxisIds kOffsetIds{{'w', 0}, {'h', 1}, {'d', 13}, {'c', 2}};
const AxisIds kCropSizeIds{{'w', 3}, {'h', 4}, {'d', 14}, {'c', 5}};
const AxisIds kCropEndOffsetIds{{'w', 6}, {'h', 7}, {'d', 15}, {'c', 8}};

// Returns one parameter value per axis of the blob's tensor. The batch axis gets `default_value`.
Integers get_axis_values(const Parameters& parameters, const AxisIds& ids, const Blob& blob,
                         int64_t default_value = 0) {
  Integers values(blob.rank + 1, default_value);
  for (const auto& [name, id] : ids) {
    const int64_t value = parameters.get_integer(id, default_value);
    if (const size_t axis = blob.get_axis_names().find(name); axis != std::string_view::npos) values[axis] = value;
  }
  return values;
}

// Reads a list that a layer stores either as expressions or as an integer array.
Expressions get_list(const Parameters& parameters, int expression_id, int array_id) {
  Expressions list = get_expressions(parameters, expression_id);
  const Integers values = parameters.get_integers(array_id);
  if (!list.empty()) return list;
  for (const int64_t value : values) list.push_back(std::to_string(value));
  return list;
}

// Returns the tensor axis of each of `bound_count` bounds. If `axes` is empty, the bounds cover all axes in order.
Integers resolve_bound_axes(const Blob& blob, Integers axes, size_t bound_count) {
  if (axes.empty()) {
    axes.resize(blob.rank);
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != bound_count || bound_count > kMaxBlobRank) {
    throw_malformed("it has " + std::to_string(bound_count) + " bounds for " + std::to_string(axes.size()) +
                    " axes, expected one per axis and at most " + std::to_string(kMaxBlobRank));
  }
  return blob.resolve_axes(axes);
}

Blob slice_blob(Translation& translation, const Blob& blob, int64_t axis, const std::string& start,
                const std::string& end) {
  assert(axis >= 1 && axis <= blob.rank);
  const std::string tensor = translation.emit("Slice", {blob.tensor, start, end, translation.add_integers({axis})});
  return axis == 1 ? Blob{tensor, blob.rank} : blob.derive_blob(tensor);
}

Blob crop_to_bounds(Translation& translation, const Parameters& parameters, const Expressions& starts) {
  const Expressions ends = get_list(parameters, 20, 10);
  if (ends.size() != starts.size()) {
    throw_malformed("its ends has " + std::to_string(ends.size()) + " entries, expected " +
                    std::to_string(starts.size()) + " as in its starts");
  }
  Integers axes;
  for (const std::string& axis : get_list(parameters, 21, 11)) axes.push_back(parse_integer(axis));
  Blob blob = translation.get_input();
  axes = resolve_bound_axes(blob, axes, starts.size());
  const std::string omitted_marker = std::to_string(kAutoValue);
  for (size_t index = 0; index < axes.size(); ++index) {
    const bool is_open_ended = ends[index] == omitted_marker || ends[index] == "0";
    const std::string start = emit_expression(translation, starts[index] == omitted_marker ? "0" : starts[index]);
    blob =
        slice_blob(translation, blob, axes[index], start,
                   is_open_ended ? translation.add_integers({kEndOfAxis}) : emit_expression(translation, ends[index]));
  }
  return blob;
}

// Caffe's form: the result has the size of the second input.
Blob crop_to_reference(Translation& translation, const Parameters& parameters) {
  Blob blob = translation.get_input();
  const Blob& reference = translation.get_input_of_rank(blob.rank, 1);
  const Integers offsets = get_axis_values(parameters, kOffsetIds, blob);
  for (int64_t axis = 1; axis <= blob.rank; ++axis) {
    if (offsets[axis] < 0) throw_unsupported("its offsets are computed at run time, but have to be constants");
    const std::string start = translation.add_integers({offsets[axis]});
    blob = slice_blob(translation, blob, axis, start,
                      translation.emit("Add", {translation.emit_size(reference, axis), start}));
  }
  return blob;
}

Blob crop_by_offsets(Translation& translation, const Parameters& parameters) {
  Blob blob = translation.get_input();
  const Integers offsets = get_axis_values(parameters, kOffsetIds, blob);
  const Integers end_offsets = get_axis_values(parameters, kCropEndOffsetIds, blob);
  const Integers sizes = get_axis_values(parameters, kCropSizeIds, blob);
  for (int64_t axis = 1; axis <= blob.rank; ++axis) {
    if (offsets[axis] != 0 || end_offsets[axis] != 0) {
      const int64_t end = end_offsets[axis] == 0 ? kEndOfAxis : -end_offsets[axis];
      blob = slice_blob(translation, blob, axis, translation.add_integers({offsets[axis]}),
                        translation.add_integers({end}));
    }
    if (sizes[axis] != kAutoValue) {
      blob =
          slice_blob(translation, blob, axis, translation.add_integers({0}), translation.add_integers({sizes[axis]}));
    }
  }
  return blob;
}

Blobs translate_crop(Translation& translation, const Parameters& parameters) {
  const Expressions starts = get_list(parameters, 19, 9);
  if (!starts.empty()) return {crop_to_bounds(translation, parameters, starts)};
  return {translation.get_input_count() > 1 ? crop_to_reference(translation, parameters)
                                            : crop_by_offsets(translation, parameters)};
}

// target[first_channel : first_channel + len(replacement)] = replacement, as a Gather from their concatenation.
Blobs translate_copy_to(Translation& translation, const Parameters& parameters) {
  const Blob& target = translation.get_input(0);
  const Blob& replacement = translation.get_input_of_rank(target.rank, 1);
  Integers offsets = get_axis_values(parameters, kOffsetIds, target);
  if (const Integers starts = parameters.get_integers(9); !starts.empty()) {
    const Integers axes = resolve_bound_axes(target, parameters.get_integers(11), starts.size());
    for (size_t index = 0; index < axes.size(); ++index) {
      offsets[axes[index]] = starts[index] == kAutoValue ? 0 : starts[index];
    }
  }
  if (std::any_of(offsets.begin() + 2, offsets.end(), [](int64_t offset) { return offset != 0; })) {
    throw_unsupported("it assigns to rows or columns, but only an assignment to entire channels is supported");
  }
  const std::string channel_count = translation.emit_size(target, 1);
  const std::string replaced_count = translation.emit_size(replacement, 1);
  std::string first_channel = translation.add_integers({offsets[1]});
  if (offsets[1] < 0) first_channel = translation.emit("Add", {first_channel, channel_count});
  const auto emit_range = [&](const std::string& start, const std::string& end) {
    return translation.emit("Range", {start, end, translation.add_integers({1})});
  };
  const Names ranges{emit_range(translation.add_integers({0}), first_channel),
                     emit_range(channel_count, translation.emit("Add", {channel_count, replaced_count})),
                     emit_range(translation.emit("Add", {first_channel, replaced_count}), channel_count)};
  const std::string concatenated_tensor =
      translation.emit("Concat", {target.tensor, replacement.tensor}, {{"axis", int64_t{1}}});
  const std::string indices = translation.emit_list(ranges);
  return {target.derive_blob(translation.emit("Gather", {concatenated_tensor, indices}, {{"axis", int64_t{1}}}))};
}

// The outputs are defined either by their lengths (parameter 0) or by split indices (parameter 2).
Blobs translate_slice(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const int64_t axis = input.resolve_axis(parameters.get_integer(1, 0));
  const Integers lengths = parameters.get_integers(0);
  Integers indices = parameters.get_integers(2);
  const bool has_indices = !indices.empty();
  indices.push_back(kEndOfAxis);
  const size_t part_count = has_indices ? indices.size() : lengths.size();
  Blobs parts;
  std::string start = translation.add_integers({0});
  for (size_t index = 0; index < part_count; ++index) {
    std::string end;
    if (has_indices) {
      end = translation.add_integers({indices[index]});
    } else if (lengths[index] == kAutoValue) {
      const std::string remainder = translation.emit("Sub", {translation.emit_size(input, axis), start});
      const auto remaining_part_count = static_cast<int64_t>(part_count - index);
      end = translation.emit(
          "Add", {start, translation.emit("Div", {remainder, translation.add_integers({remaining_part_count})})});
    } else {
      end = translation.emit("Add", {start, translation.add_integers({lengths[index]})});
    }
    parts.push_back(slice_blob(translation, input, axis, start, end));
    start = end;
  }
  return parts;
}

Blobs translate_concat(Translation& translation, const Parameters& parameters) {
  Blob result = translation.get_input();
  const int64_t axis = result.resolve_axis(parameters.get_integer(0, 0));
  Names tensors{result.tensor};
  for (size_t index = 1; index < translation.get_input_count(); ++index) {
    const Blob& part = translation.get_input_of_rank(result.rank, index);
    tensors.push_back(part.tensor);
    if (axis != 1 || !result.input_channels) continue;
    if (part.input_channels && part.input_channels->input_index == result.input_channels->input_index) {
      result.input_channels->factor += part.input_channels->factor;
    } else {
      result.input_channels.reset();
    }
  }
  return {result.derive_blob(translation.emit("Concat", tensors, {{"axis", axis}}))};
}

Blobs translate_permute(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const int64_t type = parameters.get_integer(0, 0);
  // order_type numbers the permutations of the blob's axes in lexicographic order.
  Integers permutation(input.rank + 1);
  std::iota(permutation.begin(), permutation.end(), 0);
  for (int64_t index = 0; index != type; ++index) {
    if (!std::next_permutation(permutation.begin() + 1, permutation.end())) {
      throw_malformed("its order_type " + std::to_string(type) + " is out of range");
    }
  }
  const std::string tensor = translation.emit("Transpose", {input.tensor}, {{"perm", permutation}});
  return {permutation[1] == 1 ? input.derive_blob(tensor) : Blob{tensor, input.rank}};
}

Blobs translate_reshape(Translation& translation, const Parameters& parameters) {
  Expressions shape = get_expressions(parameters, 6);  // innermost first
  if (shape.empty()) {
    for (const char name : {'w', 'h', 'd', 'c'}) {
      const int64_t size = parameters.get_integer(kSizeIds.at(name), kAutoValue);
      if (size != kAutoValue) shape.push_back(std::to_string(size));
    }
  }
  // pnnx includes the batch in the shape where a model folds other axes into it, as DySample does.
  constexpr int64_t kNoBatchAxis = 233;
  const int64_t input_batch_axis = parameters.get_integer(12, kNoBatchAxis);
  const int64_t output_batch_axis = parameters.get_integer(13, kNoBatchAxis);
  for (const int64_t axis : {input_batch_axis, output_batch_axis}) {
    if (axis != 0 && axis != kNoBatchAxis) {
      throw_unsupported("its batch axis is " + std::to_string(axis) + ", expected 0");
    }
  }
  Blob result{.rank = std::ssize(shape) - (output_batch_axis == 0 ? 1 : 0)};
  if (result.rank < 1 || result.rank > kMaxBlobRank) {
    throw_malformed("its shape has rank " + std::to_string(result.rank) + ", expected 1 to " +
                    std::to_string(kMaxBlobRank));
  }
  const bool keeps_batch = input_batch_axis == kNoBatchAxis && output_batch_axis == kNoBatchAxis;
  if (output_batch_axis == kNoBatchAxis) shape.emplace_back(keeps_batch ? "0" : "1");
  std::reverse(shape.begin(), shape.end());
  assert(shape.size() == result.get_axis_names().size());

  Names sizes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    // 0 copies the input's axis of the same name.
    const std::string same_axis_expression{'0', result.get_axis_names()[axis]};
    sizes.push_back(emit_expression(translation, shape[axis] == "0" ? same_axis_expression : shape[axis]));
  }
  result.tensor = translation.emit("Reshape", {translation.get_input().tensor, translation.emit_list(sizes)});
  return {result};
}

Blobs translate_flatten(Translation& translation, const Parameters&) {
  return {{translation.emit("Flatten", {translation.get_input().tensor}), 1}};
}

Blobs translate_squeeze(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const Integers flags = get_axis_values(parameters, kSizeIds, input);
  Integers axes = input.resolve_axes(parameters.get_integers(3));
  if (axes.empty()) {
    for (int64_t axis = 1; axis <= input.rank; ++axis) {
      if (flags[axis] != 0) axes.push_back(axis);
    }
  }
  if (std::ssize(axes) == input.rank) axes.pop_back();  // a blob has at least one axis
  if (axes.empty()) return {input};
  return {{translation.emit("Squeeze", {input.tensor, translation.add_integers(axes)}), input.rank - std::ssize(axes)}};
}

Blobs translate_expand_dims(Translation& translation, const Parameters& parameters) {
  const Integers axes = parameters.get_integers(3);
  Blob result{.rank = translation.get_input().rank + std::ssize(axes)};
  result.tensor = translation.emit(
      "Unsqueeze", {translation.get_input().tensor, translation.add_integers(result.resolve_axes(axes))});
  return {result};
}

Blobs translate_tile(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  Integers repeats = parameters.get_integers(2);
  if (repeats.empty()) {
    repeats.assign(input.rank + 1, 1);
    repeats[input.resolve_axis(parameters.get_integer(0, 0))] = parameters.get_integer(1, 1);
  } else {
    if (std::ssize(repeats) > input.rank) {
      throw_unsupported("its repeats has " + std::to_string(repeats.size()) +
                        " entries, expected at most the input rank " + std::to_string(input.rank));
    }
    repeats.insert(repeats.begin(), input.rank + 1 - repeats.size(), 1);
  }
  if (repeats[1] < 1) throw_malformed("its repeat count is " + std::to_string(repeats[1]) + ", expected at least 1");
  return {input.derive_blob(translation.emit("Tile", {input.tensor, translation.add_integers(repeats)}),
                            static_cast<double>(repeats[1]))};
}

Blobs translate_flip(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input();
  const Integers axes = input.resolve_axes(parameters.get_integers(0));
  const auto add_repeated_integer = [&](int64_t value) {
    return translation.add_integers(Integers(axes.size(), value));
  };
  return {input.derive_blob(
      translation.emit("Slice", {input.tensor, add_repeated_integer(-1), add_repeated_integer(-kEndOfAxis),
                                 translation.add_integers(axes), add_repeated_integer(-1)}))};
}

Blobs translate_shuffle_channel(Translation& translation, const Parameters& parameters) {
  const Blob& input = translation.get_input_of_rank(3);
  const int64_t group_count = parameters.get_integer(0, 1);
  const Integers matrix_shape = parameters.get_flag(1) ? Integers{-1, group_count} : Integers{group_count, -1};
  const std::string channel_indices = translation.emit(
      "Range", {translation.add_integers({0}), translation.emit_size(input, 1), translation.add_integers({1})});
  const std::string transposed_indices = translation.emit(
      "Transpose", {translation.emit("Reshape", {channel_indices, translation.add_integers(matrix_shape)})});
  const std::string indices = translation.emit("Reshape", {transposed_indices, translation.add_integers({-1})});
  return {input.derive_blob(translation.emit("Gather", {input.tensor, indices}, {{"axis", int64_t{1}}}))};
}

}  // namespace

void add_layout_layers(Translators& translators) {
  translators.insert({{"Concat", translate_concat},
                      {"CopyTo", translate_copy_to},
                      {"Crop", translate_crop},
                      {"ExpandDims", translate_expand_dims},
                      {"Flatten", translate_flatten},
                      {"Flip", translate_flip},
                      {"Permute", translate_permute},
                      {"Reshape", translate_reshape},
                      {"ShuffleChannel", translate_shuffle_channel},
                      {"Slice", translate_slice},
                      {"Squeeze", translate_squeeze},
                      {"Tile", translate_tile}});
}

}  // namespace octavo::ncnn
