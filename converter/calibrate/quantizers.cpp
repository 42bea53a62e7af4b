#include "converter/calibrate/quantizers.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

namespace octavo::calibrate {
namespace {

using ir::Id;

constexpr double kResidualHeadroom = 2;
constexpr double kSparseSampleHeadroom = 1.25;
constexpr double kMinBalancedWeightNorm = 0.95;  // a channel with a larger relative norm keeps its scale

// A tensor with at most this many channels is probably the image. The synthetic crops cover its full range, and a scale
// that spans exactly that range represents its 8-bit pixels without error.
constexpr size_t kMaxImageChannelCount = 4;

const ir::Conv& get_conv(const ir::Network& network, Id id) { return *network[id].as<ir::Conv>(); }

Quantizer make_trained_quantizer(const ir::QuantizationParams& params, int32_t channel_count) {
  return {std::vector<double>(channel_count, params.scale), std::vector<int32_t>(channel_count, params.zero_point),
          false, true};
}

// Sets the scales and zero points of `quantizer`, whose has_residual and `split` are already chosen.
void fit_to_ranges(const std::vector<ChannelRange>& ranges, bool is_pooled, bool has_synthetic_crops,
                   Quantizer& quantizer) {
  const bool is_image = ranges.size() <= kMaxImageChannelCount && !is_pooled;
  double headroom = is_pooled || !has_synthetic_crops ? kSparseSampleHeadroom : 1;
  if (quantizer.has_residual && !is_image) headroom = kResidualHeadroom;
  for (size_t c = 0; c < ranges.size(); ++c) {
    const bool avoids_clipping = headroom > 1 || is_image || quantizer.split.get_copy_count(c) > 2;
    const Interval& interval = avoids_clipping ? ranges[c].observed : ranges[c].clipped;
    assert(interval.low <= 0 && interval.high >= 0 && interval.width() > 0);
    quantizer.scales.push_back(interval.width() * headroom / 255);
    quantizer.zero_points.push_back(static_cast<int32_t>(std::nearbyint(-interval.low / interval.width() * 255)));
  }
}

// Trained weights can absorb only one input scale for each group.
void unify_group_scales(Layer& layer, int32_t group_count) {
  const std::vector<double> scales = layer.concatenate_input_scales();
  const size_t depth = scales.size() / group_count;
  size_t channel = 0;
  for (Quantizer& input : layer.inputs) {
    for (double& scale : input.scales) {
      const auto group = scales.begin() + channel++ / depth * depth;
      const double max_scale = *std::max_element(group, group + depth);
      input.is_trained = input.is_trained && scale == max_scale;
      scale = max_scale;
    }
  }
}

// For each input channel, the norm of one copy's weights times its scale, relative to the RMS over its group.
std::vector<double> compute_relative_weight_norms(const ir::Conv& conv, const Layer& layer) {
  std::vector<double> squared_norms = sum_squared_weights(conv, std::vector(conv.scale.size(), 1.0));
  auto norm_it = squared_norms.begin();
  for (const Quantizer& input : layer.inputs) {
    for (size_t c = 0; c < input.scales.size(); ++c) {
      const double scale = input.scales[c] / input.split.get_copy_count(c);
      *norm_it++ *= scale * scale;
    }
  }
  const size_t depth = squared_norms.size() / conv.group_count;
  for (auto group = squared_norms.begin(); group != squared_norms.end(); group += depth) {
    const double mean = std::accumulate(group, group + depth, 0.0) / static_cast<double>(depth);
    std::transform(group, group + depth, group,
                   [&](double squared_norm) { return squared_norm > 0 ? std::sqrt(squared_norm / mean) : 1; });
  }
  return squared_norms;
}

// The input scales are folded into the weights, so the weights of a channel with a small scale get few levels. The
// channel's quantization noise grows with the square of its scale, and that of its weights falls at the same rate, so
// the sum is minimal at the geometric mean of its norm and the layer's RMS norm. A larger scale also adds headroom.
// Layers that read the same tensor get the same scales, so that it is quantized only once.
void balance_scales(const ir::Network& network, std::vector<Layer>& layers) {
  constexpr double kNegligibleWeightNorm = 0.15;  // such a channel adds 2% of a typical channel's noise
  std::map<std::pair<Id, bool>, std::vector<double>> max_norms;
  const auto for_each_adjustable_scale = [&](Layer& layer, const auto& visit) {
    size_t first_channel = 0;
    for (size_t i = 0; i < layer.inputs.size(); first_channel += layer.inputs[i++].scales.size()) {
      Quantizer& input = layer.inputs[i];
      if (input.is_trained || input.scales.size() <= kMaxImageChannelCount) continue;
      std::vector<double>& norms = max_norms[{network[layer.id].inputs[i], input.has_residual}];
      norms.resize(input.scales.size());
      for (size_t c = 0; c < norms.size(); ++c) visit(input.scales[c], norms[c], first_channel + c);
    }
  };
  for (Layer& layer : layers) {
    const std::vector<double> layer_norms = compute_relative_weight_norms(get_conv(network, layer.id), layer);
    for_each_adjustable_scale(
        layer, [&](double&, double& norm, size_t channel) { norm = std::max(norm, layer_norms[channel]); });
  }
  for (Layer& layer : layers) {
    for_each_adjustable_scale(layer, [&](double& scale, double& norm, size_t) {
      scale *= std::max({1.0, std::sqrt(kMinBalancedWeightNorm / norm), kNegligibleWeightNorm / norm});
    });
  }
}

}  // namespace

std::vector<Layer> choose_quantizers(const ir::Network& network, const NetworkStatistics& statistics,
                                     const PrecisionPlan& plan, bool has_synthetic_crops) {
  std::vector<Layer> layers;
  for (const CandidateLayer& candidate : statistics.candidates) {
    Layer& layer = layers.emplace_back(Layer{.id = candidate.id});
    for (const Id input : network[candidate.id].inputs) {
      const ir::Node& node = network[input];
      if (node.quantization) {
        layer.inputs.push_back(make_trained_quantizer(*node.quantization, node.channel_count));
        continue;
      }
      Quantizer& quantizer =
          layer.inputs.emplace_back(Quantizer{.has_residual = plan.residual_layer_ids.contains(layer.id)});
      if (plan.splittable_layer_ids.contains(layer.id) && plan.tensor_splits.contains(input)) {
        quantizer.split = plan.tensor_splits.at(input);
      }
      fit_to_ranges(statistics.ranges.at(input), candidate.is_pooled, has_synthetic_crops, quantizer);
    }
  }
  balance_scales(network, layers);
  for (Layer& layer : layers) {
    const ir::Conv& conv = get_conv(network, layer.id);
    if (conv.has_integer_weights) unify_group_scales(layer, conv.group_count);
  }
  return layers;
}

}  // namespace octavo::calibrate
