// The kernel tables that each instruction set's translation unit exports. They are constant-initialized, so no code
// compiled for an instruction set runs before feature detection.
#pragma once

#include "ops/kernels.h"

namespace octavo::ops {

// The entries that a dot-product extension overrides in the kernel table of its base instruction set.
struct DotProductKernels {
  MultiplyKernel int8;
  MultiplyKernel int16;  // `stage` is inherited from the base table
  MultiplyKernel int16_half_vector;
  DepthwiseKernels depthwise;  // set together with `int16`; `interleave_rows` is inherited from the base table
  DepthwiseKernels int8_depthwise;
  MultiplyKernel int16_fast_product;
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const DotProductKernels kAvxVnniKernels;
extern const DotProductKernels kAvx512VnniKernels;
extern const Kernels kNeonKernels;
extern const DotProductKernels kNeonDotKernels;
extern const DotProductKernels kNeonI8mmKernels;

void lookup_with_vbmi(const LookupTable& table, const uint8_t* quantized, int element_count, uint8_t* out);

}  // namespace octavo::ops
