#include "converter/calibrate/ranges.h"

#include <cassert>

namespace octavo::calibrate {
namespace {

constexpr int kThresholdCount = 64;
constexpr int kMinThreshold = kThresholdCount / 4;

// The threshold, up to `extreme`, at which clipping and rounding together have the minimum squared error.
double choose_threshold(const std::vector<Tail>& tails, double pixel_count, double extreme, double opposite_extreme) {
  // The tail model overstates clipping, but the fewer the pixels, the further other images will exceed their extremes.
  const double clipping_weight = std::clamp(1e5 / pixel_count, 0.25, 2.0);
  double best_threshold = extreme;
  double min_error = HUGE_VAL;
  for (int index = kThresholdCount; index >= kMinThreshold; --index) {
    const double threshold = extreme * index / kThresholdCount;
    double clipping_error = 0;
    for (const Tail& tail : tails) {
      const double excess = std::max(tail.magnitude - threshold, 0.0);
      clipping_error += tail.count * excess * excess;
    }
    const double scale = (threshold + opposite_extreme) / 255;
    const double error = clipping_weight * clipping_error / pixel_count + scale * scale / 12;
    if (error >= min_error) break;  // the error is convex in the threshold
    min_error = error;
    best_threshold = threshold;
  }
  return best_threshold;
}

void replace_empty_ranges(std::vector<ChannelRange>& ranges) {
  Interval mean;
  for (const ChannelRange& range : ranges) {
    mean.low += range.clipped.low / static_cast<double>(ranges.size());
    mean.high += range.clipped.high / static_cast<double>(ranges.size());
  }
  if (mean.width() == 0) mean = {-1, 1};
  for (ChannelRange& range : ranges) {
    if (range.observed.width() <= 1e-9 * mean.width()) range = {mean, mean};
  }
}

}  // namespace

// A value counts with the eighth power of its ratio to the extreme. So a flat area counts with all of its pixels, whose
// clipping would shift a color, and an isolated peak counts once.
TensorSummary summarize_tensor(const Image& tensor) {
  const size_t channel_count = tensor.channel_count;
  std::vector<float> lows(channel_count);
  std::vector<float> highs(channel_count);
  for (size_t pixel_offset = 0; pixel_offset < tensor.values.size(); pixel_offset += channel_count) {
    for (size_t c = 0; c < channel_count; ++c) {
      const float value = tensor.values[pixel_offset + c];
      lows[c] = value < lows[c] ? value : lows[c];
      highs[c] = value > highs[c] ? value : highs[c];
    }
  }
  TensorSummary summary{.pixel_count = count_pixels(tensor.size)};
  const auto count_tails = [&](const std::vector<float>& extremes) {
    std::vector<float> factors(channel_count);
    for (size_t c = 0; c < channel_count; ++c) factors[c] = std::abs(extremes[c]) > 1e-30F ? 1 / extremes[c] : 0;
    std::vector<float> counts(channel_count);
    for (size_t pixel_offset = 0; pixel_offset < tensor.values.size(); pixel_offset += channel_count) {
      for (size_t c = 0; c < channel_count; ++c) {
        const float ratio = tensor.values[pixel_offset + c] * factors[c];
        // Keeps NaN, and keeps the power clear of denormals.
        float power = ratio < 0.01F ? 0.01F : ratio;
        for (int i = 0; i < 3; ++i) power *= power;
        counts[c] += power;
      }
    }
    std::vector<Tail> tails(channel_count);
    for (size_t c = 0; c < channel_count; ++c) tails[c] = {std::abs(extremes[c]), counts[c]};
    return tails;
  };
  summary.negative = count_tails(lows);
  summary.positive = count_tails(highs);
  double sum = 0;
  for (size_t c = 0; c < channel_count; ++c) {
    const double magnitude = std::max(-lows[c], highs[c]);
    sum += std::isnan(summary.negative[c].count + summary.positive[c].count) ? NAN : magnitude * magnitude;
  }
  summary.magnitude = std::sqrt(sum / static_cast<double>(channel_count));
  return summary;
}

std::vector<ChannelRange> select_ranges(const std::vector<const TensorSummary*>& summaries) {
  assert(!summaries.empty());
  std::vector<ChannelRange> ranges(summaries[0]->positive.size());
  for (size_t c = 0; c < ranges.size(); ++c) {
    std::vector<Tail> negative;
    std::vector<Tail> positive;
    double pixel_count = 0;
    Interval& observed = ranges[c].observed;
    for (const TensorSummary* summary : summaries) {
      negative.push_back(summary->negative[c]);
      positive.push_back(summary->positive[c]);
      pixel_count += static_cast<double>(summary->pixel_count);
      observed = {std::min<double>(observed.low, -negative.back().magnitude),
                  std::max<double>(observed.high, positive.back().magnitude)};
    }
    ranges[c].clipped = {-choose_threshold(negative, pixel_count, -observed.low, observed.high),
                         choose_threshold(positive, pixel_count, observed.high, -observed.low)};
  }
  replace_empty_ranges(ranges);
  return ranges;
}

}  // namespace octavo::calibrate
