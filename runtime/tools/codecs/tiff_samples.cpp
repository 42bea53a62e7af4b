#include "runtime/tools/codecs/tiff_samples.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>
#include <string>

#include "runtime/tools/codecs/bytes.h"
#include "runtime/tools/codecs/formats.h"

namespace octavo::tool {
namespace {

float from_half(uint16_t half) {
  const int exponent = half >> 10 & 31;
  const auto fraction = static_cast<float>(half & 1023);
  float magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = INFINITY;
  return half >> 15 ? -magnitude : magnitude;
}

}  // namespace

uint8_t* store_sample(float value, octavo_type type, uint8_t* sample) {
  if (type == OCTAVO_FLOAT32) {
    std::memcpy(sample, &value, sizeof value);
  } else {
    const double max_level = type == OCTAVO_UINT16 ? UINT16_MAX : UINT8_MAX;
    const auto level = static_cast<uint16_t>(std::lround(std::min(value, 1.0F) * max_level));
    std::memcpy(sample, &level, element_size(type));
  }
  return sample + element_size(type);
}

TiffSamples::TiffSamples(const TiffFile& file)
    : samples_per_pixel_(file.get_field<uint16_t>(TIFFTAG_SAMPLESPERPIXEL)),
      bits_per_sample_(file.get_field<uint16_t>(TIFFTAG_BITSPERSAMPLE)),
      is_float_(file.get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_IEEEFP),
      is_planar_(file.get_field<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE && samples_per_pixel_ > 1) {
  const auto format = file.get_field<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  const bool is_unsigned = format == SAMPLEFORMAT_UINT || format == SAMPLEFORMAT_VOID;
  const bool is_supported_integer = is_unsigned && bits_per_sample_ >= 1 && bits_per_sample_ <= 16;
  const bool is_supported_float =
      is_float_ && (bits_per_sample_ == 16 || bits_per_sample_ == 32 || bits_per_sample_ == 64);
  if (!is_supported_integer && !is_supported_float) {
    throw_read_error(
        file.path(),
        std::string("its samples are ") + (is_unsigned || is_float_ ? "" : "signed ") + "numbers of " +
            std::to_string(bits_per_sample_) +
            " bits, which have no standard white level; save it with unsigned 8 or 16 bits, or floats in 0..1");
  }
  read_color_model(file);
  if (samples_per_pixel_ < color_sample_count_)
    throw_read_error(file.path(), "its SamplesPerPixel (" + std::to_string(samples_per_pixel_) +
                                      ") is less than its color channel count (" + std::to_string(color_sample_count_) +
                                      "); save it again");
  if (is_read_as_rgba_) {
    samples_per_pixel_ = 4;
    bits_per_sample_ = 8;
    is_float_ = is_planar_ = false;
  } else if (samples_per_pixel_ > color_sample_count_) {
    read_extra_samples(file);
  }
}

void TiffSamples::read_color_model(const TiffFile& file) {
  const auto compression = file.get_field<uint16_t>(TIFFTAG_COMPRESSION);
  const auto photometric = file.get_field<uint16_t>(TIFFTAG_PHOTOMETRIC, UINT16_MAX);
  switch (photometric) {
    case PHOTOMETRIC_MINISWHITE:
      is_inverted_ = true;
      return;
    case PHOTOMETRIC_MINISBLACK:
    case PHOTOMETRIC_MASK:
      return;
    case PHOTOMETRIC_PALETTE:
      return read_palette(file);
    case PHOTOMETRIC_RGB:
      color_sample_count_ = 3;
      return;
    case PHOTOMETRIC_YCBCR:
      if (samples_per_pixel_ == 1) return;
      color_sample_count_ = 3;
      is_read_as_rgba_ = compression != COMPRESSION_JPEG || is_planar_;
      if (!is_read_as_rgba_) file.set_field(TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
      return;
    case PHOTOMETRIC_SEPARATED:
      throw_read_error(file.path(), "it is a CMYK TIFF; convert it to RGB in an image editor");
    case UINT16_MAX:
      throw_read_error(file.path(), "it has no PhotometricInterpretation tag; save it again from an image editor");
    default:
      throw_read_error(file.path(), "its PhotometricInterpretation (" + std::to_string(photometric) +
                                        ") is not gray, palette, RGB or YCbCr; convert it to RGB");
  }
}

// Extra channels of a color image are editor data and are ignored. In a gray image they are spectral bands, which must
// not be dropped.
void TiffSamples::read_extra_samples(const TiffFile& file) {
  uint16_t extra_sample_count = 0;
  const uint16_t* extra_type_data = nullptr;
  TIFFGetFieldDefaulted(file.get(), TIFFTAG_EXTRASAMPLES, &extra_sample_count, &extra_type_data);
  const std::span<const uint16_t> extra_types(
      extra_type_data, std::min<size_t>(extra_sample_count, samples_per_pixel_ - color_sample_count_));
  const auto alpha_it = std::find_if(extra_types.begin(), extra_types.end(),
                                     [](uint16_t extra_type) { return extra_type != EXTRASAMPLE_UNSPECIFIED; });
  if (alpha_it != extra_types.end()) {
    alpha_index_ = color_sample_count_ + static_cast<int>(alpha_it - extra_types.begin());
    is_premultiplied_ = *alpha_it == EXTRASAMPLE_ASSOCALPHA;
  } else if ((extra_sample_count == 0 || file.lacks_extra_samples_tag()) &&
             samples_per_pixel_ == color_sample_count_ + 1) {
    alpha_index_ = color_sample_count_;
  }
  if (color_sample_count_ == 1 && alpha_index_ != 1) {
    throw_read_error(file.path(), "it has " + std::to_string(samples_per_pixel_) +
                                      " channels that are not color channels; save it as RGB, or as a .npy array");
  }
}

void TiffSamples::read_palette(const TiffFile& file) {
  std::array<const uint16_t*, 3> tables{};
  file.require_success(!is_float_ && TIFFGetField(file.get(), TIFFTAG_COLORMAP, &tables[0], &tables[1], &tables[2]));
  palette_.resize(size_t{1} << bits_per_sample_);
  uint16_t max_entry = 0;
  for (const uint16_t* table : tables)
    max_entry = std::max(max_entry, *std::max_element(table, table + palette_.size()));
  // Writers scale 8-bit entries by 256 or 257, and old writers store them unscaled.
  const int shift = max_entry > UINT8_MAX ? 8 : 0;
  for (size_t i = 0; i < palette_.size(); ++i) {
    for (size_t c = 0; c < tables.size(); ++c) palette_[i][c] = static_cast<float>(tables[c][i] >> shift) / UINT8_MAX;
  }
}

octavo_channels TiffSamples::get_channels() const {
  return select_channels(color_sample_count_ == 3 || !palette_.empty(), has_alpha());
}

octavo_type TiffSamples::get_sample_type() const {
  if (is_float_) return OCTAVO_FLOAT32;
  return bits_per_sample_ > 8 && palette_.empty() ? OCTAVO_UINT16 : OCTAVO_UINT8;
}

// libtiff converts 16-bit samples to native byte order. Other bit depths are packed from the most significant bit.
uint32_t TiffSamples::read_integer(const uint8_t* row, size_t index) const {
  if (bits_per_sample_ == 8) return row[index];
  if (bits_per_sample_ == 16) return load_unaligned<uint16_t>(row, index);
  const size_t end_bit = (index + 1) * bits_per_sample_;
  uint32_t bit_buffer = 0;
  for (size_t byte_index = index * bits_per_sample_ / 8; byte_index * 8 < end_bit; ++byte_index)
    bit_buffer = bit_buffer << 8 | row[byte_index];
  return bit_buffer >> (7 - (end_bit - 1) % 8) & ((1U << bits_per_sample_) - 1);
}

float TiffSamples::read_value(const uint8_t* row, size_t index) const {
  if (!is_float_)
    return static_cast<float>(read_integer(row, index)) / static_cast<float>((1U << bits_per_sample_) - 1);
  if (bits_per_sample_ == 16) return from_half(load_unaligned<uint16_t>(row, index));
  return bits_per_sample_ == 32 ? load_unaligned<float>(row, index)
                                : static_cast<float>(load_unaligned<double>(row, index));
}

// Returns {red, green, blue, alpha} or {gray, 0, 0, alpha}.
std::array<float, 4> TiffSamples::read_pixel(std::span<const uint8_t* const> plane_rows, size_t x) const {
  const auto read_sample = [&](int c) {
    return is_planar_ ? read_value(plane_rows[c], x)
                      : read_value(plane_rows[0], x * samples_per_pixel_ + get_stored_index(c));
  };
  std::array<float, 4> pixel{0, 0, 0, has_alpha() ? read_sample(color_sample_count_) : 1};
  if (palette_.empty()) {
    for (int c = 0; c < color_sample_count_; ++c) pixel[c] = is_inverted_ ? 1 - read_sample(c) : read_sample(c);
  } else {
    std::copy_n(palette_[read_integer(plane_rows[0], is_planar_ ? x : x * samples_per_pixel_)].begin(), 3,
                pixel.begin());
  }
  if (is_premultiplied_) {
    for (int c = 0; c < 3; ++c) pixel[c] = pixel[3] > 0 ? pixel[c] / pixel[3] : 0;
  }
  return pixel;
}

void TiffSamples::convert_row(std::span<const uint8_t* const> plane_rows, size_t pixel_count, uint8_t* pixels) const {
  assert(plane_rows.size() >= static_cast<size_t>(get_plane_count()));
  const octavo_type output_type = get_sample_type();
  const size_t sample_bytes = element_size(output_type);
  const bool preserves_samples = palette_.empty() && !is_inverted_ && !is_premultiplied_;
  const bool preserves_layout = !is_planar_ && samples_per_pixel_ == get_used_sample_count() &&
                                static_cast<size_t>(bits_per_sample_) == 8 * sample_bytes;
  if (preserves_samples && preserves_layout) {
    std::memcpy(pixels, plane_rows[0], pixel_count * samples_per_pixel_ * sample_bytes);
    return;
  }
  const int color_channel_count = channel_count(get_channels()) >= 3 ? 3 : 1;
  for (size_t x = 0; x < pixel_count; ++x) {
    const std::array<float, 4> pixel = read_pixel(plane_rows, x);
    for (int c = 0; c < color_channel_count; ++c) pixels = store_sample(pixel[c], output_type, pixels);
    if (has_alpha()) pixels = store_sample(pixel[3], output_type, pixels);
  }
}

}  // namespace octavo::tool
