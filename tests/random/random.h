#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>
#include <utility>

namespace octavo::testing {

// A seeded generator that avoids the standard distributions, whose results differ between libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both bounds are inclusive.
  int draw_int(int low, int high) { return low + static_cast<int>(engine_() % (int64_t{high} - low + 1)); }
  int draw_index(size_t count) { return draw_int(0, static_cast<int>(count) - 1); }
  bool draw_bool(int percent) { return draw_index(100) < percent; }
  float draw_float(float low, float high) {
    return low + (high - low) * static_cast<float>(draw_index(1 << 24)) * 0x1p-24F;
  }

  template <class T>
  T draw_choice(std::initializer_list<T> choices) {
    return choices.begin()[draw_index(choices.size())];
  }
  template <class Container>
  auto draw_element(const Container& choices) {
    return choices[draw_index(choices.size())];
  }
  template <class Enum>
  Enum draw_enum(Enum last) {
    return static_cast<Enum>(draw_int(0, static_cast<int>(last)));
  }
  template <class Container>
  void shuffle(Container& items) {
    for (size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[draw_index(i)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace octavo::testing
