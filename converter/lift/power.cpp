// Pow, as products where the exponent allows and as exp(y * log(x)) elsewhere.
#include <cassert>
#include <cmath>

#include "converter/lift/rounding.h"

namespace octavo::lift {
namespace {

using ir::Function;

constexpr double kMaxProductExponent = 64;

// `exponent` must be a positive multiple of 0.5.
Term raise_by_products(const Term& base, double exponent) {
  assert(exponent > 0 && std::fmod(exponent, 0.5) == 0);
  if (exponent == 0.5) return base.apply_function(Function::kSqrt);
  if (exponent == 1) return base;
  if (std::fmod(exponent, 2) != 0) return raise_by_products(base, exponent - 1) * base;
  const Term root = raise_by_products(base, exponent / 2);
  return root * root;
}

Term raise_by_logarithm(const Term& base, const Term& exponent) {
  return (base.apply_function(Function::kLog) * exponent).apply_function(Function::kExp);
}

// Exp never returns 0, infinity or NaN, so the square root supplies the result for a base that is not positive.
Term raise_to_fraction(const Term& base, double exponent) {
  const Term root = base.apply_function(Function::kSqrt);
  const Term nonpositive_result = exponent > 0 ? root : base.make_constant(1) / root;
  return base.apply_function(Function::kGreater, base.make_constant(0))
      .select(raise_by_logarithm(base, base.make_constant(exponent)), nonpositive_result);
}

Term is_integer(const Term& x) { return x.apply_function(Function::kRound).apply_function(Function::kEqual, x); }

// C's pow() for finite operands.
Term raise_to_tensor(const Term& base, const Term& exponent) {
  using enum Function;
  const Term zero = base.make_constant(0);
  const Term one = base.make_constant(1);
  const Term has_integer_exponent = is_integer(exponent);
  const Term magnitude = base.apply_function(kAbs);
  const Term exponent_magnitude = exponent.apply_function(kAbs);
  const Term estimate = raise_by_logarithm(magnitude, exponent_magnitude);
  // A power of integers is an integer or its reciprocal, so the error of Exp and Log is rounded away.
  const Term power = (is_integer(base) * has_integer_exponent).select(estimate.apply_function(kRound), estimate);
  const Term needs_power =
      magnitude.apply_function(kGreater, zero) * exponent_magnitude.apply_function(kEqual, one).is_zero();
  const Term positive_power = needs_power.select(power, magnitude);
  const Term unsigned_result = exponent.apply_function(kLess, zero).select(one / positive_power, positive_power);
  const Term sign_if_negative = has_integer_exponent.select(
      is_integer(exponent * 0.5).select(one, base.make_constant(-1)), base.apply_function(kSqrt));
  return exponent.is_zero().select(one,
                                   unsigned_result * base.apply_function(kLess, zero).select(sign_if_negative, one));
}

ConstantValue fold_power(const Call& call) {
  const Shape shape = source::broadcast_shapes(call.get_constant(0).shape, call.get_constant(1).shape);
  Constant result = call.allocator.expand(call.get_constant(0), shape);
  const Constant exponents = call.allocator.expand(call.get_constant(1), shape);
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = source::cast_value(std::pow(result.values[i], exponents.values[i]), result.type);
  }
  return make_constant_value(std::move(result));
}

Term raise_to_power(const Term& base, const Value& exponent_value) {
  const Call& call = base.call;
  const Term exponent{call, cast_to(call, exponent_value, DataType::kFloat32)};
  const auto* constant = std::get_if<ConstantValue>(&exponent.value);
  if (constant == nullptr || constant->array->values.size() != 1) return raise_to_tensor(base, exponent);
  const double value = constant->array->values[0];
  const double magnitude = std::abs(value);
  if (magnitude > 0 && magnitude <= kMaxProductExponent && std::fmod(magnitude, 0.5) == 0) {
    const Term result = raise_by_products(base, magnitude);
    return value > 0 ? result : base.make_constant(1) / result;
  }
  return value == std::floor(value) ? raise_to_tensor(base, exponent) : raise_to_fraction(base, value);
}

}  // namespace

Value lift_pow(const Call& call) {
  if (call.is_input<ConstantValue>(0) && call.is_input<ConstantValue>(1)) return fold_power(call);
  const DataType type = get_data_type(call.get_value(0));
  const Value base = source::is_float(type) ? call.get_value(0) : cast_to(call, call.get_value(0), DataType::kFloat64);
  const Value result = raise_to_power({call, base}, call.get_value(1)).value;
  return source::is_float(type) ? result : cast_to(call, result, type);
}

}  // namespace octavo::lift
