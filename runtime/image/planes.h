// Planar float buffers, the intermediate format of all pixel conversions.
#pragma once

#include "ops/pixels/kernels.h"

namespace octavo::image {

using PixelKernels = ops::PixelKernels;
using ops::pixels::kAlphaPlane;
using ops::pixels::kMaxChannels;
using ops::pixels::kMaxChunkPixels;
using ops::pixels::Planes;

// Interpolation processes multiples of this many input pixels, so its kernels need no remainder loop.
inline constexpr int kPixelGroupSize = 8;

// Allocated on the stack, of which a calling thread may have only 64 KiB, so at most four may be live at once.
struct PlaneStorage {
  // Rounding up to kPixelGroupSize may write past the end of a chunk.
  alignas(64) float values[kMaxChannels][kMaxChunkPixels + (kPixelGroupSize + 2) * ops::pixels::kMaxUpsampleFactor];

  Planes get_planes() { return {values[0], values[1], values[2], values[3]}; }
  // Returns planes that are null wherever those of `pattern` are.
  Planes get_matching_planes(const Planes& pattern) {
    Planes result{};
    for (int c = 0; c < kMaxChannels; ++c) result[c] = pattern[c] != nullptr ? values[c] : nullptr;
    return result;
  }
};

inline Planes offset_planes(Planes planes, int pixel_offset) {
  for (float*& plane : planes) {
    if (plane != nullptr) plane += pixel_offset;
  }
  return planes;
}

}  // namespace octavo::image
