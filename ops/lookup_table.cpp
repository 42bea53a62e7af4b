#include "ops/lookup_table.h"

#include <cassert>

namespace octavo::ops {

LookupTable make_lookup_table(const Kernels& kernels, std::span<const uint8_t> entries) {
  assert(entries.size() >= 256);
  LookupTable table{.lookup = kernels.lookup};
  for (size_t i = 0; i < 256; ++i) {
    table.entries[i] = entries[i];
    table.differences[i] = i % 128 < 16 ? entries[i] : entries[i] ^ entries[i - 16];
  }
  return table;
}

}  // namespace octavo::ops
