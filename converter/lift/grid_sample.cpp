// GridSample, including DySample's form, in which groups of channels are merged into the batch dimension.
#include "converter/lift/broadcast.h"
#include "converter/lift/term.h"

namespace octavo::lift {
namespace {

using ir::GridSample;
using source::get_enum_attribute;

// Materializes [batch * groups, ...] as [batch, ...], with the groups as the outermost factor of the channels.
Id materialize_groups_as_channels(Builder& builder, TensorView tensor, Axes axes) {
  if (tensor.rank() != 4)
    source::throw_unsupported("an input has rank ", tensor.rank(), ", but only 2-D sampling (rank 4) is supported");
  if (tensor.is_integer()) throw_integer_input(tensor.type);
  if (is_spatial(tensor.dimensions[0]) || tensor.batch_dimension.value_or(0) != 0)
    source::throw_unsupported(kAcrossBatchMessage);
  Dimension& channel_factors = tensor.dimensions[axes.channel];
  channel_factors.insert(channel_factors.begin(), tensor.dimensions[0].begin(), tensor.dimensions[0].end());
  tensor.dimensions[0].clear();
  return materialize_view(builder, tensor, axes);
}

TensorView add_constant_grid(const Call& call) {
  using enum Factor::Axis;
  const Shape& shape = call.get_constant(1).shape;
  if (shape.size() != 4)
    source::throw_unsupported("grid has shape ", shape, ", but only 2-D sampling (rank 4) is supported");
  call.builder.specialize_size_if_stored("the grid is a constant");
  std::vector<Dimension> dimensions;
  for (const Factor::Axis axis : {kChannel, kY, kX, kChannel}) {
    dimensions.push_back(make_dimension(axis, static_cast<double>(shape[dimensions.size()])));
  }
  return add_constant_tensor(call.builder, call.allocator, call.get_constant(1), std::move(dimensions));
}

// Moves each position to the center of its nearest pixel. ONNX does that before it reflects a position, whereas the
// file's operator and PyTorch do it afterwards, which breaks ties the other way in a mirrored copy of the image.
Id snap_to_pixel_centers(const Call& call, Id positions, const Size& input_size, bool align_corners) {
  Builder& builder = call.builder;
  const double extent_reduction = align_corners ? 1 : 0;
  const format::SizeExpression zero = Symbol().to_expression();
  std::vector<ir::Ramp::Plane> planes;
  for (int32_t channel = 0; channel < builder.get_channel_count(positions); ++channel) {
    const Symbol& length = channel % 2 == 0 ? input_size.x : input_size.y;
    planes.push_back({(length - extent_reduction).clamp_min(1).to_expression(), {zero, zero}});
  }
  // Not add_ramp(), which would set reads_sizes() and thereby specialize a model with a stored size.
  const Size size = builder.get_size(positions);
  const Id extents_id = builder.add_node(ir::Ramp{{size.y.to_expression(), size.x.to_expression()}, planes}, {},
                                         std::ssize(planes), size);
  const Term extent{call, make_view(builder, extents_id, kChannelsLast)};
  const Term position{call, make_view(builder, positions, kChannelsLast)};
  const double origin = align_corners ? 0 : 0.5;
  const Term index = ((position + 1) * 0.5 * extent + -origin).apply_function(ir::Function::kRound);
  return std::get<TensorView>(((index + origin) / extent * 2 + -1).value).id;
}

Value lift_grid_sample(const Call& call) {
  Builder& builder = call.builder;
  const TensorView& tensor = call.get_tensor(0);
  const TensorView grid = call.is_input<ConstantValue>(1) ? add_constant_grid(call) : call.get_tensor(1);
  const Id values = materialize_groups_as_channels(builder, tensor, kChannelsFirst);
  Id positions = materialize_groups_as_channels(builder, grid, kChannelsLast);
  const int64_t group_count = get_channel_extent(tensor.dimensions[0]);
  if (get_channel_extent(grid.dimensions[0]) != group_count ||
      builder.get_channel_count(positions) != 2 * group_count) {
    source::throw_malformed("grid has the layout ", describe_layout(grid),
                            ", but must be [N, height, width, 2] with the N of the input, ", describe_layout(tensor));
  }
  GridSample op{.group_count = static_cast<int32_t>(group_count)};
  using enum GridSample::Filter;
  using enum GridSample::Border;
  op.filter = get_enum_attribute<GridSample::Filter>(
      call.node, "mode", {{"linear", kLinear}, {"bilinear", kLinear}, {"nearest", kNearest}});
  op.border = get_enum_attribute<GridSample::Border>(call.node, "padding_mode",
                                                     {{"zeros", kZeros}, {"border", kEdge}, {"reflection", kReflect}});
  op.align_corners = source::get_int_attribute(call.node, "align_corners", 0) != 0;
  const bool rounds_before_reflecting =
      get_enum_attribute<bool>(call.node, "rule", {{"onnx", true}, {"pytorch", false}});
  if (rounds_before_reflecting && op.filter == kNearest && op.border == kReflect) {
    positions = snap_to_pixel_centers(call, positions, builder.get_size(values), op.align_corners);
  }

  const int64_t channels_per_group = builder.get_channel_count(values) / group_count;
  const Id id =
      builder.add_node(op, {values, positions}, builder.get_channel_count(values), builder.get_size(positions));
  TensorView result = make_view(builder, id, kChannelsFirst);
  result.dimensions[1] = make_dimension(Factor::Axis::kChannel, static_cast<double>(channels_per_group));
  if (group_count > 1) result.dimensions[0] = {{Factor::Axis::kChannel, group_count, channels_per_group}};
  return result;
}

}  // namespace

void register_grid_sample_operator(OperatorTable& table) {
  table.insert({"GridSample", {lift_grid_sample, {.is_layer = true}}});
}

}  // namespace octavo::lift
