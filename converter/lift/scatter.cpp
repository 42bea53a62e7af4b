// ScatterND and ScatterElements, for the slice assignments x[:, a:b, c:d] = y that exporters write with them. Channels
// are replaced by a Rearrange of x and y, and spatial slices as placement.h describes.
#include <algorithm>
#include <cassert>

#include "converter/lift/broadcast.h"
#include "converter/lift/placement.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using source::throw_malformed;
using source::throw_unsupported;

[[noreturn]] void throw_unsupported_assignment() {
  throw_unsupported(
      "a scatter can assign only to channels and to slices of rows or columns, as in x[:, 2:5, 1:-1] = y. Write other "
      "assignments with Where");
}

// Each row of ScatterND's indices addresses the leading dimensions of x, with one column per dimension. A column for
// the batch or a spatial axis must have the form start + i * step. The other columns select the channels to replace.
struct IndexColumn {
  bool is_channel = true;
  std::optional<size_t> counter_dimension;  // the dimension of the updates that i indexes; if unset, i is 0
  Symbol start;
  double step = 1;
};
using IndexColumns = std::vector<IndexColumn>;

IndexColumns find_columns(Builder& builder, const TensorView& data, const TensorView& updates, size_t column_count) {
  assert(column_count <= data.rank() && updates.rank() + column_count >= data.rank());
  const size_t leading_rank = updates.rank() - (data.rank() - column_count);
  const auto is_channel = [](const TensorView& tensor, size_t dimension) {
    return tensor.batch_dimension != dimension && !is_spatial(tensor.dimensions[dimension]);
  };
  const auto dimensions_match = [&](size_t data_dimension, size_t updates_dimension) {
    return (data.batch_dimension == data_dimension) == (updates.batch_dimension == updates_dimension) &&
           has_same_factors(data.dimensions[data_dimension], updates.dimensions[updates_dimension]);
  };
  for (size_t dimension = column_count; dimension < data.rank(); ++dimension) {
    const size_t updates_dimension = dimension - column_count + leading_rank;
    if (!dimensions_match(dimension, updates_dimension)) throw_unsupported_assignment();
    if (get_extent(builder, data, dimension).get_example_value() !=
        get_extent(builder, updates, updates_dimension).get_example_value())
      throw_unsupported_assignment();
  }
  IndexColumns columns(column_count);
  for (size_t dimension = 0; dimension < leading_rank; ++dimension) {
    if (is_channel(updates, dimension)) continue;
    size_t column = 0;
    while (column < column_count && !dimensions_match(column, dimension)) ++column;
    if (column == column_count) throw_unsupported_assignment();
    columns[column].counter_dimension = dimension;
  }
  for (size_t column = 0; column < column_count; ++column) {
    columns[column].is_channel = is_channel(data, column);
    const size_t factor_count = data.dimensions[column].size();
    if (data.batch_dimension == column ? factor_count != 0 || !columns[column].counter_dimension
                                       : !columns[column].is_channel && factor_count != 1) {
      throw_unsupported_assignment();
    }
  }
  return columns;
}

// This and read_computed_indices() set each column's start and step, and check that they describe all indices. They
// return the indices of the first item and pixel.
Constant read_stored_indices(source::ArrayAllocator& allocator, const Constant& indices, IndexColumns& columns) {
  if (indices.values.empty()) throw_unsupported_assignment();
  const Shape strides = source::compute_row_major_strides(indices.shape);
  Constant first_indices = indices;
  for (size_t i = 0; i < columns.size(); ++i) {
    columns[i].start = indices.values[i];
    const std::optional<size_t> counter_dimension = columns[i].counter_dimension;
    if (!counter_dimension || indices.shape[*counter_dimension] == 1) continue;
    columns[i].step = indices.values[i + strides[*counter_dimension]] - indices.values[i];
    first_indices = allocator.gather_along_axis(first_indices, *counter_dimension, {0});
  }
  const Constant repeated_indices = allocator.expand(first_indices, indices.shape);
  for (int64_t i = 0; i < std::ssize(indices.values); ++i) {
    const IndexColumn& column = columns[i % columns.size()];
    const int64_t counter_value =
        column.counter_dimension ? i / strides[*column.counter_dimension] % indices.shape[*column.counter_dimension]
                                 : 0;
    const double expected = column.is_channel
                                ? repeated_indices.values[i]
                                : column.start.example_values()[0] + static_cast<double>(counter_value) * column.step;
    if (indices.values[i] != expected) throw_unsupported_assignment();
  }
  return first_indices;
}

Constant read_computed_indices(const Builder& builder, const TensorView& indices, IndexColumns& columns) {
  const auto* ramp = builder.network[indices.id].as<ir::Ramp>();
  if (ramp == nullptr) throw_unsupported_assignment();
  Constant first_indices = make_channel_map(indices);
  for (size_t i = 0; i < first_indices.values.size(); ++i) {
    const ir::Ramp::Plane& plane = ramp->planes[static_cast<size_t>(first_indices.values[i])];
    IndexColumn& column = columns[i % columns.size()];
    Symbol start = builder.to_symbol(plane.offset);
    const bool is_batch_index = column.counter_dimension && indices.batch_dimension == column.counter_dimension;
    if (start.equals_constant(kBatchIndexSentinel) != is_batch_index || (column.is_channel && !start.is_constant()))
      throw_unsupported_assignment();
    if (is_batch_index) start = 0;
    double step = 1;
    for (const Factor::Axis axis : {Factor::Axis::kY, Factor::Axis::kX}) {
      const Symbol slope = builder.to_symbol(axis == Factor::Axis::kY ? plane.slope.y : plane.slope.x);
      if (column.counter_dimension && has_axis(indices.dimensions[*column.counter_dimension], axis)) {
        if (!slope.is_constant()) throw_unsupported_assignment();
        step = slope.example_values()[0];
      } else if (has_axis(indices, axis) && !slope.equals_constant(0)) {
        throw_unsupported_assignment();
      }
    }
    if (i >= columns.size() && !column.is_channel && (!start.has_same_formula(column.start) || step != column.step))
      throw_unsupported_assignment();
    column.start = start;
    column.step = step;
    first_indices.values[i] = start.example_values()[0];
  }
  return first_indices;
}

// The placement of update_count updates along a spatial dimension. A negative index counts from the end.
AxisPlacement resolve_placement(Builder& builder, const TensorView& data, size_t dimension, const IndexColumn& column,
                                const Symbol& update_count) {
  const int32_t step =
      check_range(source::to_integer(column.step), 1, format::kMaxBlockSize, "the step of the indices");
  const Symbol is_negative = (0 - column.start).is_positive();
  builder.require_equal(is_negative * (column.start + (update_count - 1) * step + 1).is_positive(), 0,
                        "the indices change sign");
  builder.specialize_size_if_stored("the indices select only some rows or columns; export it with dynamic axes");
  return {data.dimensions[dimension][0].axis, column.start + is_negative * get_extent(builder, data, dimension), step};
}

TensorView get_scatter_operand(const Call& call, size_t index, size_t reference_index) {
  Builder& builder = call.builder;
  if (!call.is_input<ConstantValue>(index)) return move_phases_to_channels(builder, call.get_tensor(index));
  return constant_to_tensor(call, call.get_constant(index),
                            move_phases_to_channels(builder, call.get_tensor(reference_index)));
}

struct Assignment {
  TensorView data;
  TensorView updates;
};

Assignment read_assignment(const Call& call) {
  source::get_enum_attribute<bool>(call.node, "reduction", {{"none", true}});
  Assignment result{get_scatter_operand(call, 0, 2), get_scatter_operand(call, 2, 0)};
  require_same_quantization(result.data, result.updates);
  return result;
}

int64_t resolve_index(double index, int64_t length) {
  return (check_range(source::to_integer(index), -length, length - 1, "an index") + length) % length;
}

// index_map selects the output channels from the concatenated data and updates, at the pixels that `placements` cover.
TensorView apply_assignment(Builder& builder, const TensorView& data, const TensorView& updates,
                            const Constant& index_map, const std::vector<AxisPlacement>& placements) {
  TensorView result =
      gather_channels(builder, data, {data.id, pad_updates(builder, updates.id, data.id, placements)}, index_map);
  if (!placements.empty()) {
    result.id =
        select_updated_pixels(builder, result.id, canonicalize_channel_order(builder, data).id, updates.id, placements);
  }
  return result;
}

// The indices have the shape of the updates, and give each update's index along one axis.
Value lift_scatter_elements(const Call& call) {
  Builder& builder = call.builder;
  auto [data, updates] = read_assignment(call);
  const size_t axis = source::resolve_axis(source::get_int_attribute(call.node, "axis", 0), data.rank());
  if (updates.rank() != data.rank() || updates.batch_dimension != data.batch_dimension || data.batch_dimension == axis)
    throw_unsupported_assignment();
  drop_unit_factor(builder, updates, axis);
  Shape shape = get_example_shape(builder, data);
  const Shape updates_shape = get_example_shape(builder, updates);
  shape[axis] = updates_shape[axis];
  TensorView indices = call.is_input<ConstantValue>(1)
                           ? broadcast_constant_to_tensor(builder, call.allocator, call.get_constant(1), updates)
                           : call.get_tensor(1);
  if (shape != updates_shape || get_example_shape(builder, indices) != shape) throw_unsupported_assignment();
  drop_unit_factor(builder, indices, axis);
  for (size_t dimension = 0; dimension < data.rank(); ++dimension) {
    const Dimension& data_factors = data.dimensions[dimension];
    const Dimension& updates_factors = updates.dimensions[dimension];
    if (dimension == axis ? is_spatial(updates_factors) : !has_same_factors(data_factors, updates_factors))
      throw_unsupported_assignment();
  }
  const std::optional<Constant> positions = as_constant(builder, indices, updates);
  if (!positions) throw_unsupported_assignment();

  Constant index_map = make_channel_map(data);
  const Constant replacements = make_channel_map(updates, builder.get_channel_count(data.id));
  if (positions->shape != replacements.shape) throw_unsupported_assignment();
  if (is_spatial(data.dimensions[axis])) {
    if (data.dimensions[axis].size() != 1 || shape[axis] != 1 || !source::is_uniform(positions->values))
      throw_unsupported_assignment();
    const IndexColumn column{.start = positions->values[0]};
    return apply_assignment(builder, data, updates, replacements, {resolve_placement(builder, data, axis, column, 1)});
  }
  const int64_t inner_size = source::compute_row_major_strides(index_map.shape)[axis];
  for (int64_t i = 0; i < std::ssize(replacements.values); ++i) {
    const int64_t outer_index = i / inner_size / shape[axis];
    const int64_t position = resolve_index(positions->values[i], index_map.shape[axis]);
    index_map.values[(outer_index * index_map.shape[axis] + position) * inner_size + i % inner_size] =
        replacements.values[i];
  }
  return apply_assignment(builder, data, updates, index_map, {});
}

// Returns one placement per spatial dimension that the updates do not cover entirely.
std::vector<AxisPlacement> find_placements(const Call& call, const TensorView& data, const TensorView& updates,
                                           const IndexColumns& columns) {
  Builder& builder = call.builder;
  std::vector<AxisPlacement> placements;
  for (size_t dimension = 0; dimension < columns.size(); ++dimension) {
    const IndexColumn& column = columns[dimension];
    if (column.is_channel) continue;
    const Symbol update_count = column.counter_dimension ? get_extent(builder, updates, *column.counter_dimension) : 1;
    const Symbol length = get_extent(builder, data, dimension);
    // With a stored size, a constant equal to the extent at that size is taken to mean the extent.
    const bool has_same_length =
        update_count.has_same_formula(length) ||
        (call.is_input<ConstantValue>(1) && update_count.get_example_value() == length.get_example_value());
    if (column.start.equals_constant(0) && column.step == 1 && has_same_length) continue;
    if (data.batch_dimension == dimension) throw_unsupported_assignment();
    placements.push_back(resolve_placement(builder, data, dimension, column, update_count));
  }
  return placements;
}

// ScatterND on constants. A row of `indices` has one column for each element of is_used; unused columns count as 0.
void scatter_segments(const Constant& indices, const std::vector<bool>& is_used, const std::vector<double>& updates,
                      Constant& data) {
  const Shape strides = source::compute_row_major_strides(data.shape);
  const size_t column_count = is_used.size();
  const int64_t segment_size = strides[column_count - 1];
  for (size_t row = 0; row < indices.values.size() / column_count; ++row) {
    int64_t offset = 0;
    for (size_t column = 0; column < column_count; ++column) {
      if (is_used[column])
        offset += resolve_index(indices.values[row * column_count + column], data.shape[column]) * strides[column];
    }
    std::copy_n(updates.begin() + row * segment_size, segment_size, data.values.begin() + offset);
  }
}

Value fold_scatter_nd(const Call& call) {
  source::get_enum_attribute<bool>(call.node, "reduction", {{"none", true}});
  Constant data = call.allocator.expand(call.get_constant(0), call.get_constant(0).shape);
  const Constant& indices = call.get_constant(1);
  const std::vector<double>& updates = call.get_constant(2).values;
  const int64_t column_count = check_range(indices.shape.empty() ? 0 : indices.shape.back(), 1, std::ssize(data.shape),
                                           "the last dimension of indices");
  const Shape strides = source::compute_row_major_strides(data.shape);
  const int64_t segment_size = strides[column_count - 1];
  const int64_t row_count = std::ssize(indices.values) / column_count;
  if (source::count_elements({row_count, segment_size}) != std::ssize(updates)) {
    throw_malformed("indices ", indices.shape, " and updates ", call.get_constant(2).shape, " do not fit data ",
                    data.shape);
  }
  scatter_segments(indices, std::vector(column_count, true), updates, data);
  return make_constant_value(std::move(data));
}

Value lift_scatter_nd(const Call& call) {
  if (!call.has_tensor_input()) return fold_scatter_nd(call);
  Builder& builder = call.builder;
  const auto [data, updates] = read_assignment(call);
  const Shape shape =
      call.is_input<TensorView>(1) ? get_example_shape(builder, call.get_tensor(1)) : call.get_constant(1).shape;
  const Shape updates_shape = get_example_shape(builder, updates);
  const size_t column_count = shape.empty() ? 0 : shape.back();
  const bool has_matching_rank = column_count >= 1 && column_count <= data.rank() &&
                                 updates.rank() + column_count + 1 == shape.size() + data.rank();
  if (!has_matching_rank || !std::equal(shape.begin(), shape.end() - 1, updates_shape.begin())) {
    throw_malformed("indices ", shape, " and updates ", updates_shape, " do not fit data of rank ", data.rank(),
                    ": the shape of updates must be indices.shape[:-1] + data.shape[indices.shape[-1]:]");
  }
  IndexColumns columns = find_columns(builder, data, updates, column_count);
  const Constant indices = call.is_input<TensorView>(1)
                               ? read_computed_indices(builder, call.get_tensor(1), columns)
                               : read_stored_indices(call.allocator, call.get_constant(1), columns);

  Constant index_map = make_channel_map(data);
  const Constant replacements = make_channel_map(updates, builder.get_channel_count(data.id));
  const Shape strides = source::compute_row_major_strides(index_map.shape);
  const int64_t segment_size = strides[column_count - 1];
  const int64_t row_count = std::ssize(indices.values) / static_cast<int64_t>(column_count);
  if (row_count * segment_size != std::ssize(replacements.values)) throw_unsupported_assignment();
  std::vector<bool> is_channel(column_count);
  for (size_t column = 0; column < column_count; ++column) is_channel[column] = columns[column].is_channel;
  scatter_segments(indices, is_channel, replacements.values, index_map);
  return apply_assignment(builder, data, updates, index_map, find_placements(call, data, updates, columns));
}

}  // namespace

void register_scatter_operators(OperatorTable& table) {
  table.insert({{"ScatterElements", {lift_scatter_elements, {.is_layer = true}}},
                {"ScatterND", {lift_scatter_nd, {.is_layer = true}}}});
}

}  // namespace octavo::lift
