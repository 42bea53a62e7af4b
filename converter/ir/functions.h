// The element-wise functions of the IR, and the table of their properties.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

#include "format/instructions.h"

namespace octavo::ir {

enum class Function : uint8_t {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMin,
  kMax,
  kPRelu,
  kGreater,
  kLess,
  kEqual,
  kSelect,  // condition, if true, if false
  kAbs,
  kSqrt,
  kExp,
  kSigmoid,
  kErf,
  kLog,
  kApproximateGelu,  // within 6e-4 of GELU; only calibration creates it
  kRound,
  kToFloat,  // the identity; forces storage as unscaled floats
};

struct FunctionTraits {
  const char* name;
  int operand_count;
  bool is_commutative;
  // Whether f(a * s, b * s) == f(a, b) * s for s > 0. For PRelu, b is not scaled.
  bool preserves_scale;
  std::optional<format::InstructionKind> instruction_kind;  // if one epilogue instruction computes it
  double (*evaluate)(double a, double b, double c);
};

inline FunctionTraits get_function_traits(Function function) {
  using enum Function;
  using Kind = format::InstructionKind;
  using D = double;
  switch (function) {
    // clang-format off
    case kAdd:      return {"Add",      2, true,  true,  Kind::kAdd,      [](D a, D b, D) { return a + b; }};
    case kSubtract: return {"Subtract", 2, false, true,  Kind::kSubtract, [](D a, D b, D) { return a - b; }};
    case kMultiply: return {"Multiply", 2, true,  false, Kind::kMultiply, [](D a, D b, D) { return a * b; }};
    case kDivide:   return {"Divide",   2, false, false, Kind::kDivide,   [](D a, D b, D) { return a / b; }};
    case kMin:      return {"Min",      2, true,  true,  Kind::kMin,      [](D a, D b, D) { return a < b ? a : b; }};
    case kMax:      return {"Max",      2, true,  true,  Kind::kMax,      [](D a, D b, D) { return a > b ? a : b; }};
    case kPRelu:    return {"PRelu",    2, false, true,  Kind::kPRelu,    [](D a, D b, D) { return a < 0 ? a * b : a; }};
    case kGreater:  return {"Greater",  2, false, false, Kind::kGreater,  [](D a, D b, D) { return a > b ? 1. : 0.; }};
    case kLess:     return {"Less",     2, false, false, Kind::kLess,     [](D a, D b, D) { return a < b ? 1. : 0.; }};
    case kEqual:    return {"Equal",    2, true,  false, Kind::kEqual,    [](D a, D b, D) { return a == b ? 1. : 0.; }};
    case kSelect:   return {"Select",   3, false, false, Kind::kSelect,   [](D a, D b, D c) { return a != 0 ? b : c; }};
    case kAbs:      return {"Abs",      1, false, true,  Kind::kAbs,      [](D a, D, D) { return std::abs(a); }};
    case kSqrt:     return {"Sqrt",     1, false, false, Kind::kSqrt,     [](D a, D, D) { return std::sqrt(a); }};
    case kExp:      return {"Exp",      1, false, false, Kind::kExp,      [](D a, D, D) { return std::exp(a); }};
    case kSigmoid:  return {"Sigmoid",  1, false, false, Kind::kSigmoid,  [](D a, D, D) { return 1 / (1 + std::exp(-a)); }};
    case kErf:      return {"Erf",      1, false, false, Kind::kErf,      [](D a, D, D) { return std::erf(a); }};
    case kLog:      return {"Log",      1, false, false, Kind::kLog,      [](D a, D, D) { return std::log(a); }};
    case kApproximateGelu:
      return {"ApproximateGelu", 1, false, false, Kind::kApproximateGelu, [](D a, D, D) { return a * std::erfc(-a / std::sqrt(2)) / 2; }};
    case kRound:    return {"Round",    1, false, false, std::nullopt,    [](D a, D, D) { return std::nearbyint(a); }};
    case kToFloat:  break;
      // clang-format on
  }
  return {"ToFloat", 1, false, false, std::nullopt, [](D a, D, D) { return a; }};
}

inline double evaluate_function(Function function, double a, double b = 0, double c = 0) {
  return get_function_traits(function).evaluate(a, b, c);
}
inline bool is_commutative(Function function) { return get_function_traits(function).is_commutative; }
inline int get_operand_count(Function function) { return get_function_traits(function).operand_count; }

}  // namespace octavo::ir
