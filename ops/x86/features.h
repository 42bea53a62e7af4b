// Run-time detection of x86 instruction set extensions.
#pragma once

#include "ops/isa.h"

namespace octavo::ops {

// Whether the processor has the instructions and the operating system saves their registers.
bool is_supported_on_x86(Isa isa);

bool has_avx512_vbmi();
bool is_amd();

}  // namespace octavo::ops
