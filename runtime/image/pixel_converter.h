// Applies a model port's input normalization, quantization and channel order.
#pragma once

#include <cstddef>

#include "format/image_port.h"
#include "runtime/image/planes.h"

namespace octavo::image {

// Converts between the engine's interleaved pixels and R, G, B, A planes of samples in [0, full_scale].
class PixelConverter {
 public:
  PixelConverter(const PixelKernels& kernels, const format::ImagePort& port, float full_scale);

  bool is_color() const { return port_.channel_count >= 3; }
  bool has_alpha() const { return port_.channel_count == 4; }
  size_t get_pixel_bytes() const {
    return static_cast<size_t>(port_.channel_count) * (port_.has_quantized_storage ? 1 : 4);
  }

  // Overwrites the planes.
  void to_engine(const Planes& planes, int pixel_count, std::byte* pixels) const;
  void from_engine(const std::byte* pixels, int pixel_count, const Planes& planes) const;

  // The two steps of from_engine(), for a caller that fuses the second into its own arithmetic. deinterleave_pixels()
  // returns the engine's values unchanged, and each equals `sample * gain + offset` of its channel's LinearMap.
  void deinterleave_pixels(const std::byte* pixels, int pixel_count, const Planes& planes) const;
  struct LinearMap {
    double gain;
    double offset;
  };
  LinearMap get_linear_map(int color_index) const;

 private:
  Planes to_model_order(const Planes& planes) const;
  ops::pixels::SampleType get_sample_type() const;

  const PixelKernels& kernels_;
  const format::ImagePort& port_;
  format::ValueRange value_range_;
  float full_scale_;
};

}  // namespace octavo::image
