#include "runtime/image/view.h"

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>

#include "format/error.h"
#include "format/limits.h"
#include "octavo/octavo.hpp"
#include "runtime/image/padding.h"

namespace octavo::image {
namespace {

[[noreturn]] void throw_invalid_image(const char* description, const std::string& cause) {
  throw Error(ErrorKind::kInvalidArgument, std::string("the ") + description + " " + cause);
}

uintptr_t get_end_address(const Footprint& footprint) {
  return footprint.begin + footprint.stride * (footprint.row_count - 1) + footprint.row_bytes;
}

ops::pixels::SampleType to_sample_type(octavo_type type) {
  using enum ops::pixels::SampleType;
  return type == OCTAVO_UINT8 ? kUint8 : type == OCTAVO_UINT16 ? kUint16 : kFloat;
}

template <ptrdiff_t kSampleBytes>
void scatter_strided(const std::byte* source, int pixel_count, ptrdiff_t stride, std::byte* destination) {
  for (ptrdiff_t i = 0; i < pixel_count; ++i)
    std::memcpy(destination + i * stride, source + i * kSampleBytes, kSampleBytes);
}

}  // namespace

bool are_overlapping(const Footprint& lhs, const Footprint& rhs) {
  if (lhs.begin > rhs.begin) return are_overlapping(rhs, lhs);
  if (get_end_address(lhs) <= rhs.begin) return false;
  if (lhs.stride != rhs.stride) return true;
  const size_t column = (rhs.begin - lhs.begin) % lhs.stride;
  return column < lhs.row_bytes || column + rhs.row_bytes > lhs.stride;
}

size_t get_pixel_bytes(octavo_channels channels, octavo_type type, const char* description) {
  if (static_cast<unsigned>(channels) > OCTAVO_BGRX) {
    throw_invalid_image(
        description, "has channels = " + std::to_string(static_cast<int>(channels)) + "; use an octavo_channels value");
  }
  if (type != OCTAVO_UINT8 && type != OCTAVO_UINT16 && type != OCTAVO_FLOAT32) {
    throw_invalid_image(description, "has type = " + std::to_string(static_cast<int>(type)) +
                                         "; use OCTAVO_UINT8, OCTAVO_UINT16 or OCTAVO_FLOAT32");
  }
  return channel_count(channels) * element_size(type);
}

float get_full_scale(octavo_type type) { return type == OCTAVO_UINT8 ? 255.F : type == OCTAVO_UINT16 ? 65535.F : 1.F; }

View::View(const octavo_image& image, const char* description)
    : data_(static_cast<std::byte*>(image.data)),
      region_{{0, image.height}, {0, image.width}},
      stored_row_count_(image.height),
      type_(to_sample_type(image.type)),
      depth_{get_full_scale(image.type)},
      channel_count_(channel_count(image.channels)),
      has_alpha_(octavo::has_alpha(image.channels)),
      is_bgr_(image.channels == OCTAVO_BGR || image.channels == OCTAVO_BGRA || image.channels == OCTAVO_BGRX),
      row_stride_(image.row_stride),
      plane_stride_(image.plane_stride) {
  pixel_stride_ = static_cast<ptrdiff_t>(get_pixel_bytes(image.channels, image.type, description)) / get_plane_count();
  if (data_ == nullptr) throw_invalid_image(description, "has a null data pointer");
  if (std::min(image.width, image.height) < 1 || std::max(image.width, image.height) > format::kMaxImageDimension) {
    throw_invalid_image(description, "is " + std::to_string(image.width) + "x" + std::to_string(image.height) +
                                         "; width and height must be 1 to " +
                                         std::to_string(format::kMaxImageDimension) + " pixels");
  }
  const ptrdiff_t row_bytes = pixel_stride_ * image.width;
  if (row_stride_ == 0) row_stride_ = row_bytes;
  const auto is_stride_in_range = [](ptrdiff_t stride, int element_count) {
    const ptrdiff_t limit = std::numeric_limits<ptrdiff_t>::max() / 2 / element_count;
    return stride >= -limit && stride <= limit;
  };
  if (!is_stride_in_range(row_stride_, image.height) || !is_stride_in_range(plane_stride_, channel_count_)) {
    throw_invalid_image(description, "has row_stride = " + std::to_string(row_stride_) + " and plane_stride = " +
                                         std::to_string(plane_stride_) + ", so its size exceeds the address space");
  }
  if (std::abs(row_stride_) < row_bytes) {
    throw_invalid_image(description, "has a row stride of " + std::to_string(row_stride_) + ", but a row takes " +
                                         std::to_string(row_bytes) + " bytes; strides count bytes, not pixels");
  }
  for (int plane_index = 1; plane_index < get_plane_count(); ++plane_index) {
    if (are_overlapping(get_footprint(0), get_footprint(plane_index))) {
      throw_invalid_image(description, "has planes that overlap at plane_stride = " + std::to_string(plane_stride_) +
                                           "; strides count bytes");
    }
  }
}

View View::with_origin(int x, int y) const {
  View result = *this;
  result.region_ = {{y, y + region_.y.size()}, {x, x + region_.x.size()}};
  return result;
}

View View::as_ring(ops::Region region) const {
  assert(region.x.size() == region_.x.size());
  View ring = *this;
  ring.region_ = region;
  return ring;
}

View View::with_wrap_margin(format::Size margin) const {
  assert(region_.y.begin == 0 && region_.x.begin == 0);
  View result = *this;
  result.wrap_margin_ = margin;
  return result;
}

View View::with_depth(int bit_depth, int shift) const {
  assert(bit_depth > 8 && bit_depth + shift <= 16);
  View result = *this;
  result.depth_ = {static_cast<float>((1 << bit_depth) - 1), shift};
  return result;
}

Footprint View::get_footprint(int plane_index) const {
  const ptrdiff_t min_offset =
      plane_index * plane_stride_ + std::min<ptrdiff_t>(0, row_stride_ * (stored_row_count_ - 1));
  return {reinterpret_cast<uintptr_t>(data_) + min_offset, static_cast<size_t>(pixel_stride_ * region_.x.size()),
          static_cast<size_t>(std::abs(row_stride_)), static_cast<size_t>(stored_row_count_)};
}

std::byte* View::get_address(int y, int x) const {
  assert(y >= region_.y.begin && y < region_.y.end && x >= region_.x.begin && x < region_.x.end);
  return data_ + (y - region_.y.begin) % stored_row_count_ * row_stride_ + (x - region_.x.begin) * pixel_stride_;
}

Planes View::to_storage_order(const Planes& planes) const {
  if (!is_color()) return {planes[0], planes[kAlphaPlane]};
  return is_bgr_ ? Planes{planes[2], planes[1], planes[0], planes[kAlphaPlane]} : planes;
}

void View::load(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const {
  if (wrap_margin_ == format::Size{}) return load_stored(kernels, y, x, planes);
  for_each_wrapped_segment({region_.y.end, region_.x.end}, wrap_margin_, y, x,
                           [&](int stored_y, ops::Range stored_x, int offset) {
                             load_stored(kernels, stored_y, stored_x, offset_planes(planes, offset));
                           });
}

void View::load_stored(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const {
  const auto clamp_to_range = [](int position, ops::Range range) {
    return std::clamp(position, range.begin, range.end - 1);
  };
  const ops::Range clamped_range{clamp_to_range(x.begin, region_.x), clamp_to_range(x.end - 1, region_.x) + 1};
  const int left_padding = std::clamp(clamped_range.begin - x.begin, 0, x.size() - 1);
  const Planes stored_planes = offset_planes(to_storage_order(planes), left_padding);

  const std::byte* pixels = get_address(clamp_to_range(y, region_.y), clamped_range.begin);
  const int channels_per_plane = channel_count_ / get_plane_count();
  for (int c = 0; c < get_plane_count(); ++c) {
    kernels.deinterleave(type_, channels_per_plane, pixels + c * plane_stride_, clamped_range.size(),
                         channels_per_plane > 1 ? stored_planes : Planes{stored_planes[c]});
  }

  if (clamped_range.size() == x.size() && depth_.shift == 0) return;
  for (int c = 0; c < channel_count_; ++c) {
    float* plane = stored_planes[c];
    if (plane == nullptr) continue;
    if (depth_.shift != 0) kernels.normalize(plane, clamped_range.size(), static_cast<float>(1 << depth_.shift), 1, 0);
    std::fill(plane - left_padding, plane, plane[0]);
    std::fill(plane + clamped_range.size(), plane - left_padding + x.size(), plane[clamped_range.size() - 1]);
  }
}

void View::store(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const {
  const Planes stored_planes = to_storage_order(planes);
  std::byte* pixels = get_address(y, x.begin);
  const int channels_per_plane = channel_count_ / get_plane_count();
  for (int c = 0; c < get_plane_count(); ++c) {
    kernels.interleave(type_, channels_per_plane, channels_per_plane > 1 ? stored_planes : Planes{stored_planes[c]},
                       x.size(), depth_, pixels + c * plane_stride_);
  }
}

void View::store_channel(const PixelKernels& kernels, int y, ops::Range x, int color_index, float* plane) const {
  assert(x.size() <= kMaxChunkPixels);
  const int channel = color_index == kAlphaPlane ? channel_count_ - 1 : is_bgr_ ? 2 - color_index : color_index;
  if (get_plane_count() > 1) {
    return kernels.interleave(type_, 1, {plane}, x.size(), depth_, get_address(y, x.begin) + channel * plane_stride_);
  }
  std::byte samples[kMaxChunkPixels * sizeof(float)];
  kernels.interleave(type_, 1, {plane}, x.size(), depth_, samples);
  const ptrdiff_t sample_bytes = pixel_stride_ / channel_count_;
  const auto scatter_samples = sample_bytes == 1   ? scatter_strided<1>
                               : sample_bytes == 2 ? scatter_strided<2>
                                                   : scatter_strided<4>;
  scatter_samples(samples, x.size(), pixel_stride_, get_address(y, x.begin) + channel * sample_bytes);
}

}  // namespace octavo::image
