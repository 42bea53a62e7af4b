// Seeded random numbers that are identical on every platform.
#pragma once

#include <cassert>
#include <cstdint>
#include <numbers>
#include <random>

namespace octavo::calibrate {

// The C++ standard specifies its engines but not its distributions, so those would make the output platform-dependent.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t draw_index(size_t count) {
    assert(count > 0);
    return engine_() % count;
  }
  bool draw_bool() { return draw_index(2) == 0; }
  float draw_uniform(float low, float high) {
    return low + (high - low) * static_cast<float>(draw_index(1 << 24)) / (1 << 24);
  }

  // Approximately standard normal: the scaled sum of four uniform values, which needs no libm function.
  float draw_normal() {
    const uint64_t bits = engine_();
    const uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return (static_cast<float>(sum) / 0xffff - 2) * std::numbers::sqrt3_v<float>;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace octavo::calibrate
