// Sizes that depend on the image size, and are therefore evaluated at run time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "format/size.h"

namespace octavo::format {

using TensorId = int32_t;  // index into the graph's tensors
inline constexpr TensorId kNoTensor = -1;

// One term of a postfix expression over the sizes of earlier tensors, evaluated in double.
struct SizeTerm {
  enum class Kind : uint8_t {
    kConstant,
    kHeight,
    kWidth,  // push
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kMin,
    kMax,  // pop two, push one
    kFloor,
    kCeil,
    kTruncate,
    kToFloat32,  // replace the top
  };
  Kind kind = Kind::kConstant;
  double constant = 0;
  TensorId tensor = kNoTensor;
  bool operator==(const SizeTerm&) const = default;
};
using SizeExpression = std::vector<SizeTerm>;

// How many values a term pops before it pushes one.
constexpr int get_operand_count(SizeTerm::Kind kind) {
  using enum SizeTerm::Kind;
  switch (kind) {
    case kConstant:
    case kHeight:
    case kWidth:
      return 0;
    case kFloor:
    case kCeil:
    case kTruncate:
    case kToFloat32:
      return 1;
    case kAdd:
    case kSubtract:
    case kMultiply:
    case kDivide:
    case kMin:
    case kMax:
      break;
  }
  return 2;
}

// The result of a unary or binary term; `rhs` is unused for a unary one.
double apply_size_term(SizeTerm::Kind kind, double lhs, double rhs = 0);

double evaluate_as_double(const SizeExpression& expression, std::span<const Size> tensor_sizes);

// The value truncated and clamped to the range of int32; NaN gives 0.
int32_t evaluate_as_int(const SizeExpression& expression, std::span<const Size> tensor_sizes);

// Calls `visitor` on each tensor whose size the expression reads.
template <class Expression, class Visitor>
void for_each_tensor(Expression& expression, Visitor&& visitor) {
  for (auto& term : expression) {
    if (term.tensor != kNoTensor) visitor(term.tensor);
  }
}

}  // namespace octavo::format
