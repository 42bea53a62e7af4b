// Table lookup with VBMI byte permutes. All processors with AVX-512 VNNI have them, except Cascade and Cooper Lake.
#include <immintrin.h>

#include "ops/backends.h"
#include "ops/instruction.h"

namespace octavo::ops {

void lookup_with_vbmi(const LookupTable& table, const uint8_t* quantized, int element_count, uint8_t* out) {
  __m512i quarters[4];
  for (ptrdiff_t i = 0; i < 4; ++i) quarters[i] = _mm512_loadu_si512(table.entries + 64 * i);
  for (ptrdiff_t offset = 0; offset < element_count; offset += 64) {
    const __m512i indices = _mm512_loadu_si512(quantized + offset);
    const __m512i low = _mm512_permutex2var_epi8(quarters[0], indices, quarters[1]);
    const __m512i high = _mm512_permutex2var_epi8(quarters[2], indices, quarters[3]);
    _mm512_storeu_si512(out + offset, _mm512_mask_blend_epi8(_mm512_movepi8_mask(indices), low, high));
  }
}

}  // namespace octavo::ops
