// Half-open integer ranges, rectangular regions and rounding division.
#pragma once

#include <algorithm>

namespace octavo::ops {

// The half-open range [begin, end). Rows and columns are in full-image coordinates.
struct Range {
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  bool operator==(const Range&) const = default;
};

inline Range intersect(Range a, Range b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

inline Range compute_hull(Range a, Range b) {
  if (a.empty()) return b;
  if (b.empty()) return a;
  return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

struct Region {
  Range y;
  Range x;
  bool operator==(const Region&) const = default;
};

template <class T>
constexpr T divide_round_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return divide_round_up(value, multiple) * multiple;
}

}  // namespace octavo::ops
