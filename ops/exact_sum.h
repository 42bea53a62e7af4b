// Exact, order-independent summation of floats.
#pragma once

#include <array>
#include <cstdint>

namespace octavo::ops {

// A fixed-point accumulator without rounding, so the result is independent of term order and of thread count.
//
// Every finite float is a multiple of 2^-149 below 2^128. The sum is stored in units of 2^-149 as base-2^32 digits.
// Each digit is an int64, which leaves headroom for the carries of 2^31 terms.
class ExactSum {
 public:
  // `term` is a float, or the exact sum of up to 64 floats.
  void add(double term);
  void add(const ExactSum& addend);
  // Rounds to the nearest double. Infinities and NaN propagate as in float addition.
  double to_double() const;

 private:
  static constexpr int kDigitCount = 10;
  std::array<int64_t, kDigitCount> digits_{};
  double non_finite_sum_ = 0;
};

}  // namespace octavo::ops
