#include "ops/pixels/loops.h"
#include "ops/simd/pixels.h"

namespace octavo::ops {
namespace {

struct Portable;

}  // namespace

constinit const PixelKernels kPortablePixelKernels = pixels::Loops<Portable>::make_kernels();

}  // namespace octavo::ops
