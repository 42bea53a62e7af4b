#include "ops/exact_sum.h"

#include <algorithm>
#include <bit>
#include <cassert>
#include <cmath>

namespace octavo::ops {
namespace {

constexpr int kUnitExponent = -149;
constexpr int kDigitBits = 32;
constexpr uint64_t kDigitMask = 0xFFFFFFFF;

// Reduces every digit but the last to 0..2^32 - 1. The last digit carries the sign.
template <size_t DigitCount>
void propagate_carries(std::array<int64_t, DigitCount>& digits) {
  for (size_t i = 0; i + 1 < DigitCount; ++i) {
    digits[i + 1] += digits[i] >> kDigitBits;
    digits[i] &= static_cast<int64_t>(kDigitMask);
  }
}

}  // namespace

void ExactSum::add(double term) {
  if (term == 0) return;
  if (!std::isfinite(term)) {
    non_finite_sum_ += term;
    return;
  }
  constexpr int kFractionBits = 52;
  constexpr int kExponentBias = 1023;
  constexpr uint64_t kLeadingOne = uint64_t{1} << kFractionBits;
  const auto bits = std::bit_cast<uint64_t>(std::abs(term));
  // |term| is mantissa * 2^bit_position units of 2^-149. A right shift discards only zero bits.
  const int bit_position = static_cast<int>(bits >> kFractionBits) - kExponentBias - kFractionBits - kUnitExponent;
  const uint64_t mantissa = ((bits & (kLeadingOne - 1)) | kLeadingOne) >> std::max(-bit_position, 0);
  const int first_digit = std::max(bit_position, 0) / kDigitBits;
  const int shift = std::max(bit_position, 0) % kDigitBits;
  assert(first_digit + 2 < kDigitCount);
  const uint64_t upper_bits = mantissa >> (kDigitBits - shift);
  const int64_t sign = term < 0 ? -1 : 1;
  digits_[first_digit] += sign * static_cast<int64_t>((mantissa << shift) & kDigitMask);
  digits_[first_digit + 1] += sign * static_cast<int64_t>(upper_bits & kDigitMask);
  digits_[first_digit + 2] += sign * static_cast<int64_t>(upper_bits >> kDigitBits);
}

void ExactSum::add(const ExactSum& addend) {
  for (int i = 0; i < kDigitCount; ++i) digits_[i] += addend.digits_[i];
  non_finite_sum_ += addend.non_finite_sum_;
}

double ExactSum::to_double() const {
  if (non_finite_sum_ != 0) return non_finite_sum_;
  // Two leading zero entries allow reading three digits downward from any nonzero digit.
  std::array<int64_t, kDigitCount + 2> digits{};
  std::copy(digits_.begin(), digits_.end(), digits.begin() + 2);
  propagate_carries(digits);
  const bool is_negative = digits.back() < 0;
  if (is_negative) {
    for (int64_t& digit : digits) digit = -digit;
    propagate_carries(digits);
  }
  int top_digit = kDigitCount + 1;
  while (top_digit >= 0 && digits[top_digit] == 0) --top_digit;
  if (top_digit < 0) return 0;
  // The leading 64 bits, with a sticky bit for all lower ones, round to the same double as the full value.
  const int leading_zero_count = std::countl_zero(static_cast<uint32_t>(digits[top_digit]));
  const uint64_t upper_bits =
      (static_cast<uint64_t>(digits[top_digit]) << kDigitBits) | static_cast<uint64_t>(digits[top_digit - 1]);
  const uint64_t lower_bits = static_cast<uint64_t>(digits[top_digit - 2]) << leading_zero_count;
  const bool sticky_bit = (lower_bits & kDigitMask) != 0 || std::any_of(digits.begin(), digits.begin() + top_digit - 2,
                                                                        [](int64_t digit) { return digit != 0; });
  const uint64_t leading_bits = (upper_bits << leading_zero_count) | (lower_bits >> kDigitBits) | (sticky_bit ? 1 : 0);
  const double magnitude =
      std::ldexp(static_cast<double>(leading_bits), (top_digit - 3) * kDigitBits - leading_zero_count + kUnitExponent);
  return is_negative ? -magnitude : magnitude;
}

}  // namespace octavo::ops
