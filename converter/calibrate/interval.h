// Value intervals and quantiles.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <vector>

namespace octavo::calibrate {

struct Interval {
  double low = 0;
  double high = 0;

  double width() const { return high - low; }
};

// The element whose rank is nearest to `fraction`. `values` is not empty and has no NaN.
inline double find_quantile(std::vector<double> values, double fraction) {
  assert(!values.empty() && fraction >= 0 && fraction <= 1);
  const auto element = values.begin() + std::lround(fraction * static_cast<double>(values.size() - 1));
  std::nth_element(values.begin(), element, values.end());
  return *element;
}

}  // namespace octavo::calibrate
