// QuantizeLinear, DequantizeLinear and the fake quantizers of other toolkits, on weights and on activations.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/lift/call.h"

namespace octavo::lift {
namespace {

using ir::Function;
using source::IntegerRange;
using source::throw_malformed;
using source::throw_unsupported;

// real = (integer - zero_point) * scale. Both broadcast to the tensor.
struct QuantizerParams {
  Constant scale;
  Constant zero_point;
  std::string origin;

  bool is_per_tensor() const { return source::is_uniform(scale.values) && source::is_uniform(zero_point.values); }
};

Constant collapse_if_uniform(Constant array) {
  return source::is_uniform(array.values) ? Constant{array.type, {}, {array.values[0]}} : array;
}

Shape get_input_shape(const Call& call) {
  return call.is_input<TensorView>(0) ? get_example_shape(call.builder, call.get_tensor(0))
                                      : call.get_constant(0).shape;
}

void check_scales(const QuantizerParams& params, bool is_weight) {
  for (const double scale : params.scale.values) {
    if (!std::isfinite(static_cast<float>(scale))) {
      throw_malformed(
          "the scale is NaN or infinite (", scale,
          "): the quantizer was never calibrated, or training diverged. Calibrate or train it and export again");
    }
    // A weight channel that is all zeros can have a scale of zero.
    if (!is_weight && static_cast<float>(scale) <= 0) {
      throw_malformed("the scale is ", scale,
                      ", but must be positive: the quantizer never saw data. Calibrate or train it and export again");
    }
  }
}

// Reshapes a per-axis or per-block scale or zero point so that it broadcasts to `shape`.
Constant broadcast_parameter(const Call& call, const Constant& parameter, const Shape& shape, int64_t requested_axis,
                             int64_t block_size = 0) {
  if (parameter.values.empty()) throw_malformed("the scale or zero point is empty; expected at least one element");
  if (source::is_uniform(parameter.values)) return collapse_if_uniform(parameter);
  const size_t axis = source::resolve_axis(requested_axis, shape.size());
  if (block_size != 0) {
    if (call.is_input<TensorView>(0)) {
      throw_unsupported(
          "block_size is ", block_size,
          ", but blocked quantization is supported only for weights. Quantize activations per tensor or per channel");
    }
    if (block_size < 0 || parameter.shape.size() != shape.size()) {
      throw_malformed("block_size = ", block_size, " must be positive, and the scale or zero point ", parameter.shape,
                      " must have the rank of the input ", shape);
    }
    std::vector<int64_t> block_indices = source::to_integers(call.allocator.make_iota({shape[axis]}));
    for (int64_t& index : block_indices) index /= block_size;
    return call.allocator.gather_along_axis(parameter, axis, block_indices);
  }
  if (std::ssize(parameter.values) != shape[axis]) {
    throw_malformed("there are ", parameter.values.size(), " scales or zero points, but axis ", axis,
                    " of the input has extent ", shape[axis]);
  }
  Constant result{parameter.type, Shape(shape.size(), 1), parameter.values};
  result.shape[axis] = shape[axis];
  return result;
}

QuantizerParams read_linear_params(const Call& call) {
  if (call.is_input<TensorView>(1) || call.is_input<TensorView>(2)) {
    throw_unsupported(
        "the scale or zero point is computed from the input (dynamic quantization). Export with trained or calibrated "
        "ranges; in TensorFlow, with range_given=True");
  }
  const auto read_parameter = [&](size_t index) {
    return broadcast_parameter(call, call.get_constant(index), get_input_shape(call),
                               source::get_int_attribute(call.node, "axis", 1),
                               source::get_int_attribute(call.node, "block_size", 0));
  };
  QuantizerParams params{read_parameter(1), call.has_input(2) ? read_parameter(2) : Constant{DataType::kUint8, {}, {0}},
                         source::get_string_attribute(call.node, "origin", source::quote_name(call.node.inputs[1]))};
  check_scales(params, !call.is_input<TensorView>(0));
  return params;
}

Constant quantize_constant(source::ArrayAllocator& allocator, const Constant& real_values,
                           const QuantizerParams& params, IntegerRange range) {
  Constant result = allocator.expand(params.scale, real_values.shape);
  const Constant zero_points = allocator.expand(params.zero_point, real_values.shape);
  for (size_t i = 0; i < result.values.size(); ++i) {
    if (std::isnan(real_values.values[i])) throw_malformed("a weight is NaN; check that training did not diverge");
    const auto scale = static_cast<float>(result.values[i]);
    const double zero_point = zero_points.values[i];
    const double rounded_zero_point = std::nearbyint(zero_point);
    const double scaled_value =
        scale == 0 ? 0 : static_cast<float>(real_values.values[i]) / scale + (zero_point - rounded_zero_point);
    result.values[i] = std::clamp(std::nearbyint(scaled_value) + rounded_zero_point, range.min, range.max);
  }
  return result;
}

ConstantValue dequantize_constant(source::ArrayAllocator& allocator, const Constant& integers,
                                  const QuantizerParams& params) {
  Constant scales = allocator.expand(params.scale, integers.shape);
  Constant real_values = allocator.expand(params.zero_point, integers.shape);
  scales.type = real_values.type = DataType::kFloat32;
  for (size_t i = 0; i < real_values.values.size(); ++i) {
    real_values.values[i] = (integers.values[i] - real_values.values[i]) * scales.values[i];
  }
  return {make_constant_value(std::move(real_values)).array,
          make_constant_value(collapse_if_uniform(std::move(scales))).array, params.origin};
}

TensorView apply_constant(const Call& call, Function function, const TensorView& tensor, Constant constant) {
  constant.type = DataType::kFloat32;
  return std::get<TensorView>(
      compute_elementwise(call, function, {tensor.as_float(), make_constant_value(std::move(constant))}));
}

TensorView apply_constant(const Call& call, Function function, const TensorView& tensor, double constant) {
  return apply_constant(call, function, tensor, *make_scalar(constant).array);
}

// An integer zero point is added after rounding, since adding an odd one first would reverse the ties.
TensorView add_zero_points(const Call& call, TensorView levels, const Constant& zero_points) {
  const auto is_integral = [](double value) { return value == std::floor(value); };
  if (std::all_of(zero_points.values.begin(), zero_points.values.end(), is_integral)) {
    levels = std::get<TensorView>(compute_elementwise(call, Function::kRound, {levels}));
  }
  return apply_constant(call, Function::kAdd, levels, zero_points);
}

TensorView quantize_tensor(const Call& call, TensorView tensor, const QuantizerParams& params, IntegerRange range,
                           DataType type) {
  if (tensor.is_integer()) throw_integer_input(tensor.type);
  assert(!params.scale.values.empty() && !params.zero_point.values.empty());
  const double first_zero_point = params.zero_point.values[0];
  const bool is_per_tensor = params.is_per_tensor();
  call.builder.report.quantizers.push_back({source::get_display_name(call.node), params.origin,
                                            is_per_tensor ? params.scale.values[0] : 0, first_zero_point});
  const double offset = range.min < 0 ? 128 : 0;  // signed values are stored as uint8
  const bool fits_uint8 = range.min + offset >= 0 && range.max + offset <= 255;
  const bool has_integer_zero_point =
      source::is_uniform(params.zero_point.values) && first_zero_point >= range.min && first_zero_point <= range.max &&
      first_zero_point == std::floor(first_zero_point) && std::abs(first_zero_point) <= INT32_MAX;
  const auto zero_point = static_cast<int32_t>(has_integer_zero_point ? first_zero_point : 0);
  const auto scale =
      static_cast<float>(is_per_tensor && has_integer_zero_point && fits_uint8 ? params.scale.values[0] : 1);
  // Parameters that QuantizationParams cannot represent are applied in float before the Quantize node.
  if (!(is_per_tensor && has_integer_zero_point && fits_uint8)) {
    tensor = apply_constant(call, Function::kDivide, tensor, params.scale);
    if (!has_integer_zero_point) tensor = add_zero_points(call, tensor, params.zero_point);
  }
  if (fits_uint8) {
    const ir::QuantizationParams quantization{scale, static_cast<int32_t>(zero_point + offset),
                                              static_cast<int32_t>(range.min) - zero_point,
                                              static_cast<int32_t>(range.max) - zero_point};
    tensor.id =
        call.builder.add_node(ir::Quantize{quantization}, {tensor.id}, call.builder.get_channel_count(tensor.id));
  } else {
    tensor = apply_constant(call, Function::kMax, tensor, range.min - zero_point);
    tensor = apply_constant(call, Function::kMin, tensor, range.max - zero_point);
    tensor = std::get<TensorView>(compute_elementwise(call, Function::kRound, {tensor}));
  }
  return {tensor.id, tensor.dimensions, type, scale, zero_point, tensor.batch_dimension};
}

TensorView dequantize_tensor(const Call& call, const TensorView& tensor, const QuantizerParams& params) {
  if (params.is_per_tensor() && static_cast<float>(params.scale.values[0]) == tensor.scale &&
      params.zero_point.values[0] == tensor.zero_point) {
    return tensor.as_float();
  }
  const TensorView centered_tensor =
      apply_constant(call, Function::kSubtract, convert_integers_to_floats(call, tensor), params.zero_point);
  return apply_constant(call, Function::kMultiply, centered_tensor, params.scale);
}

Value lift_quantize_linear(const Call& call) {
  const QuantizerParams params = read_linear_params(call);
  auto type = static_cast<DataType>(source::get_int_attribute(call.node, "output_dtype", 0));
  if (type == DataType::kUnknown) type = params.zero_point.type;
  const IntegerRange range = source::get_integer_range(type);
  const auto precision = static_cast<DataType>(source::get_int_attribute(call.node, "precision", 0));
  if (precision != DataType::kUnknown && precision != DataType::kFloat32) {
    throw_unsupported("attribute precision = ", precision, " is not supported; expected float32");
  }
  if (call.is_input<TensorView>(0)) return quantize_tensor(call, call.get_tensor(0), params, range, type);
  Constant integers = quantize_constant(call.allocator, call.get_constant(0), params, range);
  integers.type = type;
  return make_constant_value(std::move(integers));
}

Value lift_dequantize_linear(const Call& call) {
  const QuantizerParams params = read_linear_params(call);
  if (call.is_input<TensorView>(0)) return dequantize_tensor(call, call.get_tensor(0), params);
  return dequantize_constant(call.allocator, call.get_constant(0), params);
}

Value fake_quantize(const Call& call, const QuantizerParams& input_params, const QuantizerParams& output_params,
                    IntegerRange range) {
  check_scales(input_params, !call.is_input<TensorView>(0));
  if (!call.is_input<TensorView>(0))
    return dequantize_constant(
        call.allocator, quantize_constant(call.allocator, call.get_constant(0), input_params, range), output_params);
  return dequantize_tensor(call, quantize_tensor(call, call.get_tensor(0), input_params, range, DataType::kInt32),
                           output_params);
}

// NNCF aligns zero with a level, so a zero point within float32 error of an integer is rounded.
QuantizerParams read_range_params(const Call& call, size_t min_input_index, double level_count) {
  const Shape shape =
      source::broadcast_shapes(call.get_constant(min_input_index).shape, call.get_constant(min_input_index + 1).shape);
  Constant zero_point = call.allocator.expand(call.get_constant(min_input_index), shape);
  Constant scale = call.allocator.expand(call.get_constant(min_input_index + 1), shape);
  if (scale.values.empty())
    throw_malformed("the quantization range is empty; expected at least one minimum and maximum");
  for (size_t i = 0; i < scale.values.size(); ++i) {
    scale.values[i] = static_cast<float>((scale.values[i] - zero_point.values[i]) / (level_count - 1));
    const double exact_zero_point = scale.values[i] == 0 ? 0 : -zero_point.values[i] / scale.values[i];
    zero_point.values[i] = std::abs(exact_zero_point - std::nearbyint(exact_zero_point)) < 1e-3
                               ? std::nearbyint(exact_zero_point)
                               : exact_zero_point;
  }
  return {collapse_if_uniform(std::move(scale)), collapse_if_uniform(std::move(zero_point)),
          "the range " + source::quote_name(call.node.inputs[min_input_index]) + " to " +
              source::quote_name(call.node.inputs[min_input_index + 1])};
}

Value lift_openvino_fake_quantize(const Call& call) {
  const double level_count =
      check_range(source::get_int_attribute(call.node, "levels", 0), 2, 1 << 16, "attribute levels");
  return fake_quantize(call, read_range_params(call, 1, level_count), read_range_params(call, 3, level_count),
                       {0, level_count - 1});
}

Value lift_qonnx_quant(const Call& call) {
  const std::string rounding = source::get_string_attribute(call.node, "rounding_mode", "ROUND");
  if (rounding != "ROUND" && rounding != "HALF_EVEN") {
    throw_unsupported("rounding_mode = ", source::quote_name(rounding),
                      " is not supported; expected ROUND or HALF_EVEN (half to even)");
  }
  const double level_count =
      std::ldexp(1.0, check_range(source::to_integer(call.get_scalar(3, 0)), 2, 32, "the bit width"));
  const double narrow_offset = source::get_int_attribute(call.node, "narrow", 0) != 0 ? 1 : 0;
  if (call.get_constant(1).values.empty() || call.get_constant(2).values.empty())
    throw_malformed("the scale or zero point is empty; expected at least one element");
  const QuantizerParams params{collapse_if_uniform(call.get_constant(1)), collapse_if_uniform(call.get_constant(2)),
                               source::quote_name(call.node.inputs[1])};
  const bool is_signed = source::get_int_attribute(call.node, "signed", 1) != 0;
  return fake_quantize(call, params, params,
                       is_signed ? IntegerRange{narrow_offset - level_count / 2, level_count / 2 - 1}
                                 : IntegerRange{0, level_count - 1 - narrow_offset});
}

void require_weight_restoration(const Call& call) {
  if (call.builder.restore_float_weights) return;
  throw_unsupported(
      "the model was dynamically quantized: its scales depend on each input. Pass --calibrate DIRECTORY to restore its "
      "float weights and quantize it on your images");
}

// With the weights restored to float, this is the identity, with a scale of 1 and a zero point of 0.
Value lift_dynamic_quantize(const Call& call) {
  require_weight_restoration(call);
  const Value& input = call.get_value(0);
  return call.output_index == 0 ? input : make_scalar(call.output_index == 1 ? 1 : 0);
}

ConstantValue mark_restored(ConstantValue weights) { return {.array = std::move(weights.array), .is_restored = true}; }

// Marks the weights of a layer that quantizes its input at run time.
Value lift_dynamic_weights(const Call& call) {
  require_weight_restoration(call);
  return mark_restored(call.get_constant_value(0));
}

}  // namespace

TensorView convert_integers_to_floats(const Call& call, const TensorView& tensor) {
  if (tensor.scale == 1 && tensor.zero_point == 0) return tensor.as_float();
  TensorView levels = apply_constant(call, Function::kDivide, tensor, tensor.scale);
  // The division alone could give 2.9999998 instead of 3.
  if (std::optional<ir::QuantizationParams> quantization = call.builder.network[tensor.id].quantization;
      tensor.scale != 1) {
    if (quantization && quantization->scale == tensor.scale) {
      quantization->scale = 1;
      levels.id =
          call.builder.add_node(ir::Quantize{*quantization}, {levels.id}, call.builder.get_channel_count(levels.id));
    } else {
      levels = std::get<TensorView>(compute_elementwise(call, Function::kRound, {levels}));
    }
  }
  return apply_constant(call, Function::kAdd, levels, tensor.zero_point);
}

std::pair<TensorView, ConstantValue> dequantize_integer_operands(const Call& call, int64_t weight_axis) {
  const TensorView& quantized_input = call.get_tensor(0);
  const double zero_point = call.get_scalar(2, 0);
  const auto make_float_scalar = [](double value) { return Constant{DataType::kFloat32, {}, {value}}; };
  TensorView real_values = dequantize_tensor(call, quantized_input,
                                             {make_float_scalar(quantized_input.scale), make_float_scalar(zero_point)});
  if (quantized_input.is_integer() && zero_point != quantized_input.zero_point) {
    const int32_t input_zero_point = check_range(source::to_integer(zero_point), -128, 255, "the input zero point");
    real_values.id =
        quantize_to_type(call.builder,
                         {real_values.id, {}, quantized_input.type, quantized_input.scale, input_zero_point})
            .id;
  }
  const Constant& integers = call.get_constant(1);
  const Constant zero_points = call.has_input(3)
                                   ? broadcast_parameter(call, call.get_constant(3), integers.shape, weight_axis)
                                   : make_float_scalar(0);
  const ConstantValue weights = dequantize_constant(
      call.allocator, integers, {make_float_scalar(1.0 / quantized_input.scale), zero_points, "its integers"});
  if (quantized_input.is_integer()) return {real_values, weights};
  require_weight_restoration(call);
  return {real_values, mark_restored(weights)};
}

ir::QuantizationParams get_type_quantization(const TensorView& tensor) {
  const IntegerRange range = source::get_integer_range(tensor.type);
  const int32_t offset = range.min < 0 ? 128 : 0;
  if (range.max > 255 || tensor.zero_point < range.min || tensor.zero_point > range.max) {
    throw_unsupported("a tensor has type ", tensor.type, " and zero point ", tensor.zero_point,
                      ", but this operator supports only 8-bit integers with a zero point in their range");
  }
  return {tensor.scale, tensor.zero_point + offset, static_cast<int32_t>(range.min) - tensor.zero_point,
          static_cast<int32_t>(range.max) - tensor.zero_point};
}

TensorView quantize_to_type(Builder& builder, TensorView tensor) {
  tensor.id =
      builder.add_node(ir::Quantize{get_type_quantization(tensor)}, {tensor.id}, builder.get_channel_count(tensor.id));
  return tensor;
}

void register_quantization_operators(OperatorTable& table) {
  // `saturate` applies only to float8, and every output_dtype is computed as float32.
  table.insert({{"DequantizeLinear", {lift_dequantize_linear, {.ignorable_attributes = {"output_dtype"}}}},
                {"DynamicQuantizeLinear", {lift_dynamic_quantize, {.has_multiple_outputs = true}}},
                {"DynamicWeights", lift_dynamic_weights},
                {"FakeQuantize", {lift_openvino_fake_quantize, {.ignorable_attributes = {"auto_broadcast"}}}},
                {"IntQuant", lift_qonnx_quant},
                {"Quant", lift_qonnx_quant},
                {"QuantizeLinear", {lift_quantize_linear, {.ignorable_attributes = {"saturate"}}}}});
}

}  // namespace octavo::lift
