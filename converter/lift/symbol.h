// A number that may depend on the image size or the batch size.
#pragma once

#include <array>
#include <optional>

#include "format/size_expression.h"

namespace octavo::lift {

inline constexpr const char* kDependsOnBatchMessage =
    "the result depends on the batch size, but batch items must be independent. Export the model with a batch of 1";

// A symbol is a formula that the file stores and the runtime evaluates. It tracks bounds that are valid at every size,
// and becomes a constant when they are equal: `size == -1` folds, while `size % 8 == 0` does not.
//
// It also has a value at two example sizes. The first is the model's stored size, or a large and highly divisible one,
// and determines how a Reshape regroups elements. The second is a multiple of the first, and reveals which values
// depend on the input size. Example values prove nothing, so every conclusion drawn from them must go through
// Builder::require_equal() or Builder::specialize_size().
class Symbol {
 public:
  using Kind = format::SizeTerm::Kind;
  using ExampleValues = std::array<double, 2>;

  Symbol(double constant = 0);  // NOLINT(google-explicit-constructor): allows mixed arithmetic
  Symbol(Kind extent_kind, format::TensorId node, ExampleValues example_values);
  static Symbol from_batch_size(int64_t example_batch_size);

  // Throws if the formula contains the batch size, since the runtime processes each item separately.
  const format::SizeExpression& to_expression() const;
  const ExampleValues& example_values() const { return example_values_; }
  int64_t get_example_value() const;  // at the first example size
  // The value for the given sizes of the nodes and the batch.
  double evaluate(std::span<const format::Size> node_sizes, int64_t batch_size) const;
  bool is_constant() const { return terms_.size() == 1 && terms_[0].kind == Kind::kConstant; }
  bool equals_constant(double constant) const { return is_constant() && example_values_[0] == constant; }
  bool is_dynamic() const { return example_values_[0] != example_values_[1]; }
  bool depends_on(Kind extent_kind) const;
  bool depends_on_batch() const;
  int64_t get_footprint() const { return 3 * std::ssize(terms_); }  // in doubles
  // Structural equality. Different formulas may still be equal at every size.
  bool has_same_formula(const Symbol& rhs) const { return terms_ == rhs.terms_; }

  // If the formula is batch size * x, with x independent of the batch, returns x with the product's example values.
  std::optional<Symbol> factor_out_batch() const;
  // The symbol as the height or width of `node`. A long formula is replaced by a reference to that node's extent.
  Symbol as_extent(Kind extent_kind, format::TensorId node) const;

  Symbol apply_operation(Kind unary_kind) const;
  Symbol apply_operation(Kind binary_kind, const Symbol& rhs) const;
  Symbol floor() const { return apply_operation(Kind::kFloor); }
  Symbol ceil() const { return apply_operation(Kind::kCeil); }
  Symbol clamp_min(const Symbol& bound) const { return apply_operation(Kind::kMax, bound); }
  Symbol clamp_max(const Symbol& bound) const { return apply_operation(Kind::kMin, bound); }
  Symbol abs() const;
  Symbol is_positive() const { return ceil().clamp_min(0).clamp_max(1); }  // 1 or 0

 private:
  Symbol append_operation(Kind kind, const Symbol* rhs) const;
  bool merge_constant(Kind kind, double constant);

  format::SizeExpression terms_;
  ExampleValues example_values_;
  double lower_bound_;
  double upper_bound_;
  bool is_integer_;
};

inline Symbol operator+(const Symbol& a, const Symbol& b) { return a.apply_operation(Symbol::Kind::kAdd, b); }
inline Symbol operator-(const Symbol& a, const Symbol& b) { return a.apply_operation(Symbol::Kind::kSubtract, b); }
inline Symbol operator*(const Symbol& a, const Symbol& b) { return a.apply_operation(Symbol::Kind::kMultiply, b); }
inline Symbol operator/(const Symbol& a, const Symbol& b) { return a.apply_operation(Symbol::Kind::kDivide, b); }

}  // namespace octavo::lift
