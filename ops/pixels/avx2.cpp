// The pixel kernels for AVX2. With SSE2 they are a bottleneck on small networks, and stride-3 access is not vectorized.
#include "ops/pixels/loops.h"
#include "ops/simd/pixels.h"

namespace octavo::ops {
namespace {

struct Avx2;

}  // namespace

constinit const PixelKernels kAvx2PixelKernels = pixels::Loops<Avx2>::make_kernels();

}  // namespace octavo::ops
