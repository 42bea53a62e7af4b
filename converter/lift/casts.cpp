// Cast, CastLike, and Mod, which is implemented with casts.
#include <algorithm>
#include <cassert>

#include "converter/lift/rounding.h"

namespace octavo::lift {
namespace {

using Kind = Symbol::Kind;
using source::IntegerRange;
using source::is_float;

// Sizes, accumulators and indices never overflow these types.
bool is_int32_or_int64(DataType type) { return type == DataType::kInt32 || type == DataType::kInt64; }

Symbol cast_symbol(const Symbol& symbol, DataType source_type, DataType target_type) {
  if (target_type == DataType::kFloat64) return symbol;
  if (is_float(target_type)) return symbol.apply_operation(Kind::kToFloat32);
  if (target_type == DataType::kBool) return symbol.abs().is_positive();
  const IntegerRange range = source::get_integer_range(target_type);
  if (is_float(source_type)) return symbol.apply_operation(Kind::kTruncate);
  if (symbol.is_constant()) return source::wrap_integer(symbol.example_values()[0], target_type);
  const double modulus = range.max - range.min + 1;
  return is_int32_or_int64(target_type) ? symbol : symbol - ((symbol - range.min) / modulus).floor() * modulus;
}

ConstantValue cast_constant(const Call& call, const ConstantValue& constant, DataType type) {
  Constant array = call.allocator.expand(*constant.array, constant.array->shape);
  const auto convert_value = is_float(array.type) || is_float(type) ? source::cast_value : source::wrap_integer;
  array.type = type;
  // Dequantized weights are not rounded to half precision, so that they remain multiples of their scale.
  const bool preserves_scales = constant.scales && is_float(type);
  for (double& value : array.values) value = preserves_scales ? value : convert_value(value, type);
  return {make_constant_value(std::move(array)).array, preserves_scales ? constant.scales : nullptr,
          constant.scale_origin, constant.is_restored};
}

// Whether `type` can represent the tensor's zero point and every integer that the tensor can contain.
bool fits_in_type(const Builder& builder, const TensorView& tensor, DataType type) {
  assert(tensor.is_integer());
  if (is_int32_or_int64(type)) return true;
  IntegerRange value_range = source::get_integer_range(tensor.type);
  if (const std::optional<ir::QuantizationParams>& quantization = builder.network[tensor.id].quantization;
      quantization && quantization->scale == tensor.scale) {
    value_range = {1.0 * tensor.zero_point + std::min(quantization->min_level, 0),
                   1.0 * tensor.zero_point + std::max(quantization->max_level, 0)};
  }
  const IntegerRange range = source::get_integer_range(type);
  return value_range.min >= range.min && value_range.max <= range.max;
}

// Integers wrap around. Out-of-range floats, which ONNX leaves undefined, saturate.
Term convert_to_integers(const Term& x, DataType source_type, DataType target_type) {
  const IntegerRange range = source::get_integer_range(target_type);
  const double modulus = range.max - range.min + 1;
  if (source_type == DataType::kBool) return x;
  if (!is_float(source_type)) return x - ((x + -range.min) * (1 / modulus)).floor() * modulus;
  if (is_int32_or_int64(target_type)) return x.truncate();
  const Term clamped_value = x.clamp_min(range.min).clamp_max(range.max);
  return range.min == 0 ? clamped_value.floor() : clamped_value.truncate();
}

Value cast_tensor(const Call& call, TensorView tensor, DataType type) {
  const bool is_integer_target = !is_float(type) && type != DataType::kBool;
  if (tensor.type == type || (tensor.is_integer() && is_integer_target && fits_in_type(call.builder, tensor, type))) {
    tensor.type = type;
    return tensor;
  }
  const Term x{call, tensor.is_integer() ? convert_integers_to_floats(call, tensor) : tensor.as_float()};
  if (is_float(type)) return x.value;
  if (type == DataType::kBool) return x.is_zero().is_zero().value;
  tensor = std::get<TensorView>(convert_to_integers(x, tensor.type, type).value);
  tensor.type = type;
  return type == DataType::kUint8 || type == DataType::kInt8 ? quantize_to_type(call.builder, tensor) : tensor;
}

Value lift_cast(const Call& call) {
  const int64_t type = check_range(source::get_int_attribute(call.node, "to", 0), 1, 255, "attribute to");
  return cast_to(call, call.get_value(0), static_cast<DataType>(type));
}

Value lift_mod(const Call& call) {
  const DataType type = get_data_type(call.get_value(0));
  const DataType real_type = call.has_tensor_input() ? DataType::kFloat32 : DataType::kFloat64;
  const Term a{call, cast_to(call, call.get_value(0), real_type)};
  const Term b{call, cast_to(call, call.get_value(1), real_type)};
  const bool is_fmod = source::get_int_attribute(call.node, "fmod", 0) != 0;
  if (!call.has_tensor_input() || !is_float(type)) {
    const Term quotient = is_fmod ? (a / b).truncate() : (a / b).floor();
    const Term product = quotient * b;
    return cast_to(call, (a - product).value, type);
  }
  if (!is_fmod) return compute_floor_remainder(a, b).value;
  const Term magnitude =
      compute_floor_remainder(a.apply_function(ir::Function::kAbs), b.apply_function(ir::Function::kAbs));
  return a.apply_function(ir::Function::kLess, a.make_constant(0)).select(magnitude * -1, magnitude).value;
}

}  // namespace

Value cast_to(const Call& call, const Value& value, DataType type) {
  if (const auto* constant = std::get_if<ConstantValue>(&value)) return cast_constant(call, *constant, type);
  if (const auto* tensor = std::get_if<TensorView>(&value)) return cast_tensor(call, *tensor, type);
  SymbolicTensor symbolic = std::get<SymbolicTensor>(value);
  for (Symbol& symbol : symbolic.values) symbol = cast_symbol(symbol, symbolic.type, type);
  symbolic.type = type;
  return fold_if_constant(call, std::move(symbolic));
}

void register_cast_operators(OperatorTable& table) {
  // These attributes apply only to float8, which is rejected.
  const OperatorProperties cast_properties{.ignorable_attributes = {"saturate", "round_mode"}};
  table.insert({{"Cast", {lift_cast, cast_properties}},
                {"CastLike",
                 {[](const Call& call) { return cast_to(call, call.get_value(0), get_data_type(call.get_value(1))); },
                  cast_properties}},
                {"Mod", lift_mod},
                {"ZeroOfType", [](const Call& call) -> Value {
                   return make_constant_value({get_data_type(call.get_value(0)), {}, {0}});
                 }}});
}

}  // namespace octavo::lift
