// Accessors for parsed EXIF fields.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/tools/codecs/image_header.h"

namespace octavo::tool {

namespace exif_type {
enum : uint16_t { kAscii = 2, kShort = 3, kLong = 4, kRational = 5, kSignedRational = 10 };
}

namespace exif_tag {
enum : uint16_t {
  kInteroperabilityIndex = 0x1,
  kDescription = 0x10E,
  kOrientation = 0x112,
  kXResolution = 0x11A,
  kYResolution = 0x11B,
  kResolutionUnit = 0x128,
  kArtist = 0x13B,
  kWhitePoint = 0x13E,
  kPrimaryChromaticities = 0x13F,
  kCopyright = 0x8298,
  kColorSpace = 0xA001,
  kPixelXDimension = 0xA002,
  kPixelYDimension = 0xA003,
  kFocalPlaneXResolution = 0xA20E,
  kFocalPlaneYResolution = 0xA20F,
  kGamma = 0xA500,
};
}

// Returns the bytes per value, or 0 for an unknown type.
size_t get_exif_type_size(uint16_t type);

const ExifField* find_field(const Exif& exif, ExifDirectory directory, uint16_t tag);
void remove_field(Exif& exif, ExifDirectory directory, uint16_t tag);

// Returns the value at `index` of a SHORT, LONG or RATIONAL field.
std::optional<double> find_number(const Exif& exif, ExifDirectory directory, uint16_t tag, size_t index = 0);

// Returns the text up to the first null character, or "" if the field is missing or its values are not bytes.
std::string find_text(const Exif& exif, ExifDirectory directory, uint16_t tag);

// These replace an existing field. `type` is kShort, kLong or kRational.
void set_number(Exif& exif, ExifDirectory directory, uint16_t tag, uint16_t type, double value);
void set_text(Exif& exif, ExifDirectory directory, uint16_t tag, std::string_view text);

// Returns the simplest numerator and denominator that approximate `value` to float precision.
std::array<int32_t, 2> to_fraction(double value);

// Returns 1 to 8, where 1 is the identity.
int get_orientation(const Exif& exif);
inline bool is_transposed(int orientation) { return orientation >= 5; }

}  // namespace octavo::tool
