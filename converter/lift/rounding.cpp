#include "converter/lift/rounding.h"

#include <cassert>

#include "converter/lift/decomposed_quantizers.h"

namespace octavo::lift {
namespace {

using ir::Function;

// Veltkamp's split into two terms of 12 significant bits, whose products are exact in float32.
std::pair<Term, Term> split_significand(const Term& x) {
  const Term scaled_value = x * 4097;
  const Term high_part = scaled_value - (scaled_value - x);
  return {high_part, x - high_part};
}

bool is_integer_valued(const Call& call, const Value& value) {
  if (!source::is_float(get_data_type(value))) return true;
  const auto* tensor = std::get_if<TensorView>(&value);
  return tensor != nullptr && has_integer_values(call.builder.network, tensor->id);
}

}  // namespace

Value round_to_nearest(const Call& call, const Value& value) {
  Value result = compute_elementwise(call, Function::kRound, {value});
  if (const auto* tensor = std::get_if<TensorView>(&result)) {
    ir::Node& node = call.builder.network[tensor->id];
    // After an approximate convolution ties are accidental, so a decomposed quantizer's scale may be folded.
    node.op = ir::Elementwise{Function::kRound, !call.builder.network[node.inputs[0]].is_approximate};
  }
  return result;
}

Value round_directed(const Call& call, Symbol::Kind kind, const Value& value) {
  assert(kind == Symbol::Kind::kFloor || kind == Symbol::Kind::kCeil || kind == Symbol::Kind::kTruncate);
  if (is_integer_valued(call, value)) return value;
  if (const auto* constant = std::get_if<ConstantValue>(&value)) {
    Constant result = call.allocator.expand(*constant->array, constant->array->shape);
    for (double& element : result.values) element = format::apply_size_term(kind, element);
    return make_constant_value(std::move(result));
  }
  if (std::holds_alternative<SymbolicTensor>(value)) {
    SymbolicTensor result = std::get<SymbolicTensor>(value);
    for (Symbol& symbol : result.values) symbol = symbol.apply_operation(kind);
    return fold_if_constant(call, std::move(result));
  }
  const auto compute_floor = [](const Term& x) {
    const Term nearest_integer = x.apply_function(Function::kRound);
    return nearest_integer - nearest_integer.apply_function(Function::kGreater, x);
  };
  const Term x{call, value};
  if (kind == Symbol::Kind::kFloor) return compute_floor(x).value;
  if (kind == Symbol::Kind::kCeil) return (compute_floor(x * -1) * -1).value;
  const Term positive_part = compute_floor(x.clamp_min(0));
  return (positive_part - compute_floor((x * -1).clamp_min(0))).value;
}

Value divide_integers(const Call& call, const Value& dividend, const Value& divisor) {
  const DataType type = get_data_type(dividend);
  if (type != DataType::kInt32 && type != DataType::kInt64) {
    source::throw_unsupported("the inputs have type ", type,
                              ", but integer division requires int32 or int64. Dequantize or cast them first");
  }
  const Term a{call, cast_to(call, dividend, DataType::kFloat32)};
  const Term b{call, cast_to(call, divisor, DataType::kFloat32)};
  TensorView quotient = std::get<TensorView>((a / b).truncate().value);
  quotient.type = type;
  return quotient;
}

// Dekker's product gives the rounding error of quotient * divisor. The rounded division can make the quotient too large
// by 1, which shows as a remainder of the wrong sign.
Term compute_floor_remainder(const Term& dividend, const Term& divisor) {
  const Term quotient = (dividend / divisor).floor();
  const Term product = quotient * divisor;
  const auto [quotient_high, quotient_low] = split_significand(quotient);
  const auto [divisor_high, divisor_low] = split_significand(divisor);
  const Term error = quotient_high * divisor_high - product + quotient_high * divisor_low +
                     quotient_low * divisor_high + quotient_low * divisor_low;
  const Term remainder = (dividend - product) - error;
  const Term has_wrong_sign = (remainder * divisor).apply_function(Function::kLess, divisor.make_constant(0));
  return has_wrong_sign.select(remainder + divisor, remainder);
}

}  // namespace octavo::lift
