#include "runtime/image/pixel_converter.h"

#include <cassert>

namespace octavo::image {

PixelConverter::PixelConverter(const PixelKernels& kernels, const format::ImagePort& port, float full_scale)
    : kernels_(kernels), port_(port), value_range_(port.value_range.to_full_range()), full_scale_(full_scale) {
  assert(port.error_message.empty());
}

Planes PixelConverter::to_model_order(const Planes& planes) const {
  return port_.bgr ? Planes{planes[2], planes[1], planes[0], planes[3]} : planes;
}

ops::pixels::SampleType PixelConverter::get_sample_type() const {
  return port_.has_quantized_storage ? ops::pixels::SampleType::kUint8 : ops::pixels::SampleType::kFloat;
}

// Dividing by the full scale gives a float model exactly the `pixels / 255` that it was trained on.
void PixelConverter::to_engine(const Planes& planes, int pixel_count, std::byte* pixels) const {
  const Planes model_planes = to_model_order(planes);
  for (int c = 0; c < port_.channel_count; ++c) {
    const float sample_scale = value_range_.stddev[c] * port_.scale;
    kernels_.normalize(model_planes[c], pixel_count, full_scale_, value_range_.range / sample_scale,
                       port_.zero_point - value_range_.mean[c] / sample_scale);
  }
  kernels_.interleave(get_sample_type(), port_.channel_count, model_planes, pixel_count, {}, pixels);
}

// The dequantized value is rounded to float before it is scaled, so the pixel equals the scaled float32 array output.
void PixelConverter::from_engine(const std::byte* pixels, int pixel_count, const Planes& planes) const {
  const Planes model_planes = to_model_order(planes);
  deinterleave_pixels(pixels, pixel_count, planes);
  const float output_scale = full_scale_ / value_range_.range;
  for (int c = 0; c < port_.channel_count; ++c) {
    kernels_.dequantize(model_planes[c], pixel_count, port_.zero_point, port_.scale,
                        value_range_.stddev[c] * output_scale, value_range_.mean[c] * output_scale);
  }
}

void PixelConverter::deinterleave_pixels(const std::byte* pixels, int pixel_count, const Planes& planes) const {
  kernels_.deinterleave(get_sample_type(), port_.channel_count, pixels, pixel_count, to_model_order(planes));
}

PixelConverter::LinearMap PixelConverter::get_linear_map(int color_index) const {
  assert(color_index >= 0 && color_index < 3);
  const int c = port_.bgr ? 2 - color_index : color_index;
  const double sample_scale = double{value_range_.stddev[c]} * port_.scale;
  return {value_range_.range / sample_scale / full_scale_, port_.zero_point - value_range_.mean[c] / sample_scale};
}

}  // namespace octavo::image
