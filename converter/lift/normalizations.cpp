// Layer, RMS, instance and group norm, which differ in the dimensions over which they compute statistics.
#include <cassert>
#include <cmath>

#include "converter/lift/reductions.h"
#include "converter/lift/term.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using ir::Function;
using source::throw_malformed;

Term compute_mean(const Term& x, const AxisMask& mask) {
  if (const auto* constant = std::get_if<ConstantValue>(&x.value))
    return {x.call, make_constant_value(reduce_constant(x.call, *constant->array, mask, Statistic::kMean))};
  return {x.call, reduce_tensor(x.call, std::get<TensorView>(x.value), mask, Statistic::kMean)};
}

const TensorView& get_float_input(const Call& call) {
  if (call.get_tensor(0).is_integer()) throw_integer_input(call.get_tensor(0).type);
  return call.get_tensor(0);
}

// Over spatial axes the variance is computed in two passes, which stays precise for a large mean. A per-channel gain is
// divided by the standard deviation first, since that tensor has only one pixel.
Term normalize_value(const Call& call, Value value, const AxisMask& mask, bool subtract_mean,
                     const Value& gain = make_scalar(1)) {
  const double epsilon = source::get_float_attribute(call.node, "epsilon", 1e-5);
  if (!(epsilon >= 0 && std::isfinite(epsilon)))
    throw_malformed("epsilon is ", epsilon, ", but must be finite and not negative");
  auto* tensor = std::get_if<TensorView>(&value);
  if (tensor != nullptr) *tensor = prepare_reduction(call.builder, *tensor, mask);
  if (tensor != nullptr && selects_only_channels(call.builder, *tensor, mask)) {
    const auto make_operator = [&](int32_t group_size) {
      return format::NormalizeChannels{group_size, static_cast<float>(epsilon), subtract_mean};
    };
    return Term{call, apply_to_channel_groups(call.builder, *tensor, mask, make_operator)} * Term{call, gain};
  }
  const Term x{call, value};
  const Term centered_input = subtract_mean ? x - compute_mean(x, mask) : x;
  const Term stddev = (compute_mean(centered_input * centered_input, mask) + epsilon).apply_function(Function::kSqrt);
  return centered_input * (Term{call, gain} / stddev);
}

template <bool kSubtractMean>
Value lift_layer_norm(const Call& call) {
  const size_t rank =
      call.is_input<ConstantValue>(0) ? call.get_constant(0).shape.size() : get_float_input(call).rank();
  const size_t axis = source::resolve_axis(source::get_int_attribute(call.node, "axis", -1), rank);
  const Term scaled_output =
      normalize_value(call, call.get_value(0), make_trailing_axis_mask(rank, axis), kSubtractMean) *
      Term{call, call.get_value(1)};
  return call.has_input(2) ? (scaled_output + Term{call, call.get_value(2)}).value : scaled_output.value;
}

// Reshapes a gain or bias to [groups, channels per group or 1, 1, ...], to broadcast against grouped_shape.
Value get_grouped_parameter(const Call& call, size_t index, const Shape& grouped_shape) {
  assert(grouped_shape.size() >= 4);
  Constant values = call.get_constant(index);
  const int64_t value_count = std::ssize(values.values);
  if (value_count != grouped_shape[1] && value_count != grouped_shape[1] * grouped_shape[2]) {
    throw_malformed("input ", index, " has ", value_count, " elements, but must have one value per channel (",
                    grouped_shape[1] * grouped_shape[2], ") or per group (", grouped_shape[1], ")");
  }
  values.shape.assign(grouped_shape.size() - 1, 1);
  values.shape[0] = grouped_shape[1];
  values.shape[1] = value_count / grouped_shape[1];
  return make_constant_value(std::move(values));
}

// A group_count of 0 means one group per channel.
Value normalize_groups(const Call& call, int64_t group_count) {
  Builder& builder = call.builder;
  const TensorView& tensor = call.get_float_tensor(0);
  if (tensor.rank() < 3) throw_malformed("the input has rank ", tensor.rank(), "; expected at least 3");
  if (is_spatial(tensor.dimensions[1])) {
    source::throw_unsupported("the input has the layout ", describe_layout(tensor),
                              ", but dimension 1 must be the channels. Transpose it first");
  }
  const Shape shape = get_example_shape(builder, tensor);
  if (group_count == 0) group_count = shape[1];
  if (shape[1] % group_count != 0)
    throw_malformed("num_groups = ", group_count, " must divide the channel count (", shape[1], ")");
  Shape grouped_shape = shape;
  grouped_shape[1] /= group_count;
  grouped_shape.insert(grouped_shape.begin() + 1, group_count);
  const TensorView grouped_tensor = reshape_view(builder, canonicalize_channel_order(builder, tensor), grouped_shape);
  const Term scaled_output = normalize_value(call, grouped_tensor, make_trailing_axis_mask(grouped_shape.size(), 2),
                                             true, get_grouped_parameter(call, 1, grouped_shape));
  return reshape_view(
      builder, std::get<TensorView>((scaled_output + Term{call, get_grouped_parameter(call, 2, grouped_shape)}).value),
      shape);
}

Value lift_instance_norm(const Call& call) { return normalize_groups(call, 0); }

Value lift_group_norm(const Call& call) {
  return normalize_groups(call, check_range(source::get_int_attribute(call.node, "num_groups", 0), 1,
                                            format::kMaxChannels, "the group count"));
}

Value lift_lp_norm(const Call& call) {
  const TensorView& tensor = get_float_input(call);
  const AxisMask mask = make_axis_mask(tensor.rank(), {source::get_int_attribute(call.node, "axis", -1)});
  const int64_t p = source::get_int_attribute(call.node, "p", 2);
  if (p != 1 && p != 2) throw_malformed("attribute p is ", p, "; expected 1 or 2");
  const Term x{call, tensor};
  const Term powers = p == 1 ? x.apply_function(Function::kAbs) : x * x;
  const Term sum{call, reduce_tensor(call, std::get<TensorView>(powers.value), mask, Statistic::kSum)};
  const Term norm = p == 1 ? sum : sum.apply_function(Function::kSqrt);
  return (x / (norm + norm.is_zero())).value;  // a zero vector stays zero
}

Value lift_mean_variance_norm(const Call& call) {
  constexpr double kEpsilon = 1e-9;  // as in ONNX, added to the standard deviation
  const AxisMask mask =
      make_axis_mask(get_float_input(call).rank(), source::get_ints_attribute(call.node, "axes", {0, 2, 3}));
  const Term x{call, get_float_input(call)};
  const Term centered_input = x - compute_mean(x, mask);
  return (centered_input /
          (compute_mean(centered_input * centered_input, mask).apply_function(Function::kSqrt) + kEpsilon))
      .value;
}

}  // namespace

void register_normalization_operators(OperatorTable& table) {
  const OperatorProperties any_axis_properties{.is_layer = true, .ignorable_attributes = {"stash_type"}};
  const OperatorProperties per_channel_properties{
      .is_layer = true, .is_channels_first = true, .ignorable_attributes = {"stash_type"}};
  table.insert({{"GroupNormalization", {lift_group_norm, per_channel_properties}},
                {"InstanceNormalization", {lift_instance_norm, per_channel_properties}},
                {"LayerNormalization", {lift_layer_norm<true>, any_axis_properties}},
                {"LpNormalization", {lift_lp_norm, any_axis_properties}},
                {"MeanVarianceNormalization", {lift_mean_variance_norm, any_axis_properties}},
                {"RMSNormalization", {lift_layer_norm<false>, any_axis_properties}},
                {"SimplifiedLayerNormalization", {lift_layer_norm<false>, any_axis_properties}}});
}

}  // namespace octavo::lift
