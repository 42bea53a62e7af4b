// Reads and writes a TIFF file's ICC profile, resolution, EXIF, XMP and IPTC.
#pragma once

#include "runtime/tools/codecs/image_header.h"
#include "runtime/tools/codecs/tiff_file.h"

namespace octavo::tool {

// Sets the header's color space and metadata.
void read_tiff_metadata(const TiffFile& file, ImageHeader& header);

// Must precede any other write to `file`.
void write_tiff_metadata(const TiffFile& file, const ImageHeader& header);

}  // namespace octavo::tool
