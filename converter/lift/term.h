// Operator overloads for element-wise expressions on values of any kind.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

struct Term {
  using Function = ir::Function;

  const Call& call;
  Value value;

  Term apply_function(Function function) const { return {call, compute_elementwise(call, function, {value})}; }
  Term apply_function(Function function, const Term& rhs) const {
    return {call, compute_elementwise(call, function, {value, rhs.value})};
  }
  Term select(const Term& if_true, const Term& if_false) const {
    return {call, compute_elementwise(call, Function::kSelect, {value, if_true.value, if_false.value})};
  }
  Term make_constant(double constant) const { return {call, make_scalar(constant)}; }

  Term operator+(const Term& rhs) const { return apply_function(Function::kAdd, rhs); }
  Term operator-(const Term& rhs) const { return apply_function(Function::kSubtract, rhs); }
  Term operator*(const Term& rhs) const { return apply_function(Function::kMultiply, rhs); }
  Term operator/(const Term& rhs) const { return apply_function(Function::kDivide, rhs); }
  Term operator+(double constant) const { return *this + make_constant(constant); }
  Term operator*(double constant) const { return *this * make_constant(constant); }
  Term clamp_min(double bound) const { return apply_function(Function::kMax, make_constant(bound)); }
  Term clamp_max(double bound) const { return apply_function(Function::kMin, make_constant(bound)); }
  Term sigmoid() const { return apply_function(Function::kSigmoid); }
  Term is_zero() const { return apply_function(Function::kEqual, make_constant(0)); }
  Term floor() const { return {call, round_directed(call, Symbol::Kind::kFloor, value)}; }
  Term truncate() const { return {call, round_directed(call, Symbol::Kind::kTruncate, value)}; }
};

}  // namespace octavo::lift
