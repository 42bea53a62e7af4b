// Range selection: chooses the interval that the quantizer of each channel covers.
#pragma once

#include "converter/calibrate/image.h"
#include "converter/calibrate/interval.h"

namespace octavo::calibrate {

// The values of one sign in one channel of one crop, modeled as `count` values of the largest magnitude.
struct Tail {
  float magnitude = 0;
  float count = 0;
};

// Statistics of a tensor on one crop, so that range collection stores no tensors.
struct TensorSummary {
  std::vector<Tail> negative;  // for each channel
  std::vector<Tail> positive;
  size_t pixel_count = 0;
  double magnitude = 0;  // the RMS over the channels of the largest magnitude; NaN if any value is not finite
};

TensorSummary summarize_tensor(const Image& tensor);

// Both intervals contain zero, so that zero padding is exact.
struct ChannelRange {
  Interval observed;
  Interval clipped;  // minimizes the sum of the clipping error and the rounding error
};

// One for each channel, from finite summaries. A channel that was zero throughout gets a typical range, since other
// inputs may activate it.
std::vector<ChannelRange> select_ranges(const std::vector<const TensorSummary*>& summaries);

}  // namespace octavo::calibrate
