#include "format/size_expression.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <limits>
#include <utility>

#include "format/limits.h"

namespace octavo::format {

double apply_size_term(SizeTerm::Kind kind, double lhs, double rhs) {
  using enum SizeTerm::Kind;
  switch (kind) {
    // clang-format off
    case kAdd: return lhs + rhs;
    case kSubtract: return lhs - rhs;
    case kMultiply: return lhs * rhs;
    case kDivide: return lhs / rhs;
    case kMin: return std::min(lhs, rhs);
    case kMax: return std::max(lhs, rhs);
    case kFloor: return std::floor(lhs);
    case kCeil: return std::ceil(lhs);
    case kTruncate: return std::trunc(lhs);
    case kToFloat32: return static_cast<float>(lhs);
    case kConstant: case kHeight: case kWidth: break;
      // clang-format on
  }
  return lhs;
}

double evaluate_as_double(const SizeExpression& expression, std::span<const Size> tensor_sizes) {
  std::array<double, kMaxSizeStackDepth> stack{};
  size_t depth = 0;
  for (const SizeTerm& term : expression) {
    assert(std::cmp_greater_equal(depth, get_operand_count(term.kind)));
    switch (get_operand_count(term.kind)) {
      case 0:
        assert(depth < stack.size());
        assert(term.kind == SizeTerm::Kind::kConstant || static_cast<size_t>(term.tensor) < tensor_sizes.size());
        stack[depth++] = term.kind == SizeTerm::Kind::kConstant ? term.constant
                         : term.kind == SizeTerm::Kind::kHeight ? tensor_sizes[term.tensor].y
                                                                : tensor_sizes[term.tensor].x;
        break;
      case 1:
        stack[depth - 1] = apply_size_term(term.kind, stack[depth - 1]);
        break;
      default:
        --depth;
        stack[depth - 1] = apply_size_term(term.kind, stack[depth - 1], stack[depth]);
    }
  }
  return stack[0];
}

int32_t evaluate_as_int(const SizeExpression& expression, std::span<const Size> tensor_sizes) {
  const double value = evaluate_as_double(expression, tensor_sizes);
  constexpr double kMaxMagnitude = std::numeric_limits<int32_t>::max();
  return std::isnan(value) ? 0 : static_cast<int32_t>(std::clamp(value, -kMaxMagnitude, kMaxMagnitude));
}

}  // namespace octavo::format
