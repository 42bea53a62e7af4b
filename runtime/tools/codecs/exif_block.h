// Parses and serializes EXIF, which is stored as a TIFF header and a few directories. JPEG, PNG and WebP embed that as
// a block. In a TIFF file the main directory is the image's own; the others are also handled here, because libtiff
// would round their rationals and drop unknown tags.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

#include "runtime/tools/codecs/bytes.h"
#include "runtime/tools/codecs/image_header.h"

namespace octavo::tool {

inline constexpr std::string_view kExifSignature{"Exif\0\0", 6};

// These read the fields on the allow-list, and skip damaged entries. `block` may start with kExifSignature.
Exif parse_exif(Bytes block);
Exif read_tiff_exif(std::FILE* file);

// Empty if there is no field.
std::vector<uint8_t> serialize_exif(const Exif& exif);

// All directories except the main one, to be written directly after the header of a little-endian TIFF file.
struct TiffExif {
  std::vector<uint8_t> bytes;
  uint64_t photo_offset = 0;  // 0 if the directory is absent
  uint64_t gps_offset = 0;
};
TiffExif serialize_exif_for_tiff(Exif exif, bool big_tiff);

}  // namespace octavo::tool
