// Preserves an image's color space across file formats.
#pragma once

#include <string>

#include "runtime/tools/codecs/image_header.h"
#include "runtime/tools/common/file_format.h"

namespace octavo::tool {

// Cameras record Adobe RGB only in EXIF, which few viewers interpret. Sets the equivalent ICC profile, unless
// `color_space` already has a profile or PNG chunks.
void apply_exif_color_space(const Exif& exif, ColorSpace& color_space);

// Converts `color_space` so that a gray or color file of `format` renders like the source, without changing a sample.
// PNG color chunks become an ICC profile, and a profile of the wrong color model (gray or RGB) becomes one with the
// same tone curve. Throws an Error that names `path` if no ICC profile can represent the color space.
void adapt_color_space(ColorSpace& color_space, bool is_color, FileFormat format, const std::string& path);

}  // namespace octavo::tool
