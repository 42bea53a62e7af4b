// Tests the reductions on values that random graphs rarely contain: ties, cancellation and the limits of float32.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/exact_sum.h"
#include "tests/ops/images.h"
#include "tests/random/random.h"
#include "tests/reference/scalar.h"

namespace octavo::testing {
namespace {

using Limits = std::numeric_limits<float>;

bool is_bit_identical(double a, double b) {
  return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b) || (std::isnan(a) && std::isnan(b));
}

// Returns values with random signs and mantissas, over an exponent range that varies from one value to all of float32.
std::vector<float> generate_extreme_values(Random& random, size_t value_count) {
  const int exponent_range = random.draw_choice({0, 10, 22, 23, 24, 40, 277});
  const int min_exponent = random.draw_int(-150, 127 - exponent_range);
  const int special_percent = random.draw_choice({0, 0, 0, 3, 60});
  std::vector<float> values(value_count);
  for (float& value : values) {
    const float mantissa =
        random.draw_choice({1.F, 2 - 0x1p-23F, random.draw_float(1, 1.99F)}) * random.draw_choice({1.F, 1.F, -1.F});
    value = std::ldexp(mantissa,
                       min_exponent + random.draw_choice({0, exponent_range, random.draw_int(0, exponent_range)}));
    if (!random.draw_bool(special_percent)) continue;
    value = random.draw_choice({0.F, -0.F, Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()});
  }
  return values;
}

double compute_exact_sum(const std::vector<float>& values) {
  ops::ExactSum partial_sums[2];
  for (size_t i = 0; i < values.size(); ++i) partial_sums[i % 2].add(values[i]);
  partial_sums[0].add(partial_sums[1]);
  return partial_sums[0].to_double();
}

TEST_CASE("ExactSum rounds only once") {
  CHECK(compute_exact_sum({Limits::max(), Limits::denorm_min(), -Limits::max()}) == Limits::denorm_min());
  CHECK(compute_exact_sum({1, 0x1p-53F}) == 1);
  CHECK(compute_exact_sum({1, 0x1p-53F, Limits::denorm_min()}) == 1 + 0x1p-52);
  CHECK(compute_exact_sum({-1, -0x1p-52F, -0x1p-53F, Limits::denorm_min()}) == -1 - 0x1p-52);
  CHECK(compute_exact_sum(std::vector<float>(4096, Limits::lowest())) == 4096.0 * Limits::lowest());
  Random random(1);
  for (int iteration = 0; iteration < 3000; ++iteration) {
    const std::vector<float> values = generate_extreme_values(random, random.draw_int(1, 40));
    if (!is_bit_identical(compute_exact_sum(values), reference::compute_exact_sum(values))) FAIL("attempt ", iteration);
  }
}

TEST_CASE("sum_floats is exact for every channel whose result is not NaN") {
  constexpr int kPixelCount = ops::PixelSpan::kMaxPixels;
  constexpr int kChannelCount = 19;
  for (const ops::Isa isa : get_available_isas()) {
    Random random(2);
    int exact_count = 0;
    for (int iteration = 0; iteration < 300; ++iteration) {
      const std::vector<float> values =
          generate_extreme_values(random, kPixelCount * kChannelCount + ops::kTailPaddingElements);
      double sums[ops::PixelSpan::kMaxChannels];
      ops::get_kernels(isa).reductions.sum_floats({values.data(), kPixelCount, kChannelCount, kChannelCount}, sums);
      for (int c = 0; c < kChannelCount; ++c) {
        if (std::isnan(sums[c])) continue;
        ++exact_count;
        ops::ExactSum error;
        error.add(-sums[c]);
        for (int pixel = 0; pixel < kPixelCount; ++pixel) error.add(values[pixel * kChannelCount + c]);
        if (error.to_double() != 0) FAIL(std::string(ops::get_isa_name(isa)), ", attempt ", iteration);
      }
    }
    CHECK(exact_count > 1000);
  }
}

float reduce_reference(std::span<const float> group, ops::GroupReduction reduction) {
  using enum ops::GroupReduction;
  if (reduction == kSum) return reference::reduce_sum(group);
  const float extremum =
      reduction == kMax || reduction == kArgMax ? reference::reduce_max(group) : reference::reduce_min(group);
  if (reduction == kMax || reduction == kMin) return extremum;
  const auto it = std::find(group.begin(), group.end(), extremum);
  return it == group.end() ? 0 : static_cast<float>(it - group.begin());
}

TEST_CASE("reduce_groups equals the reference for every group size and instruction set") {
  Random random(3);
  for (int iteration = 0; iteration < 1400; ++iteration) {
    const int group_size = 1 + iteration % 70;
    const int group_count = random.draw_int(1, 35);
    const auto reduction = random.draw_enum(ops::GroupReduction::kArgMin);
    const std::vector<float> values =
        generate_extreme_values(random, group_count * group_size + ops::kTailPaddingElements);
    for (const ops::Isa isa : get_available_isas()) {
      std::vector<float> actual(group_count + ops::kTailPaddingElements);
      ops::get_kernels(isa).reductions.reduce_groups(values.data(), group_count, group_size, reduction, actual.data());
      for (int group_index = 0; group_index < group_count; ++group_index) {
        if (is_bit_identical(
                actual[group_index],
                reduce_reference(std::span(values).subspan(group_index * group_size, group_size), reduction)))
          continue;
        FAIL(std::string(ops::get_isa_name(isa)), ", attempt ", iteration);
      }
    }
  }
}

}  // namespace
}  // namespace octavo::testing
