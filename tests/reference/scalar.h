// The scalar functions that docs/arithmetic.md defines.
#pragma once

#include <array>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace octavo::reference {

inline float select_max(float p, float q) { return p > q ? p : q; }
inline float select_min(float p, float q) { return p < q ? p : q; }
inline float clamp_value(float x, float low, float high) { return select_min(select_max(x, low), high); }
inline float round_to_nearest_even(float p) { return (p + 12582912.F) - 12582912.F; }

inline float quantize_value(float x, int low, int high) {
  return round_to_nearest_even(clamp_value(x, static_cast<float>(low), static_cast<float>(high)));
}

inline float evaluate_polynomial(float x, float leading_coefficient, std::initializer_list<float> coefficients) {
  float sum = leading_coefficient;
  for (const float coefficient : coefficients) sum = sum * x + coefficient;
  return sum;
}

inline float compute_exp(float x) {
  const float t = clamp_value(x * 1.44269502F, -125, 125);
  const float n = round_to_nearest_even(t);
  const float p =
      evaluate_polynomial(t - n, 0.00132647273F, {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1});
  return p * std::ldexp(1.F, static_cast<int>(n));
}

inline float compute_log(float x) {
  if (!(x > 0) || std::isinf(x)) return std::log(x);
  int n = 0;
  float m = std::frexp(x, &n);
  if (m < 0.707106769F) {
    m *= 2;
    --n;
  }
  const float s = (m - 1) / (m + 1);
  return static_cast<float>(n) * 0.693147182F + evaluate_polynomial(s * s, 2.F / 9, {2.F / 7, 2.F / 5, 2.F / 3, 2}) * s;
}

inline float compute_erf(float x) {
  const float m = std::abs(x);
  const float t = 1 / (1 + 0.3275911F * m);
  const float p = evaluate_polynomial(t, 1.061405429F, {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) * t;
  const float magnitude = 1 - p * compute_exp(-(m * m));
  return x < 0 ? -magnitude : magnitude;
}

inline float approximate_gelu(float x) {
  const float m = select_min(std::abs(x), 4);
  const float p = evaluate_polynomial(m, 0.012564F, {-0.0540478F, -0.168423F, 0.840896F});
  return select_max(0, x) - m * ((p * p) * (p * p));
}

inline float reduce_max(std::span<const float> values) {
  float max_value = -std::numeric_limits<float>::infinity();
  for (const float value : values) max_value = select_max(value, max_value);
  return max_value + 0.F;
}

inline float reduce_min(std::span<const float> values) {
  float min_value = std::numeric_limits<float>::infinity();
  for (const float value : values) min_value = select_min(value, min_value);
  return min_value + 0.F;
}

inline float reduce_sum(std::span<const float> values) {
  std::array<float, 16> partial_sums{};
  for (size_t i = 0; i < values.size(); ++i) partial_sums[i % 16] += values[i];
  for (size_t half_width = 8; half_width > 0; half_width /= 2) {
    for (size_t i = 0; i < half_width; ++i) partial_sums[i] += partial_sums[i + half_width];
  }
  return partial_sums[0];
}

// The double nearest to the exact sum (Shewchuk's algorithm). `partials` are non-overlapping doubles in increasing
// magnitude; each addition stores its rounding error as one of them.
inline double compute_exact_sum(std::span<const float> values) {
  const auto compute_two_sum = [](double a, double b) {
    const double sum = a + b;
    const double b_virtual = sum - a;
    return std::pair(sum, (a - (sum - b_virtual)) + (b - b_virtual));
  };
  double naive_sum = 0;
  for (const float value : values) naive_sum += value;
  if (!std::isfinite(naive_sum)) return naive_sum;
  std::vector<double> partials;
  for (double carry : values) {
    for (double& partial : partials) std::tie(carry, partial) = compute_two_sum(carry, partial);
    partials.push_back(carry);
    std::erase(partials, 0.0);
  }
  double total = 0;
  double error = 0;
  for (; !partials.empty() && error == 0; partials.pop_back())
    std::tie(total, error) = compute_two_sum(total, partials.back());
  // An apparent rounding tie is broken by a remaining partial with the sign of `error`.
  const bool is_past_tie =
      !partials.empty() && (partials.back() < 0) == (error < 0) && (total + 2 * error) - total == 2 * error;
  return is_past_tie ? total + 2 * error : total;
}

}  // namespace octavo::reference
