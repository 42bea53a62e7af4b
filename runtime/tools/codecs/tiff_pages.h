// Detects the pages, frames and masks that a TIFF file contains in addition to its first image.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/tools/codecs/tiff_file.h"

namespace octavo::tool {

// Previews and the smaller levels of a pyramid are ignored. Throws an Error if there are further pages or frames.
// Returns the offset of the directory of the transparency mask, if there is one. Changes `file`'s current directory.
std::optional<uint64_t> inspect_tiff_pages(TiffFile& file);

}  // namespace octavo::tool
