// Construction of uint8 lookup tables for the kernels.
#pragma once

#include <span>

#include "ops/kernels.h"

namespace octavo::ops {

// Reads 256 entries. Like every kernel, the table's lookup() requires tail padding.
LookupTable make_lookup_table(const Kernels& kernels, std::span<const uint8_t> entries);

}  // namespace octavo::ops
