// Element-wise operators, expressed with the functions of converter/ir/functions.h.
#include <cmath>
#include <numbers>

#include "converter/lift/decomposed_quantizers.h"
#include "converter/lift/rounding.h"

namespace octavo::lift {
namespace {

using ir::Function;
using source::get_float_attribute;
using source::throw_unsupported;

Term get_input(const Call& call, size_t index = 0) { return {call, call.get_value(index)}; }

Term compute_tanh(const Term& x) { return (x * 2).sigmoid() * 2 + -1; }
Term compute_hard_sigmoid(const Term& x, double alpha, double beta) {
  return (x * alpha + beta).clamp_min(0).clamp_max(1);
}
Term compute_elu(const Term& x, double alpha, double input_scale = 1) {
  return ((x.clamp_max(0) * input_scale).apply_function(Function::kExp) + -1) * alpha + x.clamp_min(0);
}

// tanh(log(e)) is 1 - 2 / (e^2 + 1), which needs no logarithm.
Term compute_tanh_of_softplus(const Term& x) {
  const Term e = x.clamp_max(20).apply_function(Function::kExp) + 1;
  return e.make_constant(-2) / (e * e + 1) + 1;
}

bool is_approximate(const source::Node& node) {
  return source::get_enum_attribute<bool>(node, "approximate", {{"none", false}, {"tanh", true}});
}

Term compute_gelu(const Term& x, bool use_tanh) {
  if (!use_tanh) return ((x * (1 / std::numbers::sqrt2)).apply_function(Function::kErf) * 0.5 + 0.5) * x;
  const double factor = 2 * std::sqrt(2 / std::numbers::pi);  // (1 + tanh(y)) / 2 is sigmoid(2 y)
  return ((x * x * (0.044715 * factor) + factor) * x).sigmoid() * x;
}

// The node of an integer tensor contains real values, so an integer bound is dequantized first.
Value clamp_value(const Call& call, const Value& value, Function function, const Value& bound) {
  const auto* tensor = std::get_if<TensorView>(&value);
  const auto* constant_bound = std::get_if<ConstantValue>(&bound);
  if (tensor == nullptr || !tensor->is_integer() || constant_bound == nullptr)
    return compute_elementwise(call, function, {value, bound});
  Constant real_bound = *constant_bound->array;
  real_bound.type = DataType::kFloat32;
  for (double& value_bound : real_bound.values)
    value_bound = static_cast<float>(value_bound - tensor->zero_point) * tensor->scale;
  TensorView result = std::get<TensorView>(
      compute_elementwise(call, function, {tensor->as_float(), make_constant_value(std::move(real_bound))}));
  return TensorView{result.id,     result.dimensions,  tensor->type,
                    tensor->scale, tensor->zero_point, result.batch_dimension};
}

Value lift_clip(const Call& call) {
  Value result = call.get_value(0);
  if (call.has_input(1)) result = clamp_value(call, result, Function::kMax, call.get_value(1));
  if (call.has_input(2)) result = clamp_value(call, result, Function::kMin, call.get_value(2));
  return result;
}

template <Function kFunction>
Value lift_function(const Call& call) {
  std::vector<Value> operands(ir::get_operand_count(kFunction));
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = call.get_value(i);
  return compute_elementwise(call, kFunction, operands);
}

template <Function kFunction>
Value lift_add_or_subtract(const Call& call) {
  // ONNX does not define Add for bool. In PyTorch it is the logical or.
  if (get_data_type(call.get_value(0)) == DataType::kBool && get_data_type(call.get_value(1)) == DataType::kBool) {
    if (kFunction == Function::kSubtract)
      throw_unsupported("the inputs have type bool, which cannot be subtracted. Cast them first");
    return lift_function<Function::kMax>(call);
  }
  const std::optional<Value> simplified_value = match_straight_through_estimator(call, kFunction);
  return simplified_value ? *simplified_value : lift_function<kFunction>(call);
}

template <Function kFunction>
Value lift_multiply_or_divide(const Call& call) {
  const std::optional<Value> quantized_value = match_decomposed_quantizer(call, kFunction);
  return quantized_value ? *quantized_value : lift_function<kFunction>(call);
}

template <Function kFunction>
Value lift_variadic(const Call& call) {
  Value result = call.get_value(0);
  for (size_t i = 1; i < call.input_count(); ++i) {
    result = kFunction == Function::kAdd ? compute_elementwise(call, kFunction, {result, call.get_value(i)})
                                         : clamp_value(call, result, kFunction, call.get_value(i));
  }
  return result;
}

Value lift_div(const Call& call) {
  const bool has_integer_tensors = call.has_tensor_input() && !source::is_float(get_data_type(call.get_value(0)));
  return has_integer_tensors ? divide_integers(call, call.get_value(0), call.get_value(1))
                             : lift_multiply_or_divide<Function::kDivide>(call);
}

// Negating the opposite comparison would wrongly give true for NaN.
template <Function kComparison>
Value lift_compare_or_equal(const Call& call) {
  return compute_elementwise(call, Function::kMax,
                             {lift_function<kComparison>(call), lift_function<Function::kEqual>(call)});
}

Value lift_thresholded_relu(const Call& call) {
  const Term x = get_input(call);
  return x.apply_function(Function::kGreater, x.make_constant(get_float_attribute(call.node, "alpha", 1)))
      .select(x, x.make_constant(0))
      .value;
}

Value lift_sign(const Call& call) {
  const Term x = get_input(call);
  const Term zero = x.make_constant(0);
  const Term is_positive = x.apply_function(Function::kGreater, zero);
  const ConstantValue one = make_constant_value({get_data_type(x.value), {}, {1}});
  return (Term{call, one} * (is_positive - x.apply_function(Function::kLess, zero))).value;
}

// ONNX calls the factor alpha. OpenVINO calls it beta, and may pass it as an input.
Value lift_swish(const Call& call) {
  const char* name = call.node.attributes.contains("beta") ? "beta" : "alpha";
  const double factor = call.has_input(1) ? call.get_scalar(1, 1) : get_float_attribute(call.node, name, 1);
  return ((get_input(call) * factor).sigmoid() * get_input(call)).value;
}

Term get_biased_input(const Call& call) {
  return call.has_input(1) ? get_input(call) + get_input(call, 1) : get_input(call);
}

Term make_per_channel_term(const Call& call, Constant values) {
  const TensorView& tensor = call.get_float_tensor(0);
  if (tensor.rank() < 2) source::throw_malformed("the input has rank ", tensor.rank(), "; expected at least 2");
  const int64_t channel_count = get_extent(call.builder, tensor, 1).get_example_value();
  if (std::ssize(values.values) != channel_count) {
    source::throw_malformed("scale, bias, mean and variance must have one value per channel (", channel_count,
                            "), but one of them has ", values.values.size());
  }
  values.shape.assign(tensor.rank() - 1, 1);
  values.shape[0] = std::ssize(values.values);
  return {call, make_constant_value(std::move(values))};
}

Value lift_batch_norm(const Call& call) {
  if (source::get_int_attribute(call.node, "training_mode", 0) != 0 || call.node.outputs.size() > 1) {
    throw_unsupported("the node is in training mode. Export the model after calling eval()");
  }
  source::require_attribute_value(call.node, "spatial", 1);
  for (size_t index = 1; index <= 4; ++index) make_per_channel_term(call, call.get_constant(index));
  Constant factor = call.get_constant(1);
  Constant offset = call.get_constant(2);
  for (size_t c = 0; c < factor.values.size(); ++c) {
    factor.values[c] /= std::sqrt(call.get_constant(4).values[c] + get_float_attribute(call.node, "epsilon", 1e-5));
    offset.values[c] -= call.get_constant(3).values[c] * factor.values[c];
  }
  return (get_input(call) * make_per_channel_term(call, factor) + make_per_channel_term(call, offset)).value;
}

Value lift_celu(const Call& call) {
  const double alpha = get_float_attribute(call.node, "alpha", 1);
  return compute_elu(get_input(call), alpha, 1 / alpha).value;
}

Value lift_selu(const Call& call) {
  const double alpha = get_float_attribute(call.node, "alpha", 1.67326319);
  const double gamma = get_float_attribute(call.node, "gamma", 1.05070102);
  return (compute_elu(get_input(call), alpha) * gamma).value;
}

Value lift_hard_sigmoid(const Call& call) {
  const double alpha = get_float_attribute(call.node, "alpha", 0.2);
  const double beta = get_float_attribute(call.node, "beta", 0.5);
  return compute_hard_sigmoid(get_input(call), alpha, beta).value;
}

Value lift_leaky_relu(const Call& call) {
  const double alpha = get_float_attribute(call.node, "alpha", 0.01);
  return compute_elementwise(call, Function::kPRelu, {call.get_value(0), make_scalar(alpha)});
}

Value lift_quick_gelu(const Call& call) {
  const double alpha = get_float_attribute(call.node, "alpha", 1.702);
  return ((get_input(call) * alpha).sigmoid() * get_input(call)).value;
}

Value lift_softplus(const Call& call) {
  const Term x = get_input(call);
  const Term exponential = (x.apply_function(Function::kAbs) * -1).apply_function(Function::kExp);
  return ((exponential + 1).apply_function(Function::kLog) + x.clamp_min(0)).value;
}

}  // namespace

void register_elementwise_operators(OperatorTable& table) {
  using enum Function;
  using C = const Call&;
  // clang-format off
  table.insert({
      {"Abs", lift_function<kAbs>},
      {"Add", lift_add_or_subtract<kAdd>},
      {"And", lift_function<kMultiply>},
      {"BatchNormalization", {lift_batch_norm, {.is_channels_first = true, .ignorable_attributes = {"momentum"}}}},
      {"BiasGelu", [](C c) { return compute_gelu(get_biased_input(c), false).value; }},
      {"Ceil", [](C c) { return round_directed(c, Symbol::Kind::kCeil, c.get_value(0)); }},
      {"Celu", lift_celu},
      {"Clip", {lift_clip, {.legacy_attributes = {"min", "max"}}}},
      {"Div", lift_div},
      {"Elu", [](C c) { return compute_elu(get_input(c), get_float_attribute(c.node, "alpha", 1)).value; }},
      {"Equal", lift_function<kEqual>},
      {"Erf", lift_function<kErf>},
      {"Exp", lift_function<kExp>},
      {"FastGelu", [](C c) { return compute_gelu(get_biased_input(c), true).value; }},
      {"Floor", [](C c) { return get_input(c).floor().value; }},
      {"Gelu", [](C c) { return compute_gelu(get_input(c), is_approximate(c.node)).value; }},
      {"Greater", lift_function<kGreater>},
      {"GreaterOrEqual", lift_compare_or_equal<kGreater>},
      {"HardSigmoid", lift_hard_sigmoid},
      {"HardSwish", [](C c) { return (compute_hard_sigmoid(get_input(c), 1.0 / 6, 0.5) * get_input(c)).value; }},
      {"LeakyRelu", lift_leaky_relu},
      {"Less", lift_function<kLess>},
      {"LessOrEqual", lift_compare_or_equal<kLess>},
      {"Log", lift_function<kLog>},
      {"Max", lift_variadic<kMax>},
      {"Mean",
       [](C c) { return (Term{c, lift_variadic<kAdd>(c)} * (1 / static_cast<double>(c.input_count()))).value; }},
      {"Min", lift_variadic<kMin>},
      {"Mish", [](C c) { return (compute_tanh_of_softplus(get_input(c)) * get_input(c)).value; }},
      {"Mul", lift_multiply_or_divide<kMultiply>},
      {"Neg", [](C c) { return (get_input(c) * -1).value; }},
      {"Not", [](C c) { return get_input(c).is_zero().value; }},
      {"Or", lift_function<kMax>},
      {"Pow", lift_pow},
      {"PRelu", [](C c) { return compute_elementwise(c, kPRelu, {c.get_value(0), c.get_constant_value(1)}); }},
      {"QuickGelu", lift_quick_gelu},
      {"Reciprocal", [](C c) { return compute_elementwise(c, kDivide, {make_scalar(1), c.get_value(0)}); }},
      {"Relu", [](C c) { return clamp_value(c, c.get_value(0), kMax, make_scalar(0)); }},
      {"Round", [](C c) { return round_to_nearest(c, c.get_value(0)); }},
      {"Selu", lift_selu},
      {"Sigmoid", lift_function<kSigmoid>},
      {"Sign", lift_sign},
      {"Softplus", lift_softplus},
      {"Softsign", [](C c) { return (get_input(c) / (get_input(c).apply_function(kAbs) + 1)).value; }},
      {"Sqrt", lift_function<kSqrt>},
      {"Sub", lift_add_or_subtract<kSubtract>},
      {"Sum", lift_variadic<kAdd>},
      {"Swish", lift_swish},
      {"Tanh", [](C c) { return compute_tanh(get_input(c)).value; }},
      {"TanhOfSoftplus", [](C c) { return compute_tanh_of_softplus(get_input(c)).value; }},
      {"ThresholdedRelu", lift_thresholded_relu},
      {"Where", lift_function<kSelect>},
      {"Xor", [](C c) { return Term{c, lift_function<kEqual>(c)}.is_zero().value; }},
  });
  // clang-format on
}

}  // namespace octavo::lift
