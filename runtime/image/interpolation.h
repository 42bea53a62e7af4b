// Linear interpolation along one axis, for the channels that bypass the network and for subsampled chroma.
#pragma once

#include <cstdint>

#include "format/image_size.h"
#include "ops/range.h"
#include "runtime/image/planes.h"

namespace octavo::image {

// A plane's sample grid along one axis: one sample per `pitch` pixels, co-sited with the first or centered between two.
struct Spacing {
  int pitch = 1;
  bool is_centered = false;

  // Returns the samples whose first covered pixel is in `pixels`.
  ops::Range get_sample_range(ops::Range pixels) const {
    return {ops::divide_round_up(pixels.begin, pitch), ops::divide_round_up(pixels.end, pitch)};
  }
};

// Positions are computed in integers, so a sample's value does not depend on the tiling.
class Interpolation {
 public:
  // Interpolates from a plane of the input image to a plane of the output image.
  explicit Interpolation(const format::ImageScale& scale, Spacing input_spacing = {}, Spacing output_spacing = {});

  // output = lerp(input[index], input[index + 1], weight). Either index may be outside the image.
  struct Position {
    int index;
    float weight;
  };
  Position get_position(int output_index) const;
  ops::Range get_source_range(ops::Range outputs) const;

  // The maximum number of outputs per interpolate_row() call.
  int get_max_chunk_size() const;
  // Returns the inputs that interpolate_row() reads: the source range, extended to a multiple of kPixelGroupSize.
  ops::Range get_aligned_source_range(ops::Range outputs) const;
  // `output_plane` must belong to a PlaneStorage. Returns a pointer to the first output in it.
  float* interpolate_row(const PixelKernels& kernels, const float* sources, ops::Range outputs,
                         float* output_plane) const;

 private:
  int64_t get_remainder(int output_index) const;
  float get_weight(int64_t remainder) const { return static_cast<float>(remainder) / static_cast<float>(denominator_); }

  // Output i is at input coordinate (i * stride_ + origin_) / denominator_.
  int64_t stride_;
  int64_t origin_;
  int64_t denominator_;
  int factor_ = 0;  // the upsampling factor if it is an integer that the vector kernel supports, otherwise 0
  float weights_[ops::pixels::kMaxUpsampleFactor] = {};
};

}  // namespace octavo::image
