#include "converter/lift/symbol.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <numeric>

#include "converter/source/arrays.h"
#include "converter/source/attributes.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Kind = Symbol::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// The batch size is encoded as the height of this tensor. to_expression() keeps such terms out of the network.
constexpr format::TensorId kBatchTensorId = -2;
constexpr size_t kMaxExtentTerms = 16;
// Integer extents up to this bound are treated as exact in float32, which is true below a million pixels per axis.
constexpr double kMaxExactFloat32Extent = 16.0 * format::kMaxImageDimension;

bool is_commutative(Kind kind) {
  return kind == Kind::kAdd || kind == Kind::kMultiply || kind == Kind::kMin || kind == Kind::kMax;
}

}  // namespace

Symbol::Symbol(double constant)
    : terms_{{Kind::kConstant, constant}},
      example_values_{constant, constant},
      lower_bound_(constant),
      upper_bound_(constant),
      is_integer_(constant == std::floor(constant)) {}

Symbol::Symbol(Kind extent_kind, format::TensorId node, ExampleValues example_values)
    : terms_{{extent_kind, 0, node}},
      example_values_(example_values),
      lower_bound_(1),
      upper_bound_(format::kMaxImageDimension),
      is_integer_(true) {}

Symbol Symbol::from_batch_size(int64_t example_batch_size) {
  return {Kind::kHeight,
          kBatchTensorId,
          {static_cast<double>(example_batch_size), static_cast<double>(7 * example_batch_size)}};
}

const format::SizeExpression& Symbol::to_expression() const {
  if (depends_on_batch()) source::throw_unsupported(kDependsOnBatchMessage);
  return terms_;
}

int64_t Symbol::get_example_value() const { return source::to_integer(example_values_[0]); }

double Symbol::evaluate(std::span<const format::Size> node_sizes, int64_t batch_size) const {
  format::SizeExpression terms = terms_;
  for (format::SizeTerm& term : terms) {
    if (term.tensor == kBatchTensorId) term = {Kind::kConstant, static_cast<double>(batch_size)};
  }
  return format::evaluate_as_double(terms, node_sizes);
}

bool Symbol::depends_on(Kind extent_kind) const {
  return std::any_of(terms_.begin(), terms_.end(), [&](const format::SizeTerm& term) {
    return term.kind == extent_kind && term.tensor != kBatchTensorId;
  });
}

bool Symbol::depends_on_batch() const {
  return std::any_of(terms_.begin(), terms_.end(),
                     [](const format::SizeTerm& term) { return term.tensor == kBatchTensorId; });
}

std::optional<Symbol> Symbol::factor_out_batch() const {
  Symbol result = *this;
  std::vector<int> batch_exponents;  // the operand stack, with the exponent of the batch size in each
  for (format::SizeTerm& term : result.terms_) {
    const int operand_count = format::get_operand_count(term.kind);
    assert(std::ssize(batch_exponents) >= operand_count);
    const int batch_exponent = term.tensor == kBatchTensorId
                                   ? 1
                                   : std::accumulate(batch_exponents.end() - operand_count, batch_exponents.end(), 0);
    if (operand_count > 0 && batch_exponent > 0 && term.kind != Kind::kMultiply) return std::nullopt;
    batch_exponents.resize(batch_exponents.size() - operand_count);
    batch_exponents.push_back(batch_exponent);
    if (term.tensor == kBatchTensorId) term = {Kind::kConstant, 1};
  }
  assert(batch_exponents.size() == 1);
  if (batch_exponents[0] != 1) return std::nullopt;
  result.lower_bound_ = -kInfinity;
  result.upper_bound_ = kInfinity;
  return result;
}

Symbol Symbol::as_extent(Kind extent_kind, format::TensorId node) const {
  if (is_constant()) return *this;
  if (upper_bound_ < 2) return 1;
  if (to_expression().size() > kMaxExtentTerms || !is_integer_) return {extent_kind, node, example_values_};
  Symbol extent = *this;
  extent.lower_bound_ = std::max(lower_bound_, 1.0);
  extent.upper_bound_ = std::clamp<double>(format::kMaxImageDimension, extent.lower_bound_, upper_bound_);
  return extent;
}

Symbol Symbol::abs() const { return clamp_min(*this * -1); }

// Each operation is monotonic in each operand, so the new bounds are among its results on the operands' bounds.
Symbol Symbol::append_operation(Kind kind, const Symbol* rhs) const {
  assert(format::get_operand_count(kind) == (rhs != nullptr ? 2 : 1));
  const Symbol& operand = rhs != nullptr ? *rhs : *this;
  Symbol result = *this;
  for (size_t i = 0; i < example_values_.size(); ++i)
    result.example_values_[i] = format::apply_size_term(kind, example_values_[i], operand.example_values_[i]);
  const std::array bound_candidates{format::apply_size_term(kind, lower_bound_, operand.lower_bound_),
                                    format::apply_size_term(kind, lower_bound_, operand.upper_bound_),
                                    format::apply_size_term(kind, upper_bound_, operand.lower_bound_),
                                    format::apply_size_term(kind, upper_bound_, operand.upper_bound_)};
  const bool may_divide_by_zero = kind == Kind::kDivide && operand.lower_bound_ <= 0 && operand.upper_bound_ >= 0;
  const bool is_unbounded = may_divide_by_zero || std::any_of(bound_candidates.begin(), bound_candidates.end(),
                                                              [](double value) { return std::isnan(value); });
  result.lower_bound_ = is_unbounded ? -kInfinity : *std::min_element(bound_candidates.begin(), bound_candidates.end());
  result.upper_bound_ = is_unbounded ? kInfinity : *std::max_element(bound_candidates.begin(), bound_candidates.end());
  if (result.lower_bound_ == result.upper_bound_) return result.lower_bound_;

  const bool is_rounding = kind == Kind::kFloor || kind == Kind::kCeil || kind == Kind::kTruncate;
  result.is_integer_ = is_rounding || (is_integer_ && operand.is_integer_ && kind != Kind::kDivide);
  if (is_integer_ && operand.is_constant() && operand.is_integer_ && result.merge_constant(kind, operand.lower_bound_))
    return result;
  if (rhs != nullptr) result.terms_.insert(result.terms_.end(), rhs->terms_.begin(), rhs->terms_.end());
  result.terms_.push_back({kind});
  if (std::ssize(result.terms_) > format::kMaxSizeTerms) {
    source::throw_unsupported("a size formula has ", result.terms_.size(), " terms, which is past the limit of ",
                              format::kMaxSizeTerms, ". Export the model with a fixed size");
  }
  return result;
}

// (x + 2) + 3 is x + 5, (x * 2) * 3 is x * 6 and (x * 6) / 3 is x * 2, so that equal sizes get equal formulas.
bool Symbol::merge_constant(Kind kind, double constant) {
  if (terms_.size() < 3 || terms_[terms_.size() - 2].kind != Kind::kConstant) return false;
  const Kind last_kind = terms_.back().kind;
  double& last_constant = terms_[terms_.size() - 2].constant;
  const bool is_same_operation = kind == last_kind && (kind == Kind::kAdd || kind == Kind::kMultiply);
  const bool cancels_multiply =
      kind == Kind::kDivide && last_kind == Kind::kMultiply && std::fmod(last_constant, constant) == 0;
  if (!is_same_operation && !cancels_multiply) return false;
  last_constant = format::apply_size_term(kind, last_constant, constant);
  is_integer_ = true;
  if (last_constant == (last_kind == Kind::kAdd ? 0 : 1)) terms_.resize(terms_.size() - 2);
  return true;
}

Symbol Symbol::apply_operation(Kind unary_kind) const {
  if (is_constant()) return format::apply_size_term(unary_kind, example_values_[0]);
  const bool is_exact =
      unary_kind != Kind::kToFloat32 || std::max(-lower_bound_, upper_bound_) <= kMaxExactFloat32Extent;
  return is_integer_ && is_exact ? *this : append_operation(unary_kind, nullptr);
}

Symbol Symbol::apply_operation(Kind binary_kind, const Symbol& rhs) const {
  if (is_constant() && rhs.is_constant())
    return format::apply_size_term(binary_kind, example_values_[0], rhs.example_values_[0]);
  if (is_constant() && is_commutative(binary_kind)) return rhs.apply_operation(binary_kind, *this);
  if (binary_kind == Kind::kSubtract && rhs.is_constant()) return *this + -rhs.example_values_[0];
  if (binary_kind == Kind::kSubtract && has_same_formula(rhs)) return 0;
  if (binary_kind == Kind::kAdd && rhs.equals_constant(0)) return *this;
  if ((binary_kind == Kind::kMultiply || binary_kind == Kind::kDivide) && rhs.equals_constant(1)) return *this;
  if (binary_kind == Kind::kMin || binary_kind == Kind::kMax) {
    if (has_same_formula(rhs) || upper_bound_ <= rhs.lower_bound_) return binary_kind == Kind::kMin ? *this : rhs;
    if (rhs.upper_bound_ <= lower_bound_) return binary_kind == Kind::kMin ? rhs : *this;
  }
  return append_operation(binary_kind, &rhs);
}

}  // namespace octavo::lift
