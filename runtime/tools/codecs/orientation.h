// Applies the EXIF orientation to decoded rows.
#pragma once

#include <memory>

#include "runtime/tools/codecs/codec.h"

namespace octavo::tool {

// For any orientation other than the identity, the returned decoder buffers the entire image.
std::unique_ptr<Decoder> apply_orientation(std::unique_ptr<Decoder> source_decoder);

}  // namespace octavo::tool
