// Which input positions an output position reads. Every function expects validated attributes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "format/operators.h"

namespace octavo::format {

// Returns `window` with a "same" mode replaced by explicit padding.
WindowParams resolve_padding(const WindowParams& window, int32_t input_size);

// The number of window positions along an axis; 0 if the input is too small.
int32_t compute_window_output_length(const WindowParams& window, int32_t input_size, bool ceil_mode = false);

// The formula behind compute_window_output_length(), for any type with + / floor ceil and min, such as a symbolic size.
// The result is below 1 if the input is too small.
template <class Number>
Number count_windows(const WindowParams& window, const Number& input_size, bool ceil_mode) {
  using std::ceil, std::floor, std::min;
  if (window.padding != Padding::kExplicit) return window.stride == 1 ? input_size : ceil(input_size / window.stride);
  const int32_t length_change = window.pad_begin + window.pad_end - (window.kernel - 1) * window.dilation;
  if (window.stride == 1) return input_size + length_change;
  const Number stride_count = (input_size + (length_change - 1)) / window.stride;
  if (!ceil_mode) return floor(stride_count) + 1;
  // A window that would start in the end padding is dropped.
  return min(ceil(stride_count) + 1, ceil((input_size + window.pad_begin) / window.stride));
}

// The input range [begin, end) of one output of an adaptive pool, as in PyTorch. Adjacent bins may overlap.
struct Bin {
  int32_t begin;
  int32_t end;
};
Bin get_adaptive_bin(int32_t input_size, int32_t output_size, int32_t output_index);

// The input index that a PadSlice reads for a `position` that may be out of bounds, or -1 for its constant.
int32_t resolve_border_index(PadSlice::Border border, int64_t position, int32_t input_size);

// The input samples that one output index of a Resize reads: 1, 2 or 4, depending only on the filter. The indices are
// clamped to the input, and are non-decreasing across both taps and output indices.
struct ResizeTaps {
  int32_t count = 0;
  std::array<int32_t, 4> index{};
  std::array<float, 4> weight{};
};
ResizeTaps compute_resize_taps(const Resize& resize, float scale, int32_t input_size, int32_t output_size,
                               int32_t output_index);

}  // namespace octavo::format
