// Rejects float images that the model would clip.
#pragma once

#include "format/image_port.h"
#include "runtime/image/view.h"

namespace octavo::image {

// Throws an Error if a visible pixel in `region` of a float image is brighter than the model can represent.
void require_representable(const PixelKernels& kernels, const format::ImagePort& port, const View& view,
                           ops::Region region);

}  // namespace octavo::image
