#include "runtime/image/bypass.h"

#include <cassert>

#include "runtime/image/transparency.h"

namespace octavo::image {

Bypass::Bypass(const RunConfig& config, const View& input, float output_full_scale, bool carries_color,
               bool carries_alpha)
    : kernels_(config.pixel_kernels()),
      input_(input),
      vertical_(config.size.scale.y),
      horizontal_(config.size.scale.x),
      gain_(output_full_scale / input.full_scale()),
      carries_color_(carries_color),
      carries_alpha_(carries_alpha) {}

void Bypass::load_row(int y, ops::Range columns, const Planes& planes) const {
  input_.load(kernels_, y, columns, planes);
  if (carries_color_ && carries_alpha_) fill_transparent_color(kernels_, input_, y, columns, kColorFillRadius, planes);
}

Planes Bypass::resize_row(int y, ops::Range x, PlaneStorage& storage) const {
  assert(x.size() <= get_max_chunk_size());
  Planes planes = carries_color_ ? storage.get_planes() : Planes{};
  planes[kAlphaPlane] = carries_alpha_ ? storage.values[kAlphaPlane] : nullptr;
  const ops::Range columns = horizontal_.get_aligned_source_range(x);
  const Interpolation::Position row = vertical_.get_position(y);
  PlaneStorage source_storage;
  const Planes sources = source_storage.get_matching_planes(planes);
  load_row(row.index, columns, sources);
  load_row(row.index + 1, columns, planes);
  for (int c = 0; c < kMaxChannels; ++c) {
    if (planes[c] != nullptr) kernels_.blend_planes(sources[c], planes[c], columns.size(), row.weight, gain_);
  }
  if (carries_color_) kernels_.subtract_luma(sources, columns.size());
  for (int c = 0; c < kMaxChannels; ++c) {
    if (planes[c] != nullptr) planes[c] = horizontal_.interpolate_row(kernels_, sources[c], x, planes[c]);
  }
  return planes;
}

}  // namespace octavo::image
