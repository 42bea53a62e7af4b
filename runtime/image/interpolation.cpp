#include "runtime/image/interpolation.h"

#include <algorithm>
#include <cassert>

namespace octavo::image {
namespace {

// In half pixels from the image edge.
int get_first_sample_offset(Spacing spacing) { return spacing.is_centered ? spacing.pitch : 1; }

}  // namespace

Interpolation::Interpolation(const format::ImageScale& scale, Spacing input_spacing, Spacing output_spacing)
    : stride_(2 * scale.denominator * output_spacing.pitch),
      origin_((get_first_sample_offset(output_spacing) + 2 * scale.shift) * scale.denominator -
              get_first_sample_offset(input_spacing) * scale.numerator),
      denominator_(2 * scale.numerator * input_spacing.pitch) {
  assert(stride_ > 0);
  if (denominator_ % stride_ != 0 || denominator_ / stride_ > ops::pixels::kMaxUpsampleFactor) return;
  factor_ = static_cast<int>(denominator_ / stride_);
  for (int phase = 0; phase < factor_; ++phase)
    weights_[phase] = get_weight(get_remainder(0) % stride_ + phase * stride_);
}

int64_t Interpolation::get_remainder(int output_index) const {
  const int64_t remainder = (output_index * stride_ + origin_) % denominator_;
  return remainder < 0 ? remainder + denominator_ : remainder;
}

Interpolation::Position Interpolation::get_position(int output_index) const {
  const int64_t remainder = get_remainder(output_index);
  return {static_cast<int>((output_index * stride_ + origin_ - remainder) / denominator_), get_weight(remainder)};
}

ops::Range Interpolation::get_source_range(ops::Range outputs) const {
  return {get_position(outputs.begin).index, get_position(outputs.end - 1).index + 2};
}

// The aligned source range must also fit in kMaxChunkPixels pixels.
int Interpolation::get_max_chunk_size() const {
  return static_cast<int>(
      std::clamp<int64_t>((kMaxChunkPixels - 2 * kPixelGroupSize) * denominator_ / stride_, 1, kMaxChunkPixels));
}

ops::Range Interpolation::get_aligned_source_range(ops::Range outputs) const {
  const ops::Range source_range = get_source_range(outputs);
  return {source_range.begin,
          source_range.begin + ops::round_up(source_range.size() - 1, kPixelGroupSize) + kPixelGroupSize};
}

float* Interpolation::interpolate_row(const PixelKernels& kernels, const float* sources, ops::Range outputs,
                                      float* output_plane) const {
  int64_t remainder = get_remainder(outputs.begin);
  if (factor_ != 0) {
    kernels.upsample_linear(sources, get_aligned_source_range(outputs).size() - kPixelGroupSize, factor_, weights_,
                            output_plane);
    return output_plane + remainder / stride_;
  }
  for (int i = 0; i < outputs.size(); ++i, remainder += stride_) {
    for (; remainder >= denominator_; remainder -= denominator_) ++sources;
    output_plane[i] = sources[0] + (sources[1] - sources[0]) * get_weight(remainder);
  }
  return output_plane;
}

}  // namespace octavo::image
