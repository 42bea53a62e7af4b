// The metadata that a result may carry: author, rights, dates, description, camera and exposure, resolution and color,
// and on request the location. Anything else may identify a person, contain a copy of the input or refer to its pixels.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/tools/codecs/image_header.h"

namespace octavo::tool {

// True for the tags of the GPS directory too, which filter_metadata() removes as a unit.
bool is_allowed_exif_tag(ExifDirectory directory, uint16_t tag);

bool is_allowed_iptc_dataset(uint8_t record, uint8_t dataset, bool keep_location);

bool is_allowed_png_keyword(std::string_view keyword);

struct XmpNamespace {
  std::string_view prefix;
  std::string_view uri;
  // Of properties and the fields of structures. Separated by spaces; a trailing * matches any suffix.
  std::string_view names;
  std::string_view location_names;

  bool is_allowed_name(std::string_view name, bool keep_location) const;
};
std::span<const XmpNamespace> get_allowed_xmp_namespaces();

}  // namespace octavo::tool
