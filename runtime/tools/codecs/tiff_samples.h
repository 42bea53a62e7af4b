// Converts TIFF's sample layouts to interleaved gray or RGB with straight alpha, as uint8, uint16 or float.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "octavo/octavo.h"
#include "runtime/tools/codecs/tiff_file.h"

namespace octavo::tool {

// Stores `value`, where 1 is white, as `type`. Returns the address after the stored sample.
uint8_t* store_sample(float value, octavo_type type, uint8_t* sample);

class TiffSamples {
 public:
  // Rejects photometric interpretations other than gray, palette, RGB and YCbCr. Configures libtiff to convert
  // JPEG-compressed YCbCr to RGB.
  explicit TiffSamples(const TiffFile& file);

  octavo_channels get_channels() const;
  octavo_type get_sample_type() const;

  // Whether to decode with libtiff's RGBA interface, which is required for YCbCr other than interleaved JPEG.
  bool is_read_as_rgba() const { return is_read_as_rgba_; }
  // Counts only the planes that are used: the color planes, and then alpha.
  int get_plane_count() const { return is_planar_ ? get_used_sample_count() : 1; }
  // Maps an index among the used samples or planes to that in the file, where unused ones may precede alpha.
  int get_stored_index(int index) const { return index < color_sample_count_ ? index : alpha_index_; }

  // `plane_rows` points to the start of the stored row in each plane.
  void convert_row(std::span<const uint8_t* const> plane_rows, size_t pixel_count, uint8_t* pixels) const;

 private:
  void read_color_model(const TiffFile& file);
  void read_extra_samples(const TiffFile& file);
  void read_palette(const TiffFile& file);
  bool has_alpha() const { return alpha_index_ != 0; }
  int get_used_sample_count() const { return color_sample_count_ + (has_alpha() ? 1 : 0); }
  uint32_t read_integer(const uint8_t* row, size_t index) const;
  float read_value(const uint8_t* row, size_t index) const;
  std::array<float, 4> read_pixel(std::span<const uint8_t* const> plane_rows, size_t x) const;

  int samples_per_pixel_;
  int bits_per_sample_;
  bool is_float_;
  bool is_planar_;
  int color_sample_count_ = 1;
  bool is_read_as_rgba_ = false;
  bool is_inverted_ = false;
  int alpha_index_ = 0;  // among the stored samples, or 0 without alpha
  bool is_premultiplied_ = false;
  std::vector<std::array<float, 3>> palette_;
};

}  // namespace octavo::tool
