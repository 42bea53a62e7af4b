// A validated view of the caller's image, with per-channel access that is independent of its memory layout.
#pragma once

#include <cstddef>
#include <cstdint>

#include "format/size.h"
#include "octavo/octavo.h"
#include "ops/range.h"
#include "runtime/image/planes.h"

namespace octavo::image {

// A strided memory range: `row_count` rows of `row_bytes` bytes, `stride` bytes apart, from the lowest address `begin`.
struct Footprint {
  uintptr_t begin = 0;
  size_t row_bytes = 0;
  size_t stride = 0;
  size_t row_count = 0;
};

// Exact for equal strides, so the left and right halves of one image do not overlap. Otherwise compares address ranges.
bool are_overlapping(const Footprint& lhs, const Footprint& rhs);

// Throws an Error for an invalid `channels` or `type`. `description` names the image in the message.
size_t get_pixel_bytes(octavo_channels channels, octavo_type type, const char* description);

// Returns the sample value of white, and of opaque alpha.
float get_full_scale(octavo_type type);

class View {
 public:
  // Throws an Error if `image` is invalid. `description` names the image in the message.
  View(const octavo_image& image, const char* description);

  // Returns a view of the same memory whose top left pixel has the coordinates (x, y).
  View with_origin(int x, int y) const;
  // Returns a view of the same memory as a ring buffer for the rows of `region`, which has the same width.
  View as_ring(ops::Region region) const;
  // Returns a view for load() that extends the image periodically by `margin` at each edge.
  View with_wrap_margin(format::Size margin) const;
  // Returns a view of the same 16-bit words as samples of `bit_depth` bits, shifted left by `shift`.
  View with_depth(int bit_depth, int shift) const;

  // The stored pixels, without a wrap margin.
  ops::Region region() const { return region_; }
  bool is_color() const { return channel_count_ >= 3; }
  bool has_alpha() const { return has_alpha_; }
  // Whether pixels are three interleaved bytes, in BGR order if `is_bgr` and RGB order otherwise.
  bool is_packed_24_bit(bool is_bgr) const { return channel_count_ == 3 && pixel_stride_ == 3 && is_bgr_ == is_bgr; }
  // Also true for the unused X sample of RGBX and BGRX.
  bool stores_alpha() const { return channel_count_ % 2 == 0; }
  // The sample value of white, and of opaque alpha.
  float full_scale() const { return depth_.max_value; }
  int get_plane_count() const { return plane_stride_ == 0 ? 1 : channel_count_; }
  Footprint get_footprint(int plane_index) const;
  std::byte* get_address(int y, int x) const;

  // load() replicates the edge for positions outside the image, and skips null planes.
  void load(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const;
  void store(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const;
  // Stores one channel. Other threads may store the other channels concurrently.
  void store_channel(const PixelKernels& kernels, int y, ops::Range x, int color_index, float* plane) const;

 private:
  Planes to_storage_order(const Planes& planes) const;
  void load_stored(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const;

  std::byte* data_;
  ops::Region region_;
  format::Size wrap_margin_;
  int stored_row_count_;
  ops::pixels::SampleType type_;
  ops::pixels::SampleDepth depth_;
  int channel_count_;
  bool has_alpha_;
  bool is_bgr_;
  ptrdiff_t pixel_stride_ = 0;
  ptrdiff_t row_stride_;
  ptrdiff_t plane_stride_;
};

}  // namespace octavo::image
