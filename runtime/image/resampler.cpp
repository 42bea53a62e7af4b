#include "runtime/image/resampler.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>

#include "ops/rows.h"
#include "runtime/image/transparency.h"

namespace octavo::image {
namespace {

constexpr int kLobeCount = 3;
constexpr int kStripWidth = 128;
constexpr int kDotProductLanes = 4;
// Added to alpha, as a fraction of full scale, so that an entirely transparent area keeps its color.
constexpr float kMinColorWeight = 1.F / 4096;

// Returns sin(pi x) / (pi x). Uses the Taylor series, because the last bit of std::sin differs between C libraries.
double compute_sinc(double x) {
  if (x == 0) return 1;
  const double half_turn_count = std::floor(x + 0.5);
  const double angle = std::numbers::pi * (x - half_turn_count);
  double series = 1;
  for (int n = 12; n > 0; n -= 2) series = 1 - series * angle * angle * (1.0 / (n * (n + 1)));
  return (static_cast<int>(half_turn_count) % 2 == 0 ? angle : -angle) * series / (std::numbers::pi * x);
}

// Sums in a fixed order that the compiler can vectorize.
float compute_dot_product(const float* values, const float* weights, size_t count) {
  float sums[kDotProductLanes] = {};
  for (size_t i = 0; i < count; i += kDotProductLanes) {
    for (int lane = 0; lane < kDotProductLanes; ++lane) sums[lane] += values[i + lane] * weights[i + lane];
  }
  return (sums[0] + sums[2]) + (sums[1] + sums[3]);
}

}  // namespace

LanczosFilter::LanczosFilter(ops::Range source, ops::Range bounds, int output_length, Spacing spacing)
    : source_origin_(source.begin),
      bounds_{bounds.begin - source.begin, bounds.end - source.begin},
      stride_(1.0 * spacing.pitch * source.size() / output_length),
      phase_(spacing.is_centered ? 0.5 : 0.5 / spacing.pitch),
      width_(std::max(stride_, 1.0)) {}

double LanczosFilter::get_center(int sample_index) const { return (sample_index + phase_) * stride_; }

int LanczosFilter::get_max_tap_count() const { return get_max_source_length(1); }

int LanczosFilter::get_max_source_length(int sample_count) const {
  return static_cast<int>(
      std::min<double>((sample_count - 1) * stride_ + 2 * kLobeCount * width_ + 1.5, bounds_.size()));
}

ops::Range LanczosFilter::get_taps(int sample_index) const {
  const auto get_edge = [&](int lobe_count) {
    const double edge = std::floor(get_center(sample_index) + lobe_count * width_ + 0.5);
    return source_origin_ + static_cast<int>(std::clamp<double>(edge, bounds_.begin, bounds_.end));
  };
  return {get_edge(-kLobeCount), get_edge(kLobeCount)};
}

ops::Range LanczosFilter::get_source_range(ops::Range samples) const {
  return {get_taps(samples.begin).begin, get_taps(samples.end - 1).end};
}

void LanczosFilter::compute_weights(int sample_index, float* weights) const {
  const ops::Range taps = get_taps(sample_index);
  assert(!taps.empty() && taps.size() <= get_max_tap_count());
  double sum = 0;
  for (int i = 0; i < taps.size(); ++i) {
    const double distance = (taps.begin - source_origin_ + i + 0.5 - get_center(sample_index)) / width_;
    weights[i] = static_cast<float>(compute_sinc(distance) * compute_sinc(distance / kLobeCount));
    sum += weights[i];
  }
  for (int i = 0; i < taps.size(); ++i) weights[i] = static_cast<float>(weights[i] / sum);
}

Resampler::Resampler(const PixelKernels& kernels, const format::PerAxis<LanczosFilter>& filters, ops::Region region,
                     SampleFormat sample_format)
    : kernels_(kernels),
      filters_(filters),
      region_(region),
      format_(sample_format),
      tap_counts_{static_cast<size_t>(filters.y.get_max_tap_count()),
                  ops::round_up<size_t>(filters.x.get_max_tap_count(), kDotProductLanes)},
      source_plane_length_(filters.x.get_max_source_length(kStripWidth) + tap_counts_.x) {
  const size_t bytes_per_column = sizeof(float) * get_plane_count() * get_strip_count();
  ops::ScratchLayout layout;
  weights_offsets_.y = layout.add_buffer(sizeof(float) * tap_counts_.y * kMaxStepRowCount);
  weights_offsets_.x = layout.add_buffer(sizeof(float) * tap_counts_.x * region.x.size());
  first_taps_offset_ = layout.add_buffer(sizeof(int) * region.x.size());
  source_rows_offset_ = layout.add_buffer(bytes_per_column * source_plane_length_);
  rings_offset_ = layout.add_buffer(bytes_per_column * kStripWidth * tap_counts_.y);
  scratch_bytes_ = layout.size();
}

ops::Region Resampler::get_source_region() const {
  return {filters_.y.get_source_range(region_.y), filters_.x.get_source_range(region_.x)};
}

int Resampler::get_strip_count() const { return ops::divide_round_up(region_.x.size(), kStripWidth); }

int Resampler::get_plane_count() const { return format_.color_planes.size() + (format_.stores_alpha ? 1 : 0); }

Planes Resampler::make_planes(float* values, size_t plane_length) const {
  Planes planes{};
  for (int c = format_.color_planes.begin; c < format_.color_planes.end; ++c, values += plane_length)
    planes[c] = values;
  if (format_.stores_alpha) planes[kAlphaPlane] = values;
  return planes;
}

Planes Resampler::get_ring_row(int strip_index, int source_y) const {
  const size_t slot = strip_index * tap_counts_.y + source_y % tap_counts_.y;
  return make_planes(ops::get_scratch_pointer<float>(scratch_, rings_offset_) + slot * get_plane_count() * kStripWidth,
                     kStripWidth);
}

void Resampler::start_run(std::byte* scratch, const ResamplerIo& io) {
  scratch_ = scratch;
  io_ = &io;
  const int first_row = get_source_region().y.begin;
  last_step_ = {{first_row, first_row}, {region_.y.begin, region_.y.begin}};
  float* weights = ops::get_scratch_pointer<float>(scratch_, weights_offsets_.x);
  int* first_taps = ops::get_scratch_pointer<int>(scratch_, first_taps_offset_);
  std::fill_n(weights, tap_counts_.x * region_.x.size(), 0.F);
  for (int i = 0; i < region_.x.size(); ++i) {
    filters_.x.compute_weights(region_.x.begin + i, weights + i * tap_counts_.x);
    first_taps[i] = filters_.x.get_taps(region_.x.begin + i).begin;
  }
}

Resampler::Step Resampler::start_step(int source_end) {
  ops::Range rows{last_step_.output_rows.end, last_step_.output_rows.end};
  float* weights = ops::get_scratch_pointer<float>(scratch_, weights_offsets_.y);
  for (; rows.size() < kMaxStepRowCount && rows.end < region_.y.end && filters_.y.get_taps(rows.end).end <= source_end;
       ++rows.end) {
    filters_.y.compute_weights(rows.end, weights + rows.size() * tap_counts_.y);
  }
  // Source rows past the next output row's taps would overwrite those in the ring buffers.
  const int max_source_end = filters_.y.get_taps(std::min(rows.end, region_.y.end - 1)).end;
  const int source_begin = last_step_.source_rows.end;
  last_step_ = {{source_begin, std::clamp(source_end, source_begin, max_source_end)}, rows};
  return last_step_;
}

void Resampler::run_strip(const Step& step, int strip_index) const {
  const int left = region_.x.begin + strip_index * kStripWidth;
  const ops::Range columns{left, std::min(left + kStripWidth, region_.x.end)};
  int source_y = step.source_rows.begin;
  const auto filter_source_rows_until = [&](int source_end) {
    for (; source_y < source_end; ++source_y) filter_horizontally(strip_index, columns, source_y);
  };
  const float* weights = ops::get_scratch_pointer<float>(scratch_, weights_offsets_.y);
  for (int y = step.output_rows.begin; y < step.output_rows.end; ++y, weights += tap_counts_.y) {
    filter_source_rows_until(filters_.y.get_taps(y).end);
    filter_vertically(strip_index, columns, y, weights);
  }
  filter_source_rows_until(step.source_rows.end);
}

void Resampler::filter_horizontally(int strip_index, ops::Range columns, int source_y) const {
  const size_t first_index = columns.begin - region_.x.begin;
  const int* first_taps = ops::get_scratch_pointer<int>(scratch_, first_taps_offset_) + first_index;
  const float* weights = ops::get_scratch_pointer<float>(scratch_, weights_offsets_.x) + first_index * tap_counts_.x;
  // Includes the taps of weight 0 that pad the last filter.
  const ops::Range source_columns{first_taps[0], first_taps[columns.size() - 1] + static_cast<int>(tap_counts_.x)};
  assert(static_cast<size_t>(source_columns.size()) <= source_plane_length_);
  const Planes sources = make_planes(ops::get_scratch_pointer<float>(scratch_, source_rows_offset_) +
                                         source_plane_length_ * get_plane_count() * strip_index,
                                     source_plane_length_);
  for (int x = source_columns.begin; x < source_columns.end; x += kMaxChunkPixels) {
    io_->load(source_y, {x, std::min(x + kMaxChunkPixels, source_columns.end)},
              offset_planes(sources, x - source_columns.begin));
  }
  premultiply(sources, source_columns.size());

  const Planes results = get_ring_row(strip_index, source_y);
  for (int c = 0; c < kMaxChannels; ++c) {
    for (int i = 0; i < columns.size() && sources[c] != nullptr; ++i) {
      results[c][i] = compute_dot_product(sources[c] + (first_taps[i] - source_columns.begin),
                                          weights + i * tap_counts_.x, tap_counts_.x);
    }
  }
  finish_pass(results, columns.size(), false);
  premultiply(results, columns.size());
}

void Resampler::filter_vertically(int strip_index, ops::Range columns, int y, const float* weights) const {
  float values[kMaxChannels * kStripWidth] = {};
  const Planes results = make_planes(values, kStripWidth);
  const ops::Range taps = filters_.y.get_taps(y);
  for (int i = 0; i < taps.size(); ++i) {
    const Planes sources = get_ring_row(strip_index, taps.begin + i);
    for (int c = 0; c < kMaxChannels; ++c) {
      if (results[c] != nullptr) kernels_.add_scaled(results[c], sources[c], columns.size(), weights[i]);
    }
  }
  finish_pass(results, columns.size(), true);
  io_->store(y, columns, results);
}

void Resampler::premultiply(const Planes& planes, int pixel_count) const {
  if (!format_.has_alpha) return;
  float* alpha = planes[kAlphaPlane];
  const float min_weight = kMinColorWeight * format_.full_scale;
  for (int i = 0; i < pixel_count; ++i) alpha[i] += min_weight;
  for (int c = format_.color_planes.begin; c < format_.color_planes.end; ++c) {
    for (int i = 0; i < pixel_count; ++i) planes[c][i] *= alpha[i];
  }
}

// Undoes premultiply(), and clamps the filter's overshoot. Between the passes, it is the premultiplied color that is
// clamped.
void Resampler::finish_pass(const Planes& planes, int pixel_count, bool is_last_pass) const {
  float* alpha = planes[kAlphaPlane];
  const float full_scale = format_.full_scale;
  const float min_weight = format_.has_alpha ? kMinColorWeight * full_scale : 0;
  const float max_weight = full_scale + min_weight;
  for (int c = format_.color_planes.begin; c < format_.color_planes.end; ++c) {
    float* plane = planes[c];
    for (int i = 0; i < pixel_count && format_.has_alpha; ++i) {
      // The filter's negative lobes can cancel the weight of a pixel, which is then invisible.
      const float weight = std::copysign(std::clamp(std::abs(alpha[i]), min_weight / 2, max_weight), alpha[i]);
      plane[i] /= weight;
      const float max_color = is_last_pass ? full_scale : full_scale * max_weight / std::abs(weight);
      if (full_scale != 1) plane[i] = std::clamp(plane[i], 0.F, max_color);
    }
    for (int i = 0; i < pixel_count && !format_.has_alpha && full_scale != 1; ++i)
      plane[i] = std::min(std::max(plane[i], 0.F), full_scale);
  }
  for (int i = 0; i < pixel_count && format_.stores_alpha; ++i)
    alpha[i] = snap_alpha(alpha[i] - min_weight, alpha[i] - min_weight, full_scale);
}

}  // namespace octavo::image
