// The channels that bypass the network: alpha, and the chroma of an image whose luma alone is the model's input.
#pragma once

#include "ops/range.h"
#include "runtime/image/interpolation.h"
#include "runtime/image/run_config.h"
#include "runtime/image/view.h"

namespace octavo::image {

// Resizes parts of the input bilinearly to the output's size.
class Bypass {
 public:
  // Bilinear interpolation blends a visible pixel only with its immediate neighbors.
  static constexpr int kColorFillRadius = 1;

  Bypass(const RunConfig& config, const View& input, float output_full_scale, bool carries_color, bool carries_alpha);

  // The maximum number of output pixels per resize_row() call.
  int get_max_chunk_size() const { return horizontal_.get_max_chunk_size(); }

  // Returns (R - luma, G - luma, B - luma, alpha) in the output's sample range. The planes point into `storage`, and
  // are null for channels that do not bypass the network.
  Planes resize_row(int y, ops::Range x, PlaneStorage& storage) const;

 private:
  void load_row(int y, ops::Range columns, const Planes& planes) const;

  const PixelKernels& kernels_;
  View input_;
  Interpolation vertical_;
  Interpolation horizontal_;
  float gain_;
  bool carries_color_;
  bool carries_alpha_;
};

}  // namespace octavo::image
