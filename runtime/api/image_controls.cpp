#include "runtime/api/image_controls.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "format/limits.h"
#include "format/text.h"
#include "runtime/api/arguments.h"

namespace octavo::api {
namespace {

// A network with a global reduction computes all of its input, so it gets this margin instead of entire copies.
constexpr int32_t kMaxGlobalWrapMargin = 64;

// The network sees the middle of a 3x3 tiling. The planner computes only the halo that the middle requires.
ImageControls::Fit wrap_borders(const Model& model, size_t input_index, const format::ImageSizeRule& size) {
  const bool is_global =
      std::ranges::any_of(model.program().layers, [](const auto& layer) { return layer->is_global_reduction(); });
  const auto get_margin = [&](int32_t length, const format::ImageScale& scale) {
    // The result must start at an integer position.
    return ops::round_up(is_global && !size.is_tiled() ? std::min(length, kMaxGlobalWrapMargin) : length,
                         static_cast<int32_t>(scale.denominator));
  };
  const format::Size input_size = size.input_size;
  const format::Size margin{get_margin(input_size.y, size.scale.y), get_margin(input_size.x, size.scale.x)};
  const format::ImageSizeRule extended =
      model.fit_image({input_size.y + 2 * margin.y, input_size.x + 2 * margin.x}, input_index);
  const format::Size origin{size.scale.y.scale_length(margin.y), size.scale.x.scale_length(margin.x)};
  if (size.scale.y.shift != 0 || size.scale.x.shift != 0 ||
      extended.output_size != format::Size{size.output_size.y + 2 * origin.y, size.output_size.x + 2 * origin.x}) {
    throw_invalid_argument("borders cannot wrap, because the size of the model's result (" +
                           format::format_size(size.output_size) + ") is not proportional to that of its input (" +
                           format::format_size(input_size) + "); use the default border");
  }
  return {extended,
          {input_size, margin, {{origin.y, origin.y + size.output_size.y}, {origin.x, origin.x + size.output_size.x}}}};
}

}  // namespace

void ImageControls::set_alpha(octavo_alpha alpha) {
  if (static_cast<unsigned>(alpha) > OCTAVO_ALPHA_MODEL) {
    throw_invalid_argument("the argument 'alpha' is " + std::to_string(static_cast<int>(alpha)) +
                           "; use OCTAVO_ALPHA_BILINEAR or OCTAVO_ALPHA_MODEL");
  }
  alpha_ = alpha;
}

void ImageControls::set_border(octavo_border border) {
  if (static_cast<unsigned>(border) > OCTAVO_BORDER_WRAP) {
    throw_invalid_argument("the argument 'border' is " + std::to_string(static_cast<int>(border)) +
                           "; use OCTAVO_BORDER_DEFAULT or OCTAVO_BORDER_WRAP");
  }
  border_ = border;
}

void ImageControls::set_scale(double scale) {
  if (!std::isfinite(scale) || scale < 0)
    throw_invalid_argument("the scale is " + std::to_string(scale) + "; use a positive factor, such as 2");
  scale_ = scale;
  output_size_ = {};
}

void ImageControls::set_output_size(format::Size size) {
  if (std::min(size.y, size.x) < 0) {
    throw_invalid_argument("the output size is " + format::format_size(size) +
                           "; use a positive width and height, or 0 for one that preserves the aspect ratio");
  }
  scale_ = 0;
  output_size_ = size;
}

format::Size ImageControls::compute_output_size(format::Size input_size, format::Size result_size) const {
  if (scale_ == 0 && output_size_ == format::Size{}) return result_size;
  double height = scale_ != 0 ? input_size.y * scale_ : output_size_.y;
  double width = scale_ != 0 ? input_size.x * scale_ : output_size_.x;
  if (height == 0) height = width * result_size.y / result_size.x;
  if (width == 0) width = height * result_size.x / result_size.y;
  if (std::max(height, width) > format::kMaxImageDimension) {
    throw_invalid_argument("the requested output of the " + format::format_size(input_size) +
                           " image is past the limit of " + std::to_string(format::kMaxImageDimension) +
                           " pixels in width or height; reduce the scale or the output size");
  }
  const auto round_length = [](double length) { return std::max(static_cast<int32_t>(std::lround(length)), 1); };
  return {round_length(height), round_length(width)};
}

ImageControls::Fit ImageControls::fit_image(const Model& model, size_t input_index, format::Size input_size) const {
  const format::ImageSizeRule size = model.fit_image(input_size, input_index);
  Fit fit = border_ == OCTAVO_BORDER_WRAP
                ? wrap_borders(model, input_index, size)
                : Fit{size, {input_size, {}, {{0, size.output_size.y}, {0, size.output_size.x}}}};
  fit.geometry.output_size = compute_output_size(input_size, size.output_size);
  return fit;
}

}  // namespace octavo::api
