#include "converter/calibrate/sizes.h"

#include <algorithm>
#include <cassert>

#include "converter/source/attributes.h"
#include "format/shapes.h"

namespace octavo::calibrate {
namespace {

constexpr int32_t kCropExtents[] = {32, 48, 64, 96, 128, 192, 256};
// A network that downsamples gets larger crops, or its innermost tensors would be all border.
constexpr int32_t kMinInnerExtent = 6;
constexpr int32_t kMaxSizePeriod = 256;

// A tensor with the same size in `sizes` and max_sizes comes from an adaptive pool, and is exempt.
bool has_large_inner_tensors(const std::vector<Size>& sizes, const std::vector<Size>& max_sizes) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int32_t extent = std::min(sizes[i].y, sizes[i].x);
    if (extent < kMinInnerExtent && extent < std::min(max_sizes[i].y, max_sizes[i].x)) return false;
  }
  return true;
}

int32_t round_up_to_congruent(int32_t value, int32_t reference, int32_t period) {
  assert(period > 0);
  return value + ((reference - value) % period + period) % period;
}

}  // namespace

SizeFinder::SizeFinder(const ir::Network& network, const format::Graph& graph, const Examples& examples)
    : graph_(graph), proportions_(graph.inputs.size(), Size{1, 1}) {
  if (examples.is_paired) {
    const std::vector<ExampleSource> sources = examples.read_example(0);
    std::transform(sources.begin(), sources.end(), proportions_.begin(), std::mem_fn(&ExampleSource::size));
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (count_pixels(graph.inputs[i].fixed_size) != 0) continue;
    reference_size_ = network.inputs[i].fixed_size;
    if (count_pixels(reference_size_) == 0 && examples.is_paired) reference_size_ = proportions_[i];
    break;
  }
}

std::vector<Size> SizeFinder::scale_inputs(Size first_size) const {
  std::vector<Size> sizes;
  std::optional<Size> first_proportion;
  for (size_t i = 0; i < graph_.inputs.size(); ++i) {
    const Size fixed_size = graph_.inputs[i].fixed_size;
    if (!first_proportion && count_pixels(fixed_size) == 0) first_proportion = proportions_[i];
    const auto scale_axis = [&](int32_t Size::*axis) {
      if (fixed_size.*axis != 0) return fixed_size.*axis;
      return std::max(
          static_cast<int32_t>(int64_t{first_size.*axis} * proportions_[i].*axis / (*first_proportion).*axis), 1);
    };
    sizes.push_back({scale_axis(&Size::y), scale_axis(&Size::x)});
  }
  return sizes;
}

std::optional<std::vector<Size>> SizeFinder::find_sizes(Size requested_size) const {
  std::vector<Size> candidates{format::find_next_valid_size(graph_, requested_size).value_or(requested_size)};
  // A U-Net exported at one size has that size's paddings as constants, so only congruent sizes work.
  for (int32_t period = 2; period <= kMaxSizePeriod && count_pixels(reference_size_) != 0; period *= 2) {
    candidates.push_back({round_up_to_congruent(requested_size.y, reference_size_.y, period),
                          round_up_to_congruent(requested_size.x, reference_size_.x, period)});
  }
  for (const Size candidate : candidates) {
    std::vector<Size> sizes = scale_inputs(candidate);
    if (format::try_infer_sizes(graph_, sizes)) return sizes;
  }
  return std::nullopt;
}

std::vector<Size> SizeFinder::choose_crop_sizes(int32_t min_extent) const {
  std::vector<std::vector<Size>> size_candidates;
  for (const int32_t extent : kCropExtents) {
    if (extent < min_extent) continue;
    if (auto sizes = find_sizes({extent, extent})) size_candidates.push_back(std::move(*sizes));
  }
  for (const std::vector<Size>& sizes : size_candidates) {
    if (has_large_inner_tensors(format::infer_sizes(graph_, sizes),
                                format::infer_sizes(graph_, size_candidates.back()))) {
      return sizes;
    }
  }
  if (count_pixels(reference_size_) != 0 && format::try_infer_sizes(graph_, scale_inputs(reference_size_))) {
    return scale_inputs(reference_size_);
  }
  source::throw_unsupported(
      "found no crop size at which the model runs. If its inputs differ in size, give --calibrate a directory with the "
      "subdirectories 0, 1, ..., one for each input; otherwise convert for one size with --size");
}

}  // namespace octavo::calibrate
