#include "converter/lift/reductions.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "converter/lift/broadcast.h"
#include "converter/lift/term.h"

namespace octavo::lift {
namespace {

using Axis = Factor::Axis;
using format::ReduceChannels;
using format::Reduction;
using ir::Function;
using source::throw_unsupported;

bool selects_axis(const TensorView& tensor, const AxisMask& mask, Axis axis) {
  assert(mask.size() == tensor.rank());
  for (size_t i = 0; i < tensor.rank(); ++i) {
    if (mask[i] && has_axis(tensor.dimensions[i], axis)) return true;
  }
  return false;
}

TensorView multiply_tensor(const Call& call, const TensorView& tensor, const Value& factor) {
  return std::get<TensorView>(compute_elementwise(call, Function::kMultiply, {tensor.as_float(), factor}));
}

// A model with a stored size often divides a spatial sum by a constant pixel count, so its size is specialized.
Value count_pooled_pixels(Builder& builder, const Size& size, PerAxis<bool> pooled_axes) {
  const Symbol element_count = (pooled_axes.y ? size.y : 1) * (pooled_axes.x ? size.x : 1);
  if (!element_count.is_constant())
    builder.specialize_size_if_stored("it sums over pixels, and the model may assume a constant pixel count");
  if (element_count.is_constant() || builder.has_stored_size)
    return make_scalar(static_cast<double>(element_count.get_example_value()));
  return SymbolicTensor{DataType::kFloat32, {}, {element_count}};
}

// False for arithmetic on the result of a convolution or on values with a fractional scale.
bool may_be_integer_valued(const ir::Network& network, Id id) {
  constexpr int kMaxDepth = 8;
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const ir::Node& node = network[id];
    if (node.quantization) return node.quantization->scale == 1;
    const bool is_arithmetic = node.is(Function::kAdd) || node.is(Function::kSubtract) || node.is(Function::kMultiply);
    if (!is_arithmetic && node.as<format::CellPool>() == nullptr) break;
    id = node.inputs[0];
  }
  return !network[id].is_approximate;
}

// The file format has only a spatial mean, and mean * count can miss an integer sum by an ulp. So the nearest integer
// is used wherever it gives the same mean.
TensorView sum_pixels(const Call& call, const TensorView& tensor, PerAxis<bool> pooled_axes) {
  Builder& builder = call.builder;
  const Term element_count{call, count_pooled_pixels(builder, builder.get_size(tensor.id), pooled_axes)};
  const Term mean{call, pool_spatial_axes(builder, tensor.as_float(), pooled_axes, Reduction::kAverage)};
  const Term sum = mean * element_count;
  if (!may_be_integer_valued(builder.network, tensor.id)) return std::get<TensorView>(sum.value);
  const Term rounded_sum = sum.apply_function(Function::kRound);
  return std::get<TensorView>(
      (rounded_sum / element_count).apply_function(Function::kEqual, mean).select(rounded_sum, sum).value);
}

TensorView reduce_pixels(const Call& call, const TensorView& tensor, PerAxis<bool> pooled_axes, Statistic statistic) {
  Builder& builder = call.builder;
  switch (statistic) {
    case Statistic::kSum:
      return sum_pixels(call, tensor, pooled_axes);
    case Statistic::kMean:
      return pool_spatial_axes(builder, tensor, pooled_axes, Reduction::kAverage);
    case Statistic::kMin:
      return multiply_tensor(
          call,
          pool_spatial_axes(builder, multiply_tensor(call, tensor, make_scalar(-1)), pooled_axes, Reduction::kMax),
          make_scalar(-1));
    case Statistic::kMax:
      break;
  }
  return pool_spatial_axes(builder, tensor, pooled_axes, Reduction::kMax);
}

TensorView reduce_channels(const Call& call, const TensorView& tensor, const AxisMask& mask, Statistic statistic) {
  double element_count = 1;
  for (size_t i = 0; i < tensor.rank(); ++i)
    element_count *= mask[i] ? static_cast<double>(get_channel_extent(tensor.dimensions[i])) : 1;
  if (element_count == 1) return tensor;
  ReduceChannels::Kind kind = ReduceChannels::Kind::kSum;
  if (statistic == Statistic::kMax) kind = ReduceChannels::Kind::kMax;
  if (statistic == Statistic::kMin) kind = ReduceChannels::Kind::kMin;
  const TensorView result = apply_to_channel_groups(call.builder, tensor, mask, [&](int32_t group_size) {
    return ReduceChannels{kind, group_size};
  });
  return statistic == Statistic::kMean
             ? std::get<TensorView>(compute_elementwise(call, Function::kDivide, {result, make_scalar(element_count)}))
             : result;
}

TensorView erase_masked_dimensions(TensorView tensor, const AxisMask& mask) {
  for (size_t i = mask.size(); i-- > 0;) {
    if (mask[i]) tensor = erase_dimension(std::move(tensor), i);
  }
  return tensor;
}

// Applies the node's Reduce operator to `values` instead of input 0.
Value reduce_values(const Call& call, const Value& values, Statistic statistic) {
  const Shape axes = call.get_integers(1);
  const bool keep_dims = source::get_int_attribute(call.node, "keepdims", 1) != 0;
  if (source::get_int_attribute(call.node, "noop_with_empty_axes", 0) != 0 && axes.empty()) return values;
  const auto make_mask = [&](size_t rank) {
    return axes.empty() ? make_trailing_axis_mask(rank, 0) : make_axis_mask(rank, axes);
  };
  if (const auto* constant = std::get_if<ConstantValue>(&values)) {
    const AxisMask mask = make_mask(constant->array->shape.size());
    Constant result = reduce_constant(call, *constant->array, mask, statistic);
    for (size_t i = mask.size(); i-- > 0;) {
      if (mask[i] && !keep_dims) result.shape.erase(result.shape.begin() + i);
    }
    return make_constant_value(std::move(result));
  }
  const TensorView tensor = as_tensor(call.builder, values);
  const AxisMask mask = make_mask(tensor.rank());
  const TensorView result = reduce_tensor(call, tensor, mask, statistic);
  return keep_dims ? result : erase_masked_dimensions(result, mask);
}

template <Statistic kStatistic>
Value lift_reduce(const Call& call) {
  return reduce_values(call, call.get_value(0), kStatistic);
}

Value lift_reduce_l1(const Call& call) {
  return reduce_values(call, compute_elementwise(call, Function::kAbs, {call.get_value(0)}), Statistic::kSum);
}

Value lift_reduce_sum_square(const Call& call) {
  return reduce_values(call, compute_elementwise(call, Function::kMultiply, {call.get_value(0), call.get_value(0)}),
                       Statistic::kSum);
}

Value lift_reduce_l2(const Call& call) {
  return compute_elementwise(call, Function::kSqrt, {lift_reduce_sum_square(call)});
}

// select_last_index is implemented by reversing the channels.
TensorView find_extremum_channel(const Call& call, TensorView tensor, size_t axis, ReduceChannels::Kind kind,
                                 bool select_last_index) {
  const int64_t element_count = get_channel_extent(tensor.dimensions[axis]);
  if (select_last_index) {
    Shape reversed_indices(element_count);
    std::iota(reversed_indices.rbegin(), reversed_indices.rend(), 0);
    tensor = gather_channels(call.builder, tensor, {tensor.id},
                             make_map_allocator().gather_along_axis(make_channel_map(tensor), axis, reversed_indices));
  }
  const AxisMask mask = make_axis_mask(tensor.rank(), {static_cast<int64_t>(axis)});
  tensor = apply_to_channel_groups(call.builder, tensor, mask, [&](int32_t group_size) {
    return ReduceChannels{kind, group_size};
  });
  return select_last_index
             ? std::get<TensorView>((Term{call, tensor} * -1 + static_cast<double>(element_count - 1)).value)
             : tensor;
}

// A ramp that contains each element's index along `axis`.
TensorView add_index_ramp(Builder& builder, TensorView tensor, size_t axis) {
  const Size size = builder.get_size(tensor.id);
  std::vector<Symbol> offsets(builder.get_channel_count(tensor.id));
  PerAxis<Symbol> strides;
  Symbol stride = 1;
  for (auto factor = tensor.dimensions[axis].rbegin(); factor != tensor.dimensions[axis].rend(); ++factor) {
    if (factor->is_channel()) {
      for (int64_t c = 0; c < std::ssize(offsets); ++c) {
        offsets[c] = offsets[c] + stride * static_cast<double>(c / factor->stride % factor->size);
      }
      stride = stride * static_cast<double>(factor->size);
    } else {
      (factor->axis == Axis::kY ? strides.y : strides.x) = stride;
      stride = stride * (factor->axis == Axis::kY ? size.y : size.x);
    }
  }
  std::vector<ir::Ramp::Plane> planes;
  planes.reserve(offsets.size());
  for (const Symbol& offset : offsets)
    planes.push_back({offset.to_expression(), {strides.y.to_expression(), strides.x.to_expression()}});
  tensor.id = builder.add_ramp(std::move(planes), size);
  return tensor;
}

// Finds the maximum, and then the first or last index at which it occurs.
TensorView find_max_pixel(const Call& call, const TensorView& tensor, size_t axis, bool select_last_index) {
  constexpr double kMaxPositions = 1 << 24;  // the indices that float32 represents exactly
  Builder& builder = call.builder;
  builder.add_size_condition(
      (get_extent(builder, tensor, axis) - kMaxPositions).clamp_min(0),
      source::describe_node(call.node) + " searches more than 16777216 positions. Use a smaller image");
  const AxisMask mask = make_axis_mask(tensor.rank(), {static_cast<int64_t>(axis)});
  const Value is_max =
      compute_elementwise(call, Function::kEqual, {tensor, reduce_tensor(call, tensor, mask, Statistic::kMax)});
  const Value candidates = compute_elementwise(
      call, Function::kSelect,
      {is_max, add_index_ramp(builder, tensor, axis), make_scalar(select_last_index ? 0 : kMaxPositions)});
  return reduce_tensor(call, std::get<TensorView>(candidates), mask,
                       select_last_index ? Statistic::kMax : Statistic::kMin);
}

template <ReduceChannels::Kind kKind>
Value lift_arg_reduction(const Call& call) {
  TensorView tensor = move_phases_to_channels(call.builder, call.get_tensor(0).as_float());
  const size_t axis = source::resolve_axis(source::get_int_attribute(call.node, "axis", 0), tensor.rank());
  const AxisMask mask = make_axis_mask(tensor.rank(), {static_cast<int64_t>(axis)});
  const bool select_last_index = source::get_int_attribute(call.node, "select_last_index", 0) != 0;
  if (selects_only_channels(call.builder, tensor, mask)) {
    tensor = find_extremum_channel(call, tensor, axis, kKind, select_last_index);
  } else {
    if (kKind == ReduceChannels::Kind::kArgMin) tensor = multiply_tensor(call, tensor, make_scalar(-1));
    tensor = find_max_pixel(call, tensor, axis, select_last_index);
  }
  tensor.type = DataType::kInt64;
  return source::get_int_attribute(call.node, "keepdims", 1) != 0 ? tensor : erase_masked_dimensions(tensor, mask);
}

// Before opset 13, Softmax and LogSoftmax flatten all dimensions from `axis` on (kFlat).
template <bool kFlat, bool kLogarithm>
Value lift_softmax(const Call& call) {
  const TensorView& tensor = call.get_tensor(0);
  if (tensor.is_integer()) throw_integer_input(tensor.type);
  const int64_t axis = source::get_int_attribute(call.node, "axis", kFlat ? 1 : -1);
  const AxisMask mask = kFlat ? make_trailing_axis_mask(tensor.rank(), source::resolve_axis(axis, tensor.rank()))
                              : make_axis_mask(tensor.rank(), {axis});
  const TensorView canonical = prepare_reduction(call.builder, tensor, mask);
  if (!kLogarithm && selects_only_channels(call.builder, canonical, mask)) {
    return apply_to_channel_groups(call.builder, canonical, mask,
                                   [](int32_t group_size) { return ir::Softmax{group_size}; });
  }
  const Term shifted_input = Term{call, canonical} - Term{call, reduce_tensor(call, canonical, mask, Statistic::kMax)};
  const Term exponentials = shifted_input.apply_function(Function::kExp);
  const Term denominator{call, reduce_tensor(call, std::get<TensorView>(exponentials.value), mask, Statistic::kSum)};
  return kLogarithm ? (shifted_input - denominator.apply_function(Function::kLog)).value
                    : (exponentials / denominator).value;
}

}  // namespace

AxisMask make_axis_mask(size_t rank, const Shape& axes) {
  AxisMask mask(rank);
  for (const int64_t axis : axes) mask[source::resolve_axis(axis, rank)] = true;
  return mask;
}

AxisMask make_trailing_axis_mask(size_t rank, size_t first_axis) {
  AxisMask mask(rank);
  for (size_t i = first_axis; i < rank; ++i) mask[i] = true;
  return mask;
}

bool selects_only_channels(Builder& builder, const TensorView& tensor, const AxisMask& mask) {
  if (tensor.batch_dimension && mask[*tensor.batch_dimension]) {
    builder.hints.needs_single_item = true;
    throw_unsupported(kAcrossBatchMessage);
  }
  return !selects_axis(tensor, mask, Axis::kY) && !selects_axis(tensor, mask, Axis::kX);
}

TensorView prepare_reduction(Builder& builder, const TensorView& tensor, const AxisMask& mask) {
  return selects_only_channels(builder, tensor, mask) ? tensor : move_phases_to_channels(builder, tensor);
}

TensorView apply_to_channel_groups(Builder& builder, const TensorView& tensor, const AxisMask& mask,
                                   const std::function<ir::Operator(int32_t)>& make_operator) {
  // With the masked dimensions transposed to the end and the channels in that order, each group is contiguous.
  assert(mask.size() == tensor.rank());
  std::vector<size_t> order(tensor.rank());
  std::iota(order.begin(), order.end(), 0);
  const size_t unmasked_count =
      std::stable_partition(order.begin(), order.end(), [&](size_t i) { return !mask[i]; }) - order.begin();
  TensorView result = transpose_view(tensor, order);
  result = gather_channels(builder, result, {result.id}, make_channel_map(result));
  int32_t group_size = 1;
  for (size_t i = unmasked_count; i < order.size(); ++i)
    group_size *= static_cast<int32_t>(get_channel_extent(result.dimensions[i]));

  assert(builder.get_channel_count(result.id) % group_size == 0);

  const ir::Operator op = make_operator(group_size);
  const bool is_reduction = std::holds_alternative<ReduceChannels>(op);
  result.id = builder.add_node(op, {result.id}, builder.get_channel_count(result.id) / (is_reduction ? group_size : 1));
  for (size_t i = 0; is_reduction && i < order.size(); ++i) {
    if (i >= unmasked_count) result.dimensions[i].clear();
    for (Factor& factor : result.dimensions[i]) factor.stride /= factor.is_channel() ? group_size : 1;
  }
  std::vector<size_t> inverse_order(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse_order[order[i]] = i;
  return transpose_view(result, inverse_order);
}

TensorView pool_spatial_axes(Builder& builder, TensorView tensor, PerAxis<bool> pooled_axes, Reduction reduction) {
  const Size input_size = builder.get_size(tensor.id);
  const Size size{pooled_axes.y ? 1 : input_size.y, pooled_axes.x ? 1 : input_size.x};
  const format::CellPool pool{reduction, {pooled_axes.y ? 1 : 0, pooled_axes.x ? 1 : 0}};
  tensor.id = builder.add_node(pool, {tensor.id}, builder.get_channel_count(tensor.id), size);
  const auto is_pooled = [&](const Factor& factor) {
    return factor.is_dynamic && (factor.axis == Axis::kY ? pooled_axes.y : pooled_axes.x);
  };
  for (Dimension& dimension : tensor.dimensions) std::erase_if(dimension, is_pooled);
  return tensor;
}

Constant reduce_constant(const Call& call, const Constant& array, const AxisMask& mask, Statistic statistic) {
  assert(mask.size() == array.shape.size());
  if (array.values.empty())
    throw_unsupported("the input of shape ", array.shape, " is empty; expected at least one element");
  Function function = Function::kAdd;
  if (statistic == Statistic::kMax) function = Function::kMax;
  if (statistic == Statistic::kMin) function = Function::kMin;
  Shape shape = array.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = mask[axis] ? 1 : shape[axis];
  Constant result = call.allocator.make_zeros(array.type, shape);
  const Shape output_indices = source::to_integers(call.allocator.expand(call.allocator.make_iota(shape), array.shape));
  std::vector<double> counts(result.values.size());
  for (size_t i = 0; i < output_indices.size(); ++i) {
    double& accumulator = result.values[output_indices[i]];
    accumulator =
        counts[output_indices[i]]++ == 0 ? array.values[i] : evaluate_function(function, accumulator, array.values[i]);
  }
  const double divisor = statistic == Statistic::kMean ? counts[0] : 1;
  for (double& accumulator : result.values) accumulator = source::cast_value(accumulator / divisor, array.type);
  return result;
}

TensorView reduce_tensor(const Call& call, const TensorView& tensor, const AxisMask& mask, Statistic statistic) {
  const bool is_selection = statistic == Statistic::kMax || statistic == Statistic::kMin;
  if (tensor.is_integer() && !is_selection) throw_integer_input(tensor.type);
  TensorView result = prepare_reduction(call.builder, tensor, mask);
  if (!selects_only_channels(call.builder, result, mask)) {
    result = reduce_pixels(call, result, {selects_axis(result, mask, Axis::kY), selects_axis(result, mask, Axis::kX)},
                           statistic);
  }
  result = reduce_channels(call, result, mask, statistic);
  if (is_selection)
    return TensorView{result.id,    result.dimensions, tensor.type,
                      tensor.scale, tensor.zero_point, result.batch_dimension};
  return result;
}

void register_reduction_operators(OperatorTable& table) {
  const OperatorProperties reduce_properties{
      .is_layer = true, .changes_dimensions = true, .changes_channels = true, .legacy_attributes = {"axes"}};
  const OperatorProperties arg_reduce_properties{
      .is_layer = true, .changes_dimensions = true, .changes_channels = true};
  table.insert({{"ArgMax", {lift_arg_reduction<ReduceChannels::Kind::kArgMax>, arg_reduce_properties}},
                {"ArgMin", {lift_arg_reduction<ReduceChannels::Kind::kArgMin>, arg_reduce_properties}},
                {"FlatLogSoftmax", {lift_softmax<true, true>, {.is_layer = true}}},
                {"FlatSoftmax", {lift_softmax<true, false>, {.is_layer = true}}},
                {"LogSoftmax", {lift_softmax<false, true>, {.is_layer = true}}},
                {"ReduceL1", {lift_reduce_l1, reduce_properties}},
                {"ReduceL2", {lift_reduce_l2, reduce_properties}},
                {"ReduceMax", {lift_reduce<Statistic::kMax>, reduce_properties}},
                {"ReduceMean", {lift_reduce<Statistic::kMean>, reduce_properties}},
                {"ReduceMin", {lift_reduce<Statistic::kMin>, reduce_properties}},
                {"ReduceSum", {lift_reduce<Statistic::kSum>, reduce_properties}},
                {"ReduceSumSquare", {lift_reduce_sum_square, reduce_properties}},
                {"Softmax", {lift_softmax<false, false>, {.is_layer = true}}}});
}

}  // namespace octavo::lift
