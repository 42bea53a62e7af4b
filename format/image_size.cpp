// Along each axis a network has a period, its total stride: each time the input grows by one period, every tensor grows
// by the same integer number of pixels. Which lengths are valid, and how many pixels each loses to rounding, repeats
// with that period. So the best padded length is less than one period above the image's, and if none of those is valid
// the image is too small for the network. The period is found by running shape inference at several lengths, so this
// file needs no per-operator rules.
#include "format/image_size.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <vector>

#include "format/error.h"
#include "format/image_mapping.h"
#include "format/limits.h"
#include "format/shapes.h"
#include "format/text.h"

namespace octavo::format {
namespace {

using Axis = int32_t Size::*;

constexpr int32_t kMaxPeriod = 1024;
// Over this many input pixels, a tensor whose growth per period is not an integer drifts by at least one pixel.
constexpr int32_t kDriftTestLength = 8 * kMaxPeriod;
// The period is measured at a length in this range: above any minimum that operators impose, and far below the limits.
constexpr int32_t kMinProbeLength = 64;
constexpr int32_t kMaxProbeLength = 512;

bool is_valid_size(const Graph& graph, Size size) {
  return try_infer_sizes(graph, make_input_sizes(graph, size)).has_value();
}

Size get_fixed_size(const Graph& graph) { return graph.inputs[find_image_input(graph)].fixed_size; }

std::optional<Size> find_probe_size(const Graph& graph, Size size) {
  const Size fixed_size = get_fixed_size(graph);
  const auto get_probe_length = [&](Axis axis) {
    return fixed_size.*axis != 0 ? fixed_size.*axis : std::clamp(size.*axis, kMinProbeLength, kMaxProbeLength);
  };
  const std::optional<Size> valid_size =
      find_next_valid_size(graph, {get_probe_length(&Size::y), get_probe_length(&Size::x)});
  return valid_size || !is_valid_size(graph, size) ? valid_size : size;
}

// Measures the period and scale along one axis, by varying that axis of the valid size `probe_size`.
class AxisAnalyzer {
 public:
  AxisAnalyzer(const Graph& graph, Size probe_size, Axis axis) : graph_(graph), probe_size_(probe_size), axis_(axis) {
    if (get_fixed_size(graph).*axis != 0) return;
    const int32_t start = probe_size.*axis;
    const std::vector<Size> first_sizes = *infer_sizes_at_length(start);
    for (int32_t period = 1; period <= kMaxPeriod; ++period) {
      if (!is_period(first_sizes, period)) continue;
      period_ = period;
      output_growth_ = compute_output_length(start + period) - compute_output_length(start);
      return;
    }
  }

  // Returns 0 if `length` is not a valid input length.
  int64_t compute_output_length(int32_t length) const {
    const std::optional<std::vector<Size>> tensor_sizes = infer_sizes_at_length(length);
    return tensor_sizes ? (*tensor_sizes)[graph_.outputs[0].tensor].*axis_ : 0;
  }

  bool preserves_length() const {
    return output_growth_ > 0 ? output_growth_ == period_
                              : compute_output_length(probe_size_.*axis_) == probe_size_.*axis_;
  }

  // The valid length within one period whose output is closest to scale. Validity alone is not enough: an autoencoder
  // may accept 101 pixels but return 100.
  int32_t find_padded_length(int32_t length) const {
    int32_t best_length = length;
    int64_t min_scale_error = INT64_MAX;
    for (int32_t candidate_length = length; candidate_length < length + period_ && min_scale_error != 0;
         ++candidate_length) {
      const int64_t output_length = compute_output_length(candidate_length);
      const int64_t scale_error =
          output_growth_ > 0 ? std::abs(output_length * period_ - candidate_length * output_growth_) : 0;
      if (output_length == 0 || scale_error >= min_scale_error) continue;
      best_length = candidate_length;
      min_scale_error = scale_error;
    }
    return best_length;
  }

  // Like find_padded_length(), but also pads an image that is too small for the network.
  int32_t pad_to_valid_length(int32_t length) const {
    while (length < probe_size_.*axis_ && compute_output_length(find_padded_length(length)) == 0) length += period_;
    return find_padded_length(length);
  }

  // The output growth per period, or output_length / input_length if either length is fixed.
  ImageScale compute_scale(int64_t input_length, int64_t output_length) const {
    assert(input_length > 0 && output_length > 0);
    ImageScale scale =
        output_growth_ > 0 ? ImageScale{output_growth_, period_} : ImageScale{output_length, input_length};
    const int64_t divisor = std::gcd(scale.numerator, scale.denominator);
    scale.numerator /= divisor;
    scale.denominator /= divisor;
    scale.shift = (input_length * scale.numerator / scale.denominator - output_length) / 2;
    return scale;
  }

 private:
  std::optional<std::vector<Size>> infer_sizes_at_length(int32_t length) const {
    Size size = probe_size_;
    size.*axis_ = length;
    return try_infer_sizes(graph_, make_input_sizes(graph_, size));
  }

  bool is_period(const std::vector<Size>& first_sizes, int32_t period) const {
    assert(period >= 1 && first_sizes.size() == graph_.tensors.size());
    const auto second_sizes = infer_sizes_at_length(probe_size_.*axis_ + period);
    // period_count exceeds `period`, so that a candidate one pixel below the true period fails too.
    const int32_t period_count = std::max(kDriftTestLength / period, period + 2);
    const auto last_sizes =
        second_sizes ? infer_sizes_at_length(probe_size_.*axis_ + period_count * period) : std::nullopt;
    if (!last_sizes) return false;
    for (size_t i = 0; i < first_sizes.size(); ++i) {
      const int64_t growth = (*second_sizes)[i].*axis_ - first_sizes[i].*axis_;
      if ((*last_sizes)[i].*axis_ != first_sizes[i].*axis_ + period_count * growth) return false;
    }
    return true;
  }

  const Graph& graph_;
  Size probe_size_;
  Axis axis_;
  int32_t period_ = 1;
  int64_t output_growth_ = 0;  // of the output in one period
};

// Sets the output size, margin, offset and tiles of one axis from its recorded geometry. `size_rule.padded_size` is
// already set, and the network maps it to `network_output_length`.
void apply_geometry(const ImageAxis& geometry, Axis axis, int32_t network_output_length, ImageScale& scale,
                    TileLayout& tiles, ImageSizeRule& size_rule) {
  assert(geometry.scale_numerator > 0 && geometry.scale_denominator > 0);
  scale = {geometry.scale_numerator, geometry.scale_denominator};
  const int64_t length = size_rule.input_size.*axis;
  const int64_t tile_length = size_rule.padded_size.*axis - 2 * geometry.margin;
  const int64_t overlap = geometry.tile_overlap;
  const auto to_output = [&](int64_t pixel_count) { return pixel_count * scale.numerator / scale.denominator; };
  if (to_output(length) > kMaxImageDimension) {
    throw Error(ErrorKind::kInvalidArgument, "the result of the " + format_size(size_rule.input_size) +
                                                 " image is past the limit of " + std::to_string(kMaxImageDimension) +
                                                 " pixels in width or height. Use a smaller image");
  }
  const int64_t offset =
      to_output(geometry.margin) - (to_output(size_rule.padded_size.*axis) - network_output_length) / 2;
  const bool is_tiled = length > tile_length;
  const bool has_aligned_tiles = tile_length % scale.denominator == 0 && overlap % scale.denominator == 0;
  if (tile_length < 1 || offset < 0 ||
      offset + std::max<int64_t>(to_output(std::min(length, tile_length)), 1) > network_output_length ||
      (is_tiled && (!has_aligned_tiles || 2 * overlap > tile_length))) {
    throw Error(ErrorKind::kInvalidModel, "invalid model: its image margin (" + std::to_string(geometry.margin) +
                                              ") and tile overlap (" + std::to_string(overlap) +
                                              ") do not fit a network that maps " +
                                              std::to_string(size_rule.padded_size.*axis) + " pixels to " +
                                              std::to_string(network_output_length) + "; convert it again");
  }
  size_rule.output_size.*axis = static_cast<int32_t>(std::max<int64_t>(to_output(length), 1));
  size_rule.margin.*axis = geometry.margin;
  size_rule.offset.*axis = static_cast<int32_t>(offset);
  tiles.length = static_cast<int32_t>(tile_length);
  if (!is_tiled) return;
  const int64_t last_origin = (length - tile_length + scale.denominator - 1) / scale.denominator * scale.denominator;
  const int64_t stride = tile_length - overlap;
  assert(stride > 0);
  tiles.count = static_cast<int32_t>((last_origin + stride - 1) / stride + 1);
  tiles.overlap = geometry.tile_overlap;
  tiles.last_origin = static_cast<int32_t>(last_origin);
}

}  // namespace

ImageSizeRule compute_image_size_rule(const Graph& graph, Size size) {
  const bool is_in_limits = std::min(size.y, size.x) >= 1 && std::max(size.y, size.x) <= kMaxImageDimension;
  const std::optional<Size> probe_size = is_in_limits ? find_probe_size(graph, size) : std::nullopt;
  if (!probe_size) infer_sizes(graph, make_input_sizes(graph, size));  // throws the error for this size

  const PerAxis<AxisAnalyzer> analyzers{{graph, *probe_size, &Size::y}, {graph, *probe_size, &Size::x}};
  const PerAxis<ImageAxis>& geometry = graph.image_geometry;
  const auto compute_padded_length = [&](const AxisAnalyzer& analyzer, const ImageAxis& axis_geometry, Axis axis) {
    if (axis_geometry.scale_numerator == 0) return analyzer.find_padded_length(size.*axis);
    const int32_t fixed_length = get_fixed_size(graph).*axis;
    return fixed_length != 0 ? fixed_length : analyzer.pad_to_valid_length(size.*axis + 2 * axis_geometry.margin);
  };
  ImageSizeRule size_rule{size,
                          {compute_padded_length(analyzers.y, geometry.y, &Size::y),
                           compute_padded_length(analyzers.x, geometry.x, &Size::x)}};
  const Size network_output_size =
      infer_sizes(graph, make_input_sizes(graph, size_rule.padded_size))[graph.outputs[0].tensor];
  const auto crop_axis = [&](const AxisAnalyzer& analyzer, const ImageAxis& axis_geometry, Axis axis, ImageScale& scale,
                             TileLayout& tiles) {
    if (axis_geometry.scale_numerator != 0)
      return apply_geometry(axis_geometry, axis, network_output_size.*axis, scale, tiles, size_rule);
    scale = analyzer.compute_scale(size_rule.padded_size.*axis, network_output_size.*axis);
    const int64_t added_length = (size_rule.padded_size.*axis - size.*axis) * scale.numerator / scale.denominator;
    size_rule.output_size.*axis = static_cast<int32_t>(std::max<int64_t>(network_output_size.*axis - added_length, 1));
    tiles.length = size_rule.padded_size.*axis;
  };
  crop_axis(analyzers.y, geometry.y, &Size::y, size_rule.scale.y, size_rule.tiles.y);
  crop_axis(analyzers.x, geometry.x, &Size::x, size_rule.scale.x, size_rule.tiles.x);
  return size_rule;
}

bool preserves_size(const Graph& graph) {
  const std::optional<Size> probe_size = find_probe_size(graph, {kMinProbeLength, kMinProbeLength});
  return probe_size && AxisAnalyzer(graph, *probe_size, &Size::y).preserves_length() &&
         AxisAnalyzer(graph, *probe_size, &Size::x).preserves_length();
}

}  // namespace octavo::format
