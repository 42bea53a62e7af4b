#include "runtime/image/sample_limit.h"

#include <algorithm>
#include <cstdio>

#include "format/error.h"

namespace octavo::image {

void require_representable(const PixelKernels& kernels, const format::ImagePort& port, const View& view,
                           ops::Region region) {
  if (port.max_sample == 0 || view.full_scale() != 1) return;
  // Clipping by less than half an 8-bit level is within rounding error.
  const float limit = port.max_sample + 0.5F / 255;
  PlaneStorage storage;
  const Planes planes = storage.get_planes();
  for (int y = region.y.begin; y < region.y.end; ++y) {
    for (int begin = region.x.begin; begin < region.x.end; begin += kMaxChunkPixels) {
      const int pixel_count = std::min(kMaxChunkPixels, region.x.end - begin);
      view.load(kernels, y, {begin, begin + pixel_count}, planes);
      for (int c = 0; c < (view.is_color() ? 3 : 1); ++c) {
        for (int i = 0; i < pixel_count; ++i) {
          if (!(planes[c][i] > limit) || (view.has_alpha() && !(planes[kAlphaPlane][i] > 0))) continue;
          char message[320];
          std::snprintf(
              message, sizeof message,
              "the float image has the sample %.4g at (%d, %d), but the model clips samples above %.3g, where "
              "white is 1. Scale, tone-map or clip the image first, or use a model without quantizers and "
              "clamps",
              planes[c][i], begin + i, y, port.max_sample);
          throw Error(ErrorKind::kInvalidArgument, message);
        }
      }
    }
  }
}

}  // namespace octavo::image
