// Applies the metadata allow-list to XMP.
#pragma once

#include <string>
#include <string_view>

namespace octavo::tool {

// A new packet with the properties of `packet` that are on the allow-list. Empty if there is none, or if `packet` is
// not well-formed. `is_reoriented` says that the pixels were rotated or mirrored, which outdates tiff:Orientation.
std::string filter_xmp(std::string_view packet, bool keep_location, bool is_reoriented);

}  // namespace octavo::tool
