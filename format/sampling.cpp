#include "format/sampling.h"

#include <algorithm>
#include <cassert>
#include <cmath>

namespace octavo::format {
namespace {

template <class Real>
Real compute_source_coordinate(Resize::Coordinates mode, float scale_attribute, int32_t input_size, int32_t output_size,
                               int32_t output_index) {
  const auto input_length = static_cast<Real>(input_size);
  const auto output_length = static_cast<Real>(output_size);
  const auto index = static_cast<Real>(output_index);
  const Real scale = scale_attribute == 0 ? output_length / input_length : scale_attribute;
  const Real half = 0.5;
  switch (mode) {
    case Resize::Coordinates::kHalfPixel:
      break;
    case Resize::Coordinates::kPytorchHalfPixel:
      if (output_size == 1) return 0;
      break;
    case Resize::Coordinates::kHalfPixelSymmetric: {
      const Real offset = input_length / 2 * (1 - output_length / (scale * input_length));
      return static_cast<Real>(offset + (output_index + 0.5) / scale - 0.5);
    }
    case Resize::Coordinates::kAlignCorners:
      return output_size == 1 ? 0 : index * (input_length - 1) / (output_length - 1);
    case Resize::Coordinates::kAsymmetric:
      return index / scale;
    case Resize::Coordinates::kTfHalfPixelForNearest:
      return (index + half) / scale;
  }
  return (index + half) / scale - half;
}

// The float32 coordinate and kTieTolerance match ONNX Runtime: a tie must select the pixel that the exported model was
// verified with.
float round_to_sample(Resize::Nearest mode, float coordinate) {
  constexpr float kTieTolerance = 1e-6F;
  const float floor_value = std::floor(coordinate);
  const float offset_from_half = coordinate - floor_value - 0.5F;
  switch (mode) {
    case Resize::Nearest::kRoundPreferFloor:
      return offset_from_half > kTieTolerance ? floor_value + 1 : floor_value;
    case Resize::Nearest::kRoundPreferCeil:
      return offset_from_half >= -kTieTolerance ? floor_value + 1 : floor_value;
    case Resize::Nearest::kCeil:
      return std::ceil(coordinate);
    case Resize::Nearest::kFloor:
      break;
  }
  return floor_value;
}

// PyTorch and TFLite multiply by a float32 inverse scale where ONNX divides by a scale, which can select another pixel.
float compute_sample_by_multiplication(const Resize& resize, float inverse_scale_attribute, int32_t input_size,
                                       int32_t output_size, int32_t output_index) {
  const auto index = static_cast<float>(output_index);
  const auto compute_ratio = [](int32_t numerator, int32_t denominator) {
    return static_cast<float>(numerator) / static_cast<float>(denominator);
  };
  if (resize.coordinates == Resize::Coordinates::kAlignCorners) {
    return output_size == 1 ? 0 : std::round(index * compute_ratio(input_size - 1, output_size - 1));
  }
  const float inverse_scale =
      inverse_scale_attribute == 0 ? compute_ratio(input_size, output_size) : inverse_scale_attribute;
  if (resize.coordinates != Resize::Coordinates::kAsymmetric) return std::floor((index + 0.5F) * inverse_scale);
  if (resize.rule == Resize::Rule::kPytorch && output_size == input_size) return index;
  if (resize.rule == Resize::Rule::kPytorch && output_size == 2 * input_size) return std::floor(index / 2);
  return std::floor(index * inverse_scale);
}

// Keys' cubic convolution kernel, for a distance of at most 2.
double compute_cubic_weight(double a, double distance) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

ResizeTaps compute_linear_taps(double coordinate, int32_t input_size) {
  const double clamped_coordinate = std::clamp<double>(coordinate, 0, input_size - 1);
  const auto first_index = static_cast<int32_t>(clamped_coordinate);
  const double fraction = clamped_coordinate - first_index;
  return {2,
          {first_index, std::min(first_index + 1, input_size - 1)},
          {static_cast<float>(1 - fraction), static_cast<float>(fraction)}};
}

ResizeTaps compute_cubic_taps(const Resize& resize, double coordinate, int32_t input_size) {
  // Beyond this range, every tap reads the edge pixel.
  const double clamped_coordinate = input_size == 1 ? 0 : std::clamp<double>(coordinate, -2, input_size + 1);
  const int32_t first_index = static_cast<int32_t>(std::floor(clamped_coordinate)) - 1;
  ResizeTaps taps{4};
  std::array<double, 4> weights{};
  std::array<double, 4> in_bounds_weights{};
  double in_bounds_weight_sum = 0;
  for (int32_t i = 0; i < 4; ++i) {
    taps.index[i] = std::clamp(first_index + i, 0, input_size - 1);
    weights[i] = compute_cubic_weight(resize.cubic_coefficient, std::abs(clamped_coordinate - (first_index + i)));
    in_bounds_weights[i] = taps.index[i] == first_index + i ? weights[i] : 0;
    in_bounds_weight_sum += in_bounds_weights[i];
  }
  const bool excludes_outside = resize.exclude_outside && std::abs(in_bounds_weight_sum) > 1e-9;
  for (int32_t i = 0; i < 4; ++i)
    taps.weight[i] = static_cast<float>(excludes_outside ? in_bounds_weights[i] / in_bounds_weight_sum : weights[i]);
  return taps;
}

}  // namespace

WindowParams resolve_padding(const WindowParams& window, int32_t input_size) {
  if (window.padding == Padding::kExplicit) return window;
  assert(window.stride >= 1);
  const int32_t last_start = (input_size - 1) / window.stride * window.stride;
  const int32_t total_padding = std::max(0, last_start + (window.kernel - 1) * window.dilation + 1 - input_size);
  WindowParams explicit_window = window;
  explicit_window.padding = Padding::kExplicit;
  explicit_window.pad_begin =
      window.padding == Padding::kSameExtraAtEnd ? total_padding / 2 : total_padding - total_padding / 2;
  explicit_window.pad_end = total_padding - explicit_window.pad_begin;
  return explicit_window;
}

int32_t compute_window_output_length(const WindowParams& window, int32_t input_size, bool ceil_mode) {
  return static_cast<int32_t>(std::max(count_windows<double>(window, input_size, ceil_mode), 0.0));
}

Bin get_adaptive_bin(int32_t input_size, int32_t output_size, int32_t output_index) {
  assert(output_size >= 1);
  const int64_t start = int64_t{output_index} * input_size;
  return {static_cast<int32_t>(start / output_size),
          static_cast<int32_t>((start + input_size + output_size - 1) / output_size)};
}

int32_t resolve_border_index(PadSlice::Border border, int64_t position, int32_t input_size) {
  assert(input_size >= 1);
  const int64_t last_index = input_size - 1;
  if (position >= 0 && position <= last_index) return static_cast<int32_t>(position);
  if (border == PadSlice::Border::kConstant) return -1;
  if (border == PadSlice::Border::kEdge || last_index == 0) return position < 0 ? 0 : input_size - 1;
  const int64_t phase = std::abs(position % (2 * last_index));
  return static_cast<int32_t>(phase <= last_index ? phase : 2 * last_index - phase);
}

ResizeTaps compute_resize_taps(const Resize& resize, float scale, int32_t input_size, int32_t output_size,
                               int32_t output_index) {
  assert(input_size >= 1);
  if (resize.filter == Resize::Filter::kNearest && resize.rule != Resize::Rule::kOnnx) {
    const float sample = compute_sample_by_multiplication(resize, scale, input_size, output_size, output_index);
    return {1, {static_cast<int32_t>(std::min(sample, static_cast<float>(input_size - 1)))}, {1}};
  }
  if (resize.filter == Resize::Filter::kLinear && resize.rule == Resize::Rule::kPytorch && input_size == output_size) {
    return compute_linear_taps(output_index, input_size);
  }
  if (resize.filter == Resize::Filter::kNearest) {
    const auto coordinate =
        compute_source_coordinate<float>(resize.coordinates, scale, input_size, output_size, output_index);
    const float sample =
        std::clamp(round_to_sample(resize.nearest, coordinate), 0.F, static_cast<float>(input_size - 1));
    return {1, {static_cast<int32_t>(sample)}, {1}};
  }
  const auto coordinate =
      compute_source_coordinate<double>(resize.coordinates, scale, input_size, output_size, output_index);
  return resize.filter == Resize::Filter::kLinear ? compute_linear_taps(coordinate, input_size)
                                                  : compute_cubic_taps(resize, coordinate, input_size);
}

}  // namespace octavo::format
