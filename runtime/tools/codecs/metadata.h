// Filters a source image's metadata and adapts it to the output image.
#pragma once

#include <optional>

#include "runtime/tools/codecs/image_header.h"
#include "runtime/tools/common/file_format.h"

namespace octavo::tool {

// `unit` is a ResolutionUnit code of EXIF or TIFF. Returns 0 if it is not a unit of length.
double get_inches_per_unit(int unit);

// `x` and `y` are pixels per unit. Returns nullopt if they are invalid, or are equal and have no unit.
std::optional<Resolution> make_resolution(double x, double y, double inches_per_unit);

// Applies the allow-list to GPS, XMP and IPTC. The decoders have already applied it to EXIF tags and PNG text.
void filter_metadata(Metadata& metadata, bool keep_location);

// Resets the orientation, sets the pixel dimensions to `size` and scales the resolution to preserve the print size.
// Format-specific fields are copied to their equivalents in `format`.
void adapt_metadata(Metadata& metadata, ImageSize size, FileFormat format);

}  // namespace octavo::tool
