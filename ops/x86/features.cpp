#include "ops/x86/features.h"

#ifdef _MSC_VER
#include <intrin.h>
#else
#include <cpuid.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

namespace octavo::ops {
namespace {

struct CpuidRegisters {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

CpuidRegisters cpuid(int leaf, int subleaf = 0) {
  CpuidRegisters result;
#ifdef _MSC_VER
  __cpuidex(reinterpret_cast<int*>(&result), leaf, subleaf);
#else
  __cpuid_count(leaf, subleaf, result.eax, result.ebx, result.ecx, result.edx);
#endif
  return result;
}

unsigned read_xcr0() {
#ifdef _MSC_VER
  return static_cast<unsigned>(_xgetbv(0));
#else
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
#endif
}

bool has_bits(unsigned bits, unsigned mask) { return (bits & mask) == mask; }

bool os_saves_zmm() {
#ifdef __APPLE__
  // macOS enables the ZMM state on a thread's first use, so XCR0 does not report it.
  int enabled = 0;
  size_t size = sizeof enabled;
  return sysctlbyname("hw.optional.avx512f", &enabled, &size, nullptr, 0) == 0 && enabled != 0;
#else
  return has_bits(read_xcr0(), 0xE0);
#endif
}

struct Features {
  bool avx2 = false;
  bool avx_vnni = false;
  bool avx512 = false;
  bool avx512_vnni = false;
};

Features detect_features() {
  constexpr unsigned kOsxsaveAndAvx = 1U << 27 | 1U << 28;
  constexpr unsigned kXmmAndYmm = 0x6;
  constexpr unsigned kFoundationDqCdBwVl = 1U << 16 | 1U << 17 | 1U << 28 | 1U << 30 | 1U << 31;
  Features features;
  if (cpuid(0).eax < 7 || !has_bits(cpuid(1).ecx, kOsxsaveAndAvx) || !has_bits(read_xcr0(), kXmmAndYmm))
    return features;
  const CpuidRegisters extended_features = cpuid(7);
  features.avx2 = has_bits(extended_features.ebx, 1U << 5);
  features.avx512 = features.avx2 && has_bits(extended_features.ebx, kFoundationDqCdBwVl) && os_saves_zmm();
  features.avx512_vnni = features.avx512 && has_bits(extended_features.ecx, 1U << 11);
#ifdef OCTAVO_AVX_VNNI_AS_EVEX
  features.avx_vnni = features.avx512_vnni;
#else
  features.avx_vnni = features.avx2 && extended_features.eax >= 1 && has_bits(cpuid(7, 1).eax, 1U << 4);
#endif
  return features;
}

}  // namespace

bool is_supported_on_x86(Isa isa) {
  static const Features features = detect_features();
  return (isa == Isa::kAvx2 && features.avx2) || (isa == Isa::kAvxVnni && features.avx_vnni) ||
         (isa == Isa::kAvx512 && features.avx512) || (isa == Isa::kAvx512Vnni && features.avx512_vnni);
}

bool has_avx512_vbmi() { return is_supported_on_x86(Isa::kAvx512) && has_bits(cpuid(7).ecx, 1U << 1); }

bool is_amd() {
  constexpr unsigned kAuth = 0x68747541;  // the first four bytes of "AuthenticAMD"
  return cpuid(0).ebx == kAuth;
}

}  // namespace octavo::ops
