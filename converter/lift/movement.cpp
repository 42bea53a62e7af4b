// Operators that select, concatenate or repeat the elements of tensors.
#include <algorithm>
#include <cassert>

#include "converter/lift/broadcast.h"
#include "converter/lift/placement.h"
#include "converter/source/limits.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using source::resolve_axis;
using source::throw_malformed;
using source::throw_unsupported;

constexpr double kSliceToEnd = format::kMaxImageDimension;

TensorView take_channels(Builder& builder, const TensorView& tensor, size_t axis,
                         const std::vector<int64_t>& positions) {
  assert(axis < tensor.rank() && !is_spatial(tensor.dimensions[axis]));
  if (tensor.batch_dimension == axis) throw_unsupported(kAcrossBatchMessage);
  return gather_channels(builder, tensor, {tensor.id},
                         make_map_allocator().gather_along_axis(make_channel_map(tensor), axis, positions));
}

// A slice along the batch is supported only if it selects all items.
void check_full_batch_slice(Builder& builder, const Symbol& length, const Symbol& start, const Symbol& end,
                            int64_t step) {
  if (!start.equals_constant(0) || step != 1 || end.get_example_value() < length.get_example_value())
    throw_unsupported(kAcrossBatchMessage);
  if (!end.has_same_formula(length) && !(end.is_constant() && end.get_example_value() >= kSliceToEnd))
    builder.specialize_batch(kAcrossBatchMessage);
}

TensorView slice_axis(Builder& builder, TensorView tensor, size_t axis, const Symbol& start, const Symbol& end,
                      int64_t step) {
  if (tensor.batch_dimension == axis) {
    check_full_batch_slice(builder, get_extent(builder, tensor, axis), start, end, step);
    return tensor;
  }
  if (is_spatial(tensor.dimensions[axis]) && (tensor.rank() != 4 || step < 0))
    tensor = move_static_extent_to_channels(builder, tensor, axis);
  if (is_spatial(tensor.dimensions[axis])) return slice_pixels(builder, tensor, axis, start, end, step);
  if (!start.is_constant() || !end.is_constant()) {
    throw_unsupported("starts or ends for axis ", axis,
                      " depends on the image size or batch size, but must be constant along channels. Export the model "
                      "with a fixed size");
  }
  const int64_t length = get_extent(builder, tensor, axis).get_example_value();
  const std::vector<int64_t> positions =
      compute_slice_indices(start.get_example_value(), end.get_example_value(), step, length);
  return std::ssize(positions) == length && step > 0 ? tensor : take_channels(builder, tensor, axis, positions);
}

Value lift_slice(const Call& call) {
  TensorView tensor = call.get_tensor(0);
  const std::vector<Symbol> starts = call.get_symbolic(1).values;
  const std::vector<Symbol> ends = call.get_symbolic(2).values;
  const auto [axes, steps] = read_slice_axes_and_steps(call, starts.size(), ends.size());
  for (size_t i = 0; i < starts.size(); ++i) {
    tensor = slice_axis(call.builder, tensor, resolve_axis(axes[i], tensor.rank()), starts[i], ends[i], steps[i]);
  }
  return tensor;
}

Value lift_split(const Call& call) {
  const TensorView& tensor = call.get_tensor(0);
  const size_t axis = resolve_axis(source::get_int_attribute(call.node, "axis", 0), tensor.rank());
  const auto [begin, end] = get_split_range(call, get_extent(call.builder, tensor, axis));
  return slice_axis(call.builder, tensor, axis, begin, end, 1);
}

TensorView gather_row_or_column(const Call& call, const TensorView& tensor, size_t axis) {
  const SymbolicTensor index = call.get_symbolic(1);
  if (index.values.size() != 1 || index.shape.size() > 1) {
    throw_unsupported("indices has shape ", index.shape,
                      ", but must be a single index along the height or width (axis ", axis, "). Use a Slice instead");
  }
  const Symbol length = get_extent(call.builder, tensor, axis);
  const Symbol position = index.values[0] + (0 - index.values[0]).is_positive() * length;
  TensorView selection = slice_pixels(call.builder, tensor, axis, position, position + 1, 1);
  if (!index.shape.empty()) return selection;
  drop_unit_factor(call.builder, selection, axis);
  return erase_dimension(selection, axis);
}

// As in ONNX's Gather, the dimensions of `indices` replace `axis`.
TensorView gather_channel_indices(Builder& builder, const TensorView& tensor, size_t axis, const Constant& indices) {
  const TensorView selection = take_channels(builder, tensor, axis, source::to_integers(indices));
  if (indices.shape.size() < 2) return indices.shape.empty() ? erase_dimension(selection, axis) : selection;
  Shape shape = get_example_shape(builder, selection);
  shape.insert(shape.erase(shape.begin() + axis), indices.shape.begin(), indices.shape.end());
  source::count_elements(shape);
  const size_t batch_dimension = selection.batch_dimension.value_or(0);
  return reshape_view(builder, selection, shape,
                      batch_dimension > axis ? batch_dimension + indices.shape.size() - 1 : batch_dimension);
}

Value lift_gather(const Call& call) {
  if (call.is_input<TensorView>(1))
    throw_unsupported("indices is computed from the model's input, but must be a constant");
  const size_t axis = resolve_axis(source::get_int_attribute(call.node, "axis", 0), call.get_tensor(0).rank());
  if (call.get_tensor(0).batch_dimension == axis) throw_unsupported(kAcrossBatchMessage);
  TensorView tensor = call.get_tensor(0);
  if (is_spatial(tensor.dimensions[axis])) tensor = move_static_extent_to_channels(call.builder, tensor, axis);
  if (is_spatial(tensor.dimensions[axis])) return gather_row_or_column(call, tensor, axis);
  return gather_channel_indices(call.builder, tensor, axis, call.get_constant(1));
}

// PyTorch's dynamo exporter writes x[:, [2, 1, 0]] as a GatherND, with the channels transposed to dimension 0.
Value lift_gather_nd(const Call& call) {
  source::require_attribute_value(call.node, "batch_dims", 0);
  const TensorView& tensor = call.get_tensor(0);
  Constant indices = call.get_constant(1);
  const bool has_one_column = !indices.shape.empty() && indices.shape.back() == 1;
  if (!has_one_column || tensor.rank() == 0 || is_spatial(tensor.dimensions[0])) {
    throw_unsupported("data has the layout ", describe_layout(tensor), " and indices has shape ", indices.shape,
                      ", but only channels can be gathered: dimension 0 of data must be channels, and the last "
                      "dimension of indices must be 1");
  }
  indices.shape.pop_back();
  return gather_channel_indices(call.builder, tensor, 0, indices);
}

// The inputs of a Concat, including constants, as tensor views.
std::vector<TensorView> get_concat_inputs(const Call& call, size_t axis, const TensorView& first_part) {
  Builder& builder = call.builder;
  std::vector<TensorView> parts;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.is_input<ConstantValue>(i) && call.get_constant(i).values.empty()) continue;
    if (call.is_input<ConstantValue>(i) && is_spatial(first_part.dimensions[axis])) {
      throw_unsupported("input ", i,
                        " is a constant, which cannot be concatenated along the flattened height or width (axis ", axis,
                        ")");
    }
    const TensorView part =
        call.is_input<ConstantValue>(i)
            ? broadcast_constant_to_tensor(builder, call.allocator, call.get_constant(i), first_part)
            : as_tensor(builder, call.get_value(i));
    if (part.rank() != first_part.rank()) {
      throw_malformed("the inputs must have the same rank, but have ranks ", first_part.rank(), " and ", part.rank());
    }
    if (part.is_integer()) require_same_quantization(part, first_part);
    parts.push_back(move_static_extent_to_channels(builder, part, axis));
  }
  return parts;
}

// An input whose height or width is `axis`, or null. Flattened inputs, which have one spatial dimension, do not count.
const TensorView* find_spatial_concat_input(const Call& call, size_t axis) {
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (!call.is_input<TensorView>(i) || call.get_tensor(i).rank() != 4 || axis >= 4) continue;
    const std::vector<Dimension> dimensions =
        move_static_extent_to_channels(call.builder, call.get_tensor(i), axis).dimensions;
    if (is_spatial(dimensions[axis]) && std::ranges::count_if(dimensions, is_spatial) > 1) return &call.get_tensor(i);
  }
  return nullptr;
}

TensorView concat_spatially(const Call& call, size_t axis, const TensorView& reference) {
  Builder& builder = call.builder;
  const Axes axes = infer_axes(reference);
  TensorView layout = make_view(builder, materialize_view(builder, reference, axes), axes, reference);
  if (axis != axes.y && axis != axes.x) {
    throw_unsupported("axis ", axis, " of ", describe_layout(reference),
                      " mixes channels with the height or width. Concatenate before reshaping");
  }
  std::vector<Id> parts;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.is_input<ConstantValue>(i) && call.get_constant(i).values.empty()) continue;
    const TensorView part =
        call.is_input<ConstantValue>(i) ? constant_to_tensor(call, call.get_constant(i), layout) : call.get_tensor(i);
    if (part.is_integer()) require_same_quantization(part, layout);
    if (part.batch_dimension) layout.batch_dimension = part.batch_dimension;
    parts.push_back(materialize_view(builder, part, axes));
  }
  return make_view(builder, concatenate_pixels(builder, parts, axis == axes.y ? Factor::Axis::kY : Factor::Axis::kX),
                   axes, layout);
}

Value lift_concat(const Call& call) {
  assert(call.has_tensor_input());
  Builder& builder = call.builder;
  size_t index = 0;
  while (!call.is_input<TensorView>(index)) ++index;
  const size_t axis = resolve_axis(source::get_int_attribute(call.node, "axis", 1), call.get_tensor(index).rank());
  if (call.input_count() == 1) return call.get_value(0);
  if (const TensorView* reference = find_spatial_concat_input(call, axis))
    return concat_spatially(call, axis, *reference);
  std::vector<TensorView> parts =
      get_concat_inputs(call, axis, move_static_extent_to_channels(builder, call.get_tensor(index), axis));
  const auto is_spatial_along_axis = [&](const TensorView& part) { return is_spatial(part.dimensions[axis]); };
  const bool is_spatial_concat = std::any_of(parts.begin(), parts.end(), is_spatial_along_axis);
  std::vector<TensorView*> pointers(parts.size());
  std::transform(parts.begin(), parts.end(), pointers.begin(), [](TensorView& part) { return &part; });
  if (!is_spatial_concat) align_layouts(builder, pointers);

  std::vector<Constant> index_maps;
  std::vector<Id> inputs;
  int64_t channel_count = 0;
  TensorView& layout = parts[0];
  for (const TensorView& part : parts) {
    if (!layout.batch_dimension) layout.batch_dimension = part.batch_dimension;
    if (part.batch_dimension == axis || (part.batch_dimension && part.batch_dimension != layout.batch_dimension))
      throw_unsupported(kAcrossBatchMessage);
    for (size_t dimension = 0; dimension < part.rank(); ++dimension) {
      if (dimension != axis && !has_same_factors(part.dimensions[dimension], layout.dimensions[dimension])) {
        throw_unsupported("the input layouts ", describe_layout(layout), " and ", describe_layout(part),
                          " differ in dimension ", dimension, ", but may differ only along axis ", axis);
      }
    }
    index_maps.push_back(make_channel_map(part, channel_count));
    inputs.push_back(part.id);
    channel_count =
        check_range(channel_count + builder.get_channel_count(part.id), 1, format::kMaxChannels, "the channel count");
  }
  if (is_spatial_concat) return flatten_and_concatenate(builder, parts, axis);
  std::vector<const Constant*> data(index_maps.size());
  std::transform(index_maps.begin(), index_maps.end(), data.begin(),
                 [](const Constant& index_map) { return &index_map; });
  return gather_channels(builder, layout, inputs, make_map_allocator().concatenate(data, static_cast<int64_t>(axis)));
}

// Along a dimension of extent 1, Tile is an Expand. Along other dimensions only channels can be repeated.
Value lift_tile(const Call& call) {
  if (!call.is_input<TensorView>(0) && !call.is_input<SymbolicTensor>(1)) return fold_movement(call);
  Builder& builder = call.builder;
  TensorView tensor = move_phases_to_channels(builder, as_tensor(builder, call.get_value(0)));
  std::vector<Symbol> repeats = call.get_symbolic(1).values;
  if (repeats.size() != tensor.rank()) {
    throw_malformed("repeats has ", repeats.size(), " elements, but must have one per input dimension (", tensor.rank(),
                    ")");
  }
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (repeats[axis].equals_constant(1)) continue;
    if (tensor.batch_dimension == axis) throw_unsupported(kAcrossBatchMessage);
    drop_unit_factor(builder, tensor, axis);
    if (tensor.dimensions[axis].empty()) continue;
    if (is_spatial(tensor.dimensions[axis]) || !repeats[axis].is_constant()) {
      throw_unsupported("axis ", axis, " of ", describe_layout(tensor),
                        " cannot be repeated: only channels can be, by a constant count, and dimensions of extent 1. "
                        "Use a Concat instead");
    }
    source::ArrayAllocator allocator = make_map_allocator();
    const int64_t length = get_channel_extent(tensor.dimensions[axis]);
    const Constant positions =
        allocator.expand(allocator.make_iota({length}), {repeats[axis].get_example_value(), length});
    tensor = take_channels(builder, tensor, axis, source::to_integers(positions));
    repeats[axis] = 1;
  }
  return broadcast_to(builder, tensor, repeats);
}

// Broadcasts a constant to a shape. The result is a tensor if the shape is dynamic or if a scalar fills a large one.
Value fill_shape(const Call& call, const Value& value, size_t shape_input_index) {
  std::vector<Symbol> shape = call.get_symbolic(shape_input_index).values;
  if (call.is_input<SymbolicTensor>(shape_input_index))
    return broadcast_to(call.builder, as_tensor(call.builder, value), shape);
  const Constant& array = *std::get<ConstantValue>(value).array;
  const Shape output_shape = source::broadcast_shapes(array.shape, call.get_integers(shape_input_index));
  const bool is_large =
      array.values.size() == 1 && source::count_elements(output_shape) > source::kBaseElementBudget / 4;
  if (!is_large || call.is_deferred || output_shape.size() > 4)
    return make_constant_value(call.allocator.expand(array, output_shape));
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  TensorView tensor = broadcast_to(call.builder, as_tensor(call.builder, value), shape);
  while (tensor.rank() > output_shape.size()) tensor = erase_dimension(tensor, 0);
  return tensor;
}

Value lift_expand(const Call& call) {
  if (call.is_input<ConstantValue>(0) && !call.get_constant_value(0).scales)
    return fill_shape(call, call.get_value(0), 1);
  if (!call.is_input<TensorView>(0) && !call.is_input<SymbolicTensor>(1)) return fold_movement(call);
  return broadcast_to(call.builder, as_tensor(call.builder, call.get_value(0)), call.get_symbolic(1).values);
}

Value lift_constant_of_shape(const Call& call) {
  const Constant value = source::get_tensor_attribute(call.node, "value", {DataType::kFloat32, {}, {0}});
  if (value.values.size() != 1) throw_malformed("attribute value has ", value.values.size(), " elements; expected 1");
  return fill_shape(call, make_constant_value({value.type, {}, value.values}), 0);
}

// For each phase of the block and each channel of the high-resolution tensor, the channel of the low-resolution one.
std::vector<int32_t> compute_block_channel_order(const Call& call, int32_t phase_count, int32_t channel_count) {
  const bool is_crd = source::get_enum_attribute<bool>(call.node, "mode", {{"DCR", false}, {"CRD", true}});
  std::vector<int32_t> order;
  for (int32_t phase = 0; phase < phase_count; ++phase) {
    for (int32_t c = 0; c < channel_count; ++c)
      order.push_back(is_crd ? c * phase_count + phase : phase * channel_count + c);
  }
  return order;
}

Value lift_depth_to_space(const Call& call) {
  Builder& builder = call.builder;
  const Id id = materialize_view(builder, call.get_batched_tensor(0), kChannelsFirst);
  const int32_t block_size =
      check_range(source::get_int_attribute(call.node, "blocksize", 0), 1, format::kMaxBlockSize, "the block size");
  const int32_t phase_count = block_size * block_size;
  if (builder.get_channel_count(id) % phase_count != 0) {
    throw_malformed("the input channel count (", builder.get_channel_count(id),
                    ") must be a multiple of blocksize squared (", phase_count, ")");
  }
  const ir::Rearrange op{{block_size, block_size},
                         compute_block_channel_order(call, phase_count, builder.get_channel_count(id) / phase_count)};
  return make_view(builder, builder.add_rearrange(op, {id}), kChannelsFirst, call.get_batched_tensor(0));
}

Value lift_space_to_depth(const Call& call) {
  Builder& builder = call.builder;
  const int32_t block_size = check_range(source::get_int_attribute(call.node, "blocksize", 0), 1, 32, "the block size");
  const Id input = materialize_view(builder, call.get_batched_tensor(0), kChannelsFirst);
  const Id phase_major_id = add_space_to_depth(builder, input, {block_size, block_size});
  const std::vector<int32_t> targets =
      compute_block_channel_order(call, block_size * block_size, builder.get_channel_count(input));
  ir::Rearrange op{.source_channels = targets};
  for (size_t source = 0; source < targets.size(); ++source)
    op.source_channels[targets[source]] = static_cast<int32_t>(source);
  return make_view(builder, builder.add_rearrange(op, {phase_major_id}), kChannelsFirst, call.get_batched_tensor(0));
}

Value lift_dropout(const Call& call) {
  if (call.get_scalar(2, 0) != 0)
    throw_unsupported("the node is in training mode. Export the model after calling eval()");
  call.ignore_input(1);  // the ratio
  return call.get_value(0);
}

}  // namespace

void register_movement_operators(OperatorTable& table) {
  const OperatorProperties shuffle_properties{.is_layer = true, .is_channels_first = true, .changes_channels = true};
  // clang-format off
  table.insert({
      {"Concat", {fold_or_lift<lift_concat>, {.is_layer = true, .changes_channels = true}}},
      {"ConstantOfShape", lift_constant_of_shape},
      {"DepthToSpace", {lift_depth_to_space, shuffle_properties}},
      {"Dropout", {lift_dropout, {.ignorable_attributes = {"ratio", "seed"}}}},
      {"Expand", {lift_expand, {.changes_channels = true}}},
      {"Gather", {fold_or_lift<lift_gather>, {.changes_dimensions = true}}},
      {"GatherND", {lift_gather_nd, {.changes_dimensions = true}}},
      {"Identity", [](const Call& call) { return call.get_value(0); }},
      {"Slice", {fold_or_lift<lift_slice>,
                 {.is_layer = true, .changes_channels = true, .legacy_attributes = {"starts", "ends", "axes"}}}},
      {"SpaceToDepth", {lift_space_to_depth, shuffle_properties}},
      {"Split", {fold_or_lift<lift_split>,
                 {.is_layer = true, .changes_channels = true, .has_multiple_outputs = true,
                  .legacy_attributes = {"split"}}}},
      {"Tile", {lift_tile, {.changes_channels = true}}},
  });
  // clang-format on
}

}  // namespace octavo::lift
