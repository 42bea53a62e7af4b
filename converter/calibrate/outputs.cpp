#include "converter/calibrate/outputs.h"

#include <cassert>

namespace octavo::calibrate {
namespace {

// In normalized values: black is 0 and white is 1.
constexpr double kMaxTypicalColorDistance = 0.04;
constexpr double kMaxColorDistance = 0.15;
// Sharpening rings by up to about 0.7 beyond black and white.
constexpr double kMaxOvershoot = 1;

constexpr double kMaxPsnr = 150;  // the precision of float32

std::vector<Interval> find_channel_ranges(const Image& image) {
  std::vector<Interval> ranges(image.channel_count, {HUGE_VAL, -HUGE_VAL});
  for (size_t pixel_offset = 0; pixel_offset < image.values.size(); pixel_offset += ranges.size()) {
    for (size_t c = 0; c < ranges.size(); ++c) {
      const double value = image.values[pixel_offset + c];
      ranges[c] = std::isfinite(value) ? Interval{std::min(ranges[c].low, value), std::max(ranges[c].high, value)}
                                       : Interval{-HUGE_VAL, HUGE_VAL};
    }
  }
  return ranges;
}

// The normalized mean of a color channel in RGB order, without a margin of margin_eighths / 8 at every edge.
double compute_mean(const Image& image, const ImageMapping& mapping, int32_t color_index, int32_t margin_eighths) {
  const int32_t c = mapping.bgr && image.channel_count >= 3 ? 2 - color_index : color_index;
  const Size margin{image.size.y / 8 * margin_eighths, image.size.x / 8 * margin_eighths};
  double sum = 0;
  for (int32_t y = margin.y; y < image.size.y - margin.y; ++y) {
    for (int32_t x = margin.x; x < image.size.x - margin.x; ++x) sum += image.pixel(y, x)[c];
  }
  const auto element_count =
      static_cast<double>(count_pixels({image.size.y - 2 * margin.y, image.size.x - 2 * margin.x}));
  return (sum / element_count - mapping.offset[c]) / mapping.gain[c];
}

// A network without padding outputs only the center of its input, so the means of several centered windows are
// accepted.
double compute_color_distance(const Image& input, const ImageMapping& input_mapping, const Image& output,
                              const ImageMapping& output_mapping) {
  double distance = 0;
  for (int32_t color_index = 0; color_index < std::min(input.channel_count, 3); ++color_index) {
    const auto [low, high] = std::minmax(
        {compute_mean(input, input_mapping, color_index, 0), compute_mean(input, input_mapping, color_index, 1),
         compute_mean(input, input_mapping, color_index, 2), compute_mean(input, input_mapping, color_index, 3)});
    const double mean = compute_mean(output, output_mapping, color_index, 0);
    distance = std::max({distance, low - mean, mean - high});
  }
  return distance;
}

Interval normalize_range(const std::vector<Interval>& channel_ranges, const ImageMapping& mapping) {
  Interval range{HUGE_VAL, -HUGE_VAL};
  for (size_t c = 0; c < channel_ranges.size(); ++c) {
    for (const double value : {channel_ranges[c].low, channel_ranges[c].high}) {
      const double normalized = (value - mapping.offset[c]) / mapping.gain[c];
      range = {std::min(range.low, normalized), std::max(range.high, normalized)};
    }
  }
  return range;
}

// The 5th to 95th percentile of the crops' extremes, or the full range if that interval is empty.
Interval find_typical_range(const std::vector<OutputSummary>& summaries, size_t output, const ImageMapping& mapping) {
  std::vector<double> lows;
  std::vector<double> highs;
  for (const OutputSummary& summary : summaries) {
    if (!summary.is_finite()) continue;
    const Interval range = normalize_range(summary.ranges[output], mapping);
    lows.push_back(range.low);
    highs.push_back(range.high);
  }
  for (const double fraction : {0.05, 0.0}) {
    const Interval range{find_quantile(lows, fraction), find_quantile(highs, 1 - fraction)};
    if (range.width() > 0) return range;
  }
  return {lows[0], lows[0] + std::max(std::abs(lows[0]), 1.0)};
}

ImageMapping make_uniform_mapping(size_t channel_count, const Interval& range) {
  return {std::vector(channel_count, static_cast<float>(range.width())),
          std::vector(channel_count, static_cast<float>(range.low))};
}

}  // namespace

bool OutputSummary::is_finite() const {
  const auto has_finite_channels = [](const std::vector<Interval>& channel_ranges) {
    return std::all_of(channel_ranges.begin(), channel_ranges.end(),
                       [](const Interval& range) { return range.high < HUGE_VAL; });
  };
  return std::all_of(ranges.begin(), ranges.end(), has_finite_channels);
}

OutputSummary summarize_outputs(const Examples& examples, const std::vector<Batch>& inputs,
                                const std::vector<Batch>& outputs, size_t item_index) {
  OutputSummary summary;
  for (const Batch& output : outputs) summary.ranges.push_back(find_channel_ranges(*output[item_index]));
  const Image& input = *inputs[0][item_index];
  const Image& output = *outputs[0][item_index];
  if (examples.input_mappings[0] && examples.output_mappings[0] && input.channel_count == output.channel_count) {
    summary.color_distance =
        compute_color_distance(input, *examples.input_mappings[0], output, *examples.output_mappings[0]);
  }
  return summary;
}

OutputMetric::OutputMetric(const Examples& examples, const std::vector<OutputSummary>& summaries) {
  std::vector<double> color_distances;
  for (const OutputSummary& summary : summaries) {
    if (summary.is_finite()) color_distances.push_back(summary.color_distance);
  }
  for (size_t i = 0; i < examples.output_mappings.size(); ++i) {
    if (const std::optional<ImageMapping>& mapping = examples.output_mappings[i]) {
      if (i == 0 && find_quantile(color_distances, 0.5) < kMaxTypicalColorDistance) {
        outputs_.push_back({.mapping = *mapping, .is_image = true, .reproduces_input = true});
        continue;
      }
      if (const Interval range = find_typical_range(summaries, i, *mapping);
          range.width() > 0.25 && range.width() < 2) {
        outputs_.push_back({.mapping = *mapping, .typical_range = range, .is_image = true});
        continue;
      }
    }
    const size_t channel_count = summaries[0].ranges[i].size();
    const Interval range = find_typical_range(summaries, i, make_uniform_mapping(channel_count, {0, 1}));
    outputs_.push_back({make_uniform_mapping(channel_count, range)});
  }
}

bool OutputMetric::is_plausible(const OutputSummary& summary) const {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    const Interval range = normalize_range(summary.ranges[i], output.mapping);
    const double overshoot = std::max(output.typical_range.low - range.low, range.high - output.typical_range.high);
    if (overshoot > kMaxOvershoot || (output.reproduces_input && summary.color_distance > kMaxColorDistance)) {
      return false;
    }
  }
  return true;
}

Image OutputMetric::normalize_output(size_t output, Image values) const {
  outputs_[output].mapping.normalize_values(values);
  if (outputs_[output].reproduces_input) {
    for (float& value : values.values) value = std::clamp(value, 0.F, 1.F);
  }
  return values;
}

double OutputMetric::compute_error(const std::vector<Batch>& expected, const std::vector<Batch>& actual) const {
  assert(expected.size() == outputs_.size() && actual.size() == outputs_.size());
  double max_error = 0;
  for (size_t output = 0; output < expected.size(); ++output) {
    double sum = 0;
    size_t element_count = 0;
    for (size_t item_index = 0; item_index < expected[output].size(); ++item_index) {
      const Image expected_image = normalize_output(output, *expected[output][item_index]);
      const Image actual_image = normalize_output(output, *actual[output][item_index]);
      for (size_t i = 0; i < actual_image.values.size(); ++i) {
        const double error = actual_image.values[i] - expected_image.values[i];
        sum += std::isfinite(error) ? error * error : 1;
      }
      element_count += actual_image.values.size();
    }
    max_error = std::max(max_error, sum / static_cast<double>(element_count));
  }
  return max_error;
}

double convert_to_psnr(double mean_squared_error) { return std::min(-10 * std::log10(mean_squared_error), kMaxPsnr); }

}  // namespace octavo::calibrate
