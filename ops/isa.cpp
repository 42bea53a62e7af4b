#include "ops/isa.h"

#include <array>

#include "ops/backends.h"

#ifdef OCTAVO_X86
#include "ops/x86/features.h"
#endif
#ifdef OCTAVO_ARM
#include "ops/arm/features.h"
#endif
#ifdef __GLIBC__
#include <unistd.h>
#endif

namespace octavo::ops {
namespace {

// In ascending order of preference. AVX-512 without VNNI multiplies no faster than AVX-VNNI, but every processor that
// has both also has AVX-512 VNNI.
constexpr std::array kIsas = {Isa::kPortable,   Isa::kAvx2, Isa::kAvxVnni, Isa::kAvx512,
                              Isa::kAvx512Vnni, Isa::kNeon, Isa::kNeonDot, Isa::kNeonI8mm};
constexpr std::array<std::string_view, kIsas.size()> kIsaNames = {"portable",    "avx2", "avx-vnni", "avx512",
                                                                  "avx512-vnni", "neon", "neon-dot", "neon-i8mm"};

[[maybe_unused]] Kernels extend_kernels(Kernels kernels, DotProductKernels dot_kernels) {
  kernels.int8 = dot_kernels.int8;
  if (dot_kernels.int16.multiply != nullptr) {
    dot_kernels.int16.stage = kernels.int16.stage;
    kernels.int16 = dot_kernels.int16;
    kernels.int16_half_vector = dot_kernels.int16_half_vector;
    dot_kernels.depthwise.interleave_rows = kernels.depthwise.interleave_rows;
    kernels.depthwise = dot_kernels.depthwise;
    kernels.int8_depthwise = dot_kernels.int8_depthwise;
    kernels.int16_fast_product = dot_kernels.int16_fast_product;
  }
  return kernels;
}

#ifdef OCTAVO_X86
Kernels tune_for_processor(Kernels kernels) {
  // Intel server cores execute 512-bit additions on the two multiply ports, so six iterations of the fast inner
  // product take eight issue slots.
  if (!is_amd()) {
    kernels.int16_fast_product.iteration_cost = kernels.int16_fast_product.single_vector_iteration_cost =
        kernels.int16.iteration_cost * 8 / 6;
  }
  if (has_avx512_vbmi()) {
    kernels.lookup = lookup_with_vbmi;
    kernels.lookup_cost = 3;
  }
  return kernels;
}
#endif

}  // namespace

std::span<const Isa> get_all_isas() { return kIsas; }

std::string_view get_isa_name(Isa isa) { return kIsaNames[static_cast<size_t>(isa)]; }

std::optional<Isa> parse_isa(std::string_view name) {
  for (const Isa isa : kIsas) {
    if (get_isa_name(isa) == name) return isa;
  }
  return std::nullopt;
}

bool is_available(Isa isa) {
#ifdef OCTAVO_X86
  if (is_supported_on_x86(isa)) return true;
#endif
#ifdef OCTAVO_ARM
  if (is_supported_on_arm(isa)) return true;
#endif
  return isa == Isa::kPortable;
}

Isa select_best_isa() {
  Isa best_isa = Isa::kPortable;
  for (const Isa isa : kIsas) {
    if (is_available(isa)) best_isa = isa;
  }
  return best_isa;
}

size_t get_l2_cache_bytes() {
#ifdef __GLIBC__
  static const long reported_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported_bytes > 0) return static_cast<size_t>(reported_bytes);
#endif
  return size_t{1} << 20;
}

const Kernels& get_kernels([[maybe_unused]] Isa isa) {
#ifdef OCTAVO_X86
  static const Kernels avx_vnni = extend_kernels(kAvx2Kernels, kAvxVnniKernels);
  static const Kernels avx512_vnni = tune_for_processor(extend_kernels(kAvx512Kernels, kAvx512VnniKernels));
  if (isa == Isa::kAvx2) return kAvx2Kernels;
  if (isa == Isa::kAvxVnni) return avx_vnni;
  if (isa == Isa::kAvx512) return kAvx512Kernels;
  if (isa == Isa::kAvx512Vnni) return avx512_vnni;
#endif
#ifdef OCTAVO_ARM
  static const Kernels neon_dot = extend_kernels(kNeonKernels, kNeonDotKernels);
  static const Kernels neon_i8mm = extend_kernels(kNeonKernels, kNeonI8mmKernels);
  if (isa == Isa::kNeon) return kNeonKernels;
  if (isa == Isa::kNeonDot) return neon_dot;
  if (isa == Isa::kNeonI8mm) return neon_i8mm;
#endif
  return kPortableKernels;
}

}  // namespace octavo::ops
