// Pairs of values for the vertical and horizontal axes.
#pragma once

#include <cstdint>

namespace octavo::format {

template <class T>
struct PerAxis {
  T y{};
  T x{};
  bool operator==(const PerAxis&) const = default;
};

using Size = PerAxis<int32_t>;  // a height and a width

}  // namespace octavo::format
