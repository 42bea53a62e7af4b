#include "converter/calibrate/validation.h"

namespace octavo::calibrate {
namespace {

constexpr int32_t kBlocksPerAxis = 6;
constexpr float kMaxFlatDifference = 8.F / 255;
constexpr int32_t kMaxPreviewExtent = 256;

// Whether no channel of the pixel differs by more than kMaxFlatDifference from its left and upper neighbors.
bool is_flat_pixel(const Image& image, int32_t y, int32_t x) {
  const auto is_near = [](float lhs, float rhs) { return std::abs(lhs - rhs) <= kMaxFlatDifference; };
  const float* pixel = image.pixel(y, x);
  return std::equal(pixel, pixel + image.channel_count, image.pixel(std::max(y - 1, 0), x), is_near) &&
         std::equal(pixel, pixel + image.channel_count, image.pixel(y, std::max(x - 1, 0)), is_near);
}

// The maximum mean error of a channel in a block, in 8-bit levels. Pixels where `expected` is not flat count as 0: a
// float network can oscillate at a saturated edge, and the PSNR already covers that.
double compute_color_shift(const Image& expected, const Image& actual) {
  Image error_sums({kBlocksPerAxis, kBlocksPerAxis}, expected.channel_count);
  Image pixel_counts(error_sums.size, expected.channel_count);
  for (int32_t y = 0; y < expected.size.y; ++y) {
    for (int32_t x = 0; x < expected.size.x; ++x) {
      const Size block{y * kBlocksPerAxis / expected.size.y, x * kBlocksPerAxis / expected.size.x};
      const bool is_flat = is_flat_pixel(expected, y, x);
      for (int32_t c = 0; c < expected.channel_count; ++c) {
        pixel_counts.pixel(block.y, block.x)[c] += 1;
        if (is_flat) error_sums.pixel(block.y, block.x)[c] += actual.pixel(y, x)[c] - expected.pixel(y, x)[c];
      }
    }
  }
  double shift = 0;
  for (size_t i = 0; i < error_sums.values.size(); ++i) {
    shift = std::max<double>(shift, 255 * std::abs(error_sums.values[i]) / std::max(pixel_counts.values[i], 1.F));
  }
  return shift;
}

// For an output that is not an image, the preview is its first channel.
Preview make_preview(const Image& expected, const Image& actual, const OutputMetric& metric) {
  size_t max_error_index = 0;
  const auto get_error = [&](size_t i) { return std::abs(actual.values[i] - expected.values[i]); };
  for (size_t i = 0; i < expected.values.size(); ++i)
    max_error_index = get_error(i) > get_error(max_error_index) ? i : max_error_index;
  const size_t pixel = max_error_index / expected.channel_count;
  const Size size{std::min(expected.size.y, kMaxPreviewExtent), std::min(expected.size.x, kMaxPreviewExtent)};
  const Size origin{
      std::clamp(static_cast<int32_t>(pixel / expected.size.x) - size.y / 2, 0, expected.size.y - size.y),
      std::clamp(static_cast<int32_t>(pixel % expected.size.x) - size.x / 2, 0, expected.size.x - size.x)};
  const auto crop_image = [&](const Image& image) {
    Image window(size, metric.is_image(0) && image.channel_count >= 3 ? 3 : 1);
    for (int32_t y = 0; y < size.y; ++y) {
      for (int32_t x = 0; x < size.x; ++x) {
        std::copy_n(image.pixel(origin.y + y, origin.x + x), window.channel_count, window.pixel(y, x));
        if (metric.is_bgr(0)) std::reverse(window.pixel(y, x), window.pixel(y, x) + window.channel_count);
      }
    }
    return window;
  };
  return {crop_image(expected), crop_image(actual)};
}

}  // namespace

Score score_case(const ValidationCase& validation_case, const Examples& examples, const OutputMetric& metric,
                 const Evaluator::Runner& float_network, const Evaluator::Runner& int8_network) {
  const std::optional<ContentKind> content = validation_case.content;
  Score score{validation_case.name, content, validation_case.inputs[0][0]->size};
  std::vector<Batch> expected = float_network(validation_case.inputs);
  std::vector<size_t> item_indices;
  for (size_t item_index = 0; item_index < expected[0].size(); ++item_index) {
    if (!content || metric.is_plausible(summarize_outputs(examples, validation_case.inputs, expected, item_index))) {
      item_indices.push_back(item_index);
    }
  }
  if (item_indices.empty()) return score;
  expected = select_items(expected, item_indices);
  const std::vector<Batch> actual = int8_network(select_items(validation_case.inputs, item_indices));

  double error_sum = 0;
  double max_error = -1;
  const bool is_flat = content == ContentKind::kFlatColors || content == ContentKind::kGradient;
  for (size_t item_index = 0; item_index < item_indices.size(); ++item_index) {
    const double error = metric.compute_error(select_items(expected, {item_index}), select_items(actual, {item_index}));
    error_sum += error;
    if (count_pixels(expected[0][item_index]->size) == 1) continue;
    const Image expected_image = metric.normalize_output(0, *expected[0][item_index]);
    const Image actual_image = metric.normalize_output(0, *actual[0][item_index]);
    if (is_flat && metric.is_image(0)) {
      score.color_shift = std::max(score.color_shift.value_or(0), compute_color_shift(expected_image, actual_image));
    }
    if (error > max_error) score.preview = make_preview(expected_image, actual_image, metric);
    max_error = std::max(max_error, error);
  }
  score.psnr = convert_to_psnr(error_sum / static_cast<double>(item_indices.size()));
  return score;
}

}  // namespace octavo::calibrate
