// Run-time detection of Arm instruction set extensions.
#pragma once

#include "ops/isa.h"

namespace octavo::ops {

// Queries the operating system, because not every system lets user code read the processor's feature registers.
bool is_supported_on_arm(Isa isa);

}  // namespace octavo::ops
