// The functions of docs/arithmetic.md, operation for operation. xsimd's own differ between instruction sets.
#pragma once

#include <limits>

#include "ops/simd/vectors.h"

namespace octavo::ops::simd {

template <class V>
struct Math {
  using Floats = typename V::Floats;
  // Adding 1.5 * 2^23 rounds off the fraction and leaves the integer in the low mantissa bits.
  static constexpr float kMagicBias = 12582912.0F;

  static OCTAVO_INLINE Floats rint(Floats x) { return (x + Floats(kMagicBias)) - Floats(kMagicBias); }

  static OCTAVO_INLINE Floats clamp(Floats x, Floats low, Floats high) { return V::min(V::max(x, low), high); }

  // x is m * 2^n with m within a factor of sqrt(2) of 1, and log(m) is the series of 2 atanh((m - 1) / (m + 1)).
  static OCTAVO_INLINE Floats log(Floats x) {
    constexpr int32_t kSqrtHalfBits = 0x3F3504F3;
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
    const auto is_denormal = x < Floats(0x1p-126F);
    const auto bits = V::as_int32s(xsimd::abs(xsimd::select(is_denormal, x * Floats(0x1p23F), x)));
    const auto exponent = (bits - kSqrtHalfBits) >> 23;
    const Floats m = V::as_floats(bits - (exponent << 23));
    const Floats n = xsimd::to_float(exponent) - xsimd::select(is_denormal, Floats(23.0F), Floats(0.0F));
    const Floats s = V::divide(m - Floats(1.0F), m + Floats(1.0F));
    const Floats z = s * s;
    Floats p = z * Floats(2.0F / 9) + Floats(2.0F / 7);
    p = p * z + Floats(2.0F / 5);
    p = p * z + Floats(2.0F / 3);
    p = p * z + Floats(2.0F);
    const Floats positive_result = xsimd::select(x == Floats(kInfinity), x, n * Floats(0.693147182F) + p * s);
    return xsimd::select(Floats(0.0F) < x, positive_result,
                         xsimd::select(x == Floats(0.0F), Floats(-kInfinity), Floats(kNaN)));
  }

  // These functions work in place and apply each operation to all N vectors before the next. Each function is one long
  // dependency chain, and the out-of-order window is too small to overlap the chains of consecutive vectors.

  // `sign` is 1 for exp(x) and -1 for exp(-x).
  template <int N>
  static OCTAVO_INLINE void exp(Floats (&x)[N], float sign = 1) {
    Floats biased_exponent[N];
    Floats p[N];
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA {
      x[i] = clamp(x[i] * Floats(sign * 1.44269502F), Floats(-125.0F), Floats(125.0F));
    });
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { biased_exponent[i] = x[i] + Floats(kMagicBias); });
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = x[i] - (biased_exponent[i] - Floats(kMagicBias)); });
    evaluate_polynomial(x, p, 0.00132647273F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1.0F);
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA {
      x[i] = V::as_floats(V::as_int32s(p[i]) + (V::as_int32s(biased_exponent[i]) << 23));
    });
  }

  template <int N>
  static OCTAVO_INLINE void sigmoid(Floats (&x)[N]) {
    exp(x, -1);
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::divide(Floats(1.0F), Floats(1.0F) + x[i]); });
  }

  template <int N>
  static OCTAVO_INLINE void erf(Floats (&x)[N]) {
    Floats t[N];
    Floats p[N];
    Floats gaussian[N];
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA {
      t[i] = V::divide(Floats(1.0F), Floats(1.0F) + Floats(0.3275911F) * xsimd::abs(x[i]));
    });
    evaluate_polynomial(t, p, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = p[i] * t[i]; });
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { gaussian[i] = x[i] * x[i]; });
    exp(gaussian, -1);
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA {
      const Floats magnitude = Floats(1.0F) - p[i] * gaussian[i];
      x[i] = xsimd::select(x[i] < Floats(0.0F), magnitude ^ Floats(-0.0F), magnitude);
    });
  }

  // GELU is max(x, 0) - |x| * Phi(-|x|), and a cubic approximates the fourth root of Phi(-|x|).
  template <int N>
  static OCTAVO_INLINE void approximate_gelu(Floats (&x)[N]) {
    Floats m[N];
    Floats p[N];
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { m[i] = V::min(xsimd::abs(x[i]), Floats(4.0F)); });
    evaluate_polynomial(m, p, 0.012564F, -0.0540478F, -0.168423F, 0.840896F);
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = p[i] * p[i]; });
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = p[i] * p[i]; });
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { x[i] = V::max(Floats(0.0F), x[i]) - m[i] * p[i]; });
  }

  static OCTAVO_INLINE Floats exp(Floats x) {
    Floats single_vector[] = {x};
    exp(single_vector);
    return single_vector[0];
  }

 private:
  template <int N, class Function>
  static OCTAVO_INLINE void for_each_index(Function function) {
    OCTAVO_UNROLL_ALL
    for (int i = 0; i < N; ++i) {
      function(i);
    }
  }

  // By Horner's rule, highest power first.
  template <int N, class... Coefficients>
  static OCTAVO_INLINE void evaluate_polynomial(const Floats (&x)[N], Floats (&p)[N], float leading_coefficient,
                                                Coefficients... coefficients) {
    for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = Floats(leading_coefficient); });
    const auto apply_coefficient = [&](float coefficient) OCTAVO_INLINE_LAMBDA {
      for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = p[i] * x[i]; });
      for_each_index<N>([&](int i) OCTAVO_INLINE_LAMBDA { p[i] = p[i] + Floats(coefficient); });
    };
    (apply_coefficient(coefficients), ...);
  }
};

}  // namespace octavo::ops::simd
