// A network spreads each pixel's color to its neighbors. The color of a fully transparent pixel is arbitrary, usually
// black, and would cause a fringe. So such pixels are filled with the nearby visible color before the network runs.
#pragma once

#include "ops/range.h"
#include "runtime/image/view.h"

namespace octavo::image {

// Pixels farther than this from a visible pixel have a negligible effect on it, even in a deep network.
inline constexpr int kColorFillRadius = 16;

// `planes` contains columns `x` of row `y` of `view`, with alpha. Sets each pixel whose alpha is not positive to the
// mean of the visible colors within `radius` rows and columns, weighted by alpha and distance, or else to gray.
void fill_transparent_color(const PixelKernels& kernels, const View& view, int y, ops::Range x, int radius,
                            const Planes& planes);

// Whether `view` has alpha below full scale anywhere in `region`.
bool has_transparency(const PixelKernels& kernels, const View& view, ops::Region region);

// Returns exactly transparent or opaque where `reference` is so up to rounding error, and otherwise `alpha`.
inline float snap_alpha(float alpha, float reference, float full_scale) {
  constexpr float kTolerance = 1e-5F;
  if (reference <= kTolerance * full_scale) return 0;
  return reference >= (1 - kTolerance) * full_scale ? full_scale : alpha;
}

}  // namespace octavo::image
