// Limits on the integer weights of one output channel.
//
// Without VNNI, the fastest x86 kernel adds four products in int16: of elements 0, 1, 4 and 5 of every eight in a
// kernel row of one input tensor, and of elements 2, 3, 6 and 7. The depthwise kernel adds six: of two input rows in
// three consecutive taps, where a tap is one column of four rows. The runtime selects these kernels only if the
// positive weights of each such sum total at most 128 and the negative ones at least -128, so that no input overflows
// it. The weights of layers that would gain are bounded accordingly. The file does not record this, and no result
// depends on it.
#pragma once

#include <span>

#include "converter/calibrate/layer.h"

namespace octavo::calibrate {

// A weight's index is its position in the filter of an ir::Conv, before channels are split.
class WeightBound {
 public:
  WeightBound(const ir::Conv& conv, const Layer& layer);

  // The minimum scale at which `filter` divided by it is within all limits.
  double compute_min_scale(std::span<const double> filter) const;

  // The magnitudes that the positive and the negative weights of each int16 sum may still add.
  using Budget = std::vector<int32_t>;
  Budget make_budget() const;
  // Clamps integer_weight to what `budget` allows, and subtracts the result from `budget`.
  double allocate_weight(size_t index, double integer_weight, Budget& budget) const;

 private:
  struct Weight {
    int32_t copy_count = 1;
    // For each copy, its sum's index for positive weights in a Budget. That for negative weights is the next.
    std::vector<size_t> budget_indices;
  };

  void add_tensor(const ir::Conv& conv, size_t first_channel, std::span<const ChannelCopy> copies);
  void add_depthwise_sums(const ir::Conv& conv);

  std::vector<Weight> weights_;
  size_t budget_size_ = 0;
};

}  // namespace octavo::calibrate
