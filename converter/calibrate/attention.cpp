// Each input gets per-channel scales and zero points wherever passes::fold_into_attention() can fold them.
#include "converter/calibrate/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "converter/calibrate/layer.h"
#include "converter/passes/passes.h"

namespace octavo::calibrate {
namespace {

using Quantizers = std::array<Quantizer, 3>;  // of the queries, the keys and the values

// Rounding these inputs costs far less than rounding those of the convolutions, so their ranges are never clipped.
constexpr double kHeadroom = 1.1;

// A symmetric quantizer has the zero point 128 in every channel, which the int8 kernels require of the queries.
Quantizer fit_quantizer(const ir::Node& input, const std::vector<ChannelRange>& ranges, bool is_symmetric) {
  Quantizer quantizer{.is_trained = input.quantization.has_value()};
  for (const ChannelRange& range : ranges) {
    const Interval& interval = range.observed;
    const double scale =
        kHeadroom * (is_symmetric ? std::max(-interval.low, interval.high) / 127 : interval.width() / 255);
    quantizer.scales.push_back(quantizer.is_trained ? input.quantization->scale : scale);
    quantizer.zero_points.push_back(
        is_symmetric ? 128 : static_cast<int32_t>(std::nearbyint(-interval.low / interval.width() * 255)));
  }
  return quantizer;
}

std::vector<double> compute_head_maxima(std::vector<double> values, size_t head_count) {
  const size_t depth = values.size() / head_count;
  for (auto head = values.begin(); head != values.end(); head += depth)
    std::fill_n(head, depth, double{*std::max_element(head, head + depth)});
  return values;
}

// A dot product requires the same product of the two scales in all channels of a head. Where a channel's is smaller,
// both of its scales grow by the same factor.
void equalize_scale_products(Quantizer& queries, Quantizer& keys, size_t head_count) {
  const std::vector<double> products = passes::combine_constants(ir::Function::kMultiply, queries.scales, keys.scales);
  if (products.size() == 1) return;
  const std::vector<double> max_products = compute_head_maxima(products, head_count);
  const double query_exponent = queries.is_trained ? 0 : (keys.is_trained ? 1 : 0.5);
  for (size_t c = 0; c < products.size(); ++c) {
    queries.scales[c] *= std::pow(max_products[c] / products[c], query_exponent);
    keys.scales[c] = max_products[c] / queries.scales[c];
  }
}

Quantizers choose_attention_quantizers(const ir::Network& network, ir::Id id, const NetworkStatistics& statistics) {
  const ir::Node& node = network[id];
  const auto* window_attention = node.as<ir::WindowAttention>();
  const bool allows_offsets =
      window_attention != nullptr && window_attention->border == ir::WindowAttention::Border::kExcluded;
  Quantizers quantizers;
  for (size_t i = 0; i < quantizers.size(); ++i) {
    const ir::Id input = node.inputs[i];
    quantizers[i] = fit_quantizer(network[input], statistics.ranges.at(input), i == 0 || !allows_offsets);
  }
  if (window_attention != nullptr) {
    equalize_scale_products(quantizers[0], quantizers[1], window_attention->scale.size());
    return quantizers;
  }
  const ir::ChannelAttention& op = *node.as<ir::ChannelAttention>();
  for (size_t i = op.is_normalized ? 2 : 0; i < quantizers.size(); ++i)
    quantizers[i].scales = compute_head_maxima(quantizers[i].scales, op.scale.size());
  return quantizers;
}

}  // namespace

bool is_float_attention(const ir::Network& network, ir::Id id) {
  return network[id].is_attention() && !passes::has_quantized_inputs(network, id);
}

void quantize_attention_inputs(const ir::Network& network, ir::Id id, const NetworkStatistics& statistics,
                               ir::Network& target, ir::Id copy_id) {
  const Quantizers quantizers = choose_attention_quantizers(network, id, statistics);
  std::vector<ir::Id> inputs = target[copy_id].inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!quantizers[i].is_trained) inputs[i] = add_quantize_and_dequantize(target, inputs[i], quantizers[i]);
  }
  target.set_inputs(copy_id, inputs);
}

}  // namespace octavo::calibrate
