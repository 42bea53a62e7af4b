// The contents of an image file other than its pixels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "octavo/octavo.hpp"

namespace octavo::tool {

struct PngChunk {
  std::string name;
  std::vector<uint8_t> data;
};

// Defines the colorimetric interpretation of the samples.
struct ColorSpace {
  std::vector<uint8_t> icc_profile;
  std::vector<PngChunk> png_chunks;  // cICP, sRGB, gAMA, cHRM, mDCV and cLLI
};

enum class ExifDirectory { kMain, kPhoto, kGps, kInteroperability };

struct ExifField {
  ExifDirectory directory = ExifDirectory::kMain;
  uint16_t tag = 0;
  uint16_t type = 0;          // the TIFF type code
  std::vector<uint8_t> data;  // in native byte order
};

struct Exif {
  std::vector<ExifField> fields;
  bool big_endian = false;  // preserved, because a UTF-16 comment depends on it
};

struct Resolution {
  double x = 0;
  double y = 0;
  bool is_per_inch = true;  // if false, x and y define only the pixel aspect ratio
};

// As stored in the source file. make_encoder() updates the fields that reorientation or resizing invalidates.
struct Metadata {
  Exif exif;
  std::string xmp;
  std::vector<uint8_t> iptc;  // IPTC-IIM datasets, which only JPEG and TIFF store
  std::optional<Resolution> resolution;
  std::vector<PngChunk> png_text;
  ImageSize oriented_size;  // of the source, after its EXIF orientation is applied
};

struct ImageHeader {
  ImageSize size;
  octavo_channels channels = OCTAVO_RGB;
  octavo_type type = OCTAVO_UINT8;
  ColorSpace color_space;
  Metadata metadata;
  bool is_tiled = false;  // is_tiled and is_big_tiff apply only to TIFF
  bool is_big_tiff = false;

  bool is_color() const { return channel_count(channels) >= 3; }
  size_t get_pixel_bytes() const { return channel_count(channels) * element_size(type); }
  size_t get_row_bytes() const { return get_pixel_bytes() * size.width; }
};

inline octavo_channels select_channels(bool is_color, bool with_alpha) {
  return is_color ? (with_alpha ? OCTAVO_RGBA : OCTAVO_RGB) : (with_alpha ? OCTAVO_GREY_ALPHA : OCTAVO_GREY);
}

}  // namespace octavo::tool
