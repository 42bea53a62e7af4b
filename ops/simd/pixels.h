// Selects the pixel kernels for the instruction set being compiled. Vectors wider than AVX2 give them no speedup.
#pragma once

namespace octavo::ops {

struct PixelKernels;
extern const PixelKernels kPortablePixelKernels;
extern const PixelKernels kAvx2PixelKernels;

#ifdef __AVX2__
static constexpr const PixelKernels* kPixelKernels = &kAvx2PixelKernels;
#else
static constexpr const PixelKernels* kPixelKernels = &kPortablePixelKernels;
#endif

}  // namespace octavo::ops
