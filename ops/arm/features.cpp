#include "ops/arm/features.h"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(_WIN32)
#include <windows.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace octavo::ops {
namespace {

struct Features {
  bool dot = false;
  bool i8mm = false;
};

// The constants are literals because older system headers do not define them.
Features detect_features() {
#if defined(__APPLE__)
  const auto has_feature = [](const char* name) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
  };
  return {has_feature("hw.optional.arm.FEAT_DotProd"), has_feature("hw.optional.arm.FEAT_I8MM")};
#elif defined(_WIN32)
  constexpr DWORD kDot = 43;   // PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE
  constexpr DWORD kI8mm = 66;  // PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE
  return {IsProcessorFeaturePresent(kDot) != 0, IsProcessorFeaturePresent(kI8mm) != 0};
#elif defined(__linux__)
  constexpr unsigned long kDot = 1UL << 20;   // HWCAP_ASIMDDP
  constexpr unsigned long kI8mm = 1UL << 13;  // HWCAP2_I8MM
  return {(getauxval(AT_HWCAP) & kDot) != 0, (getauxval(AT_HWCAP2) & kI8mm) != 0};
#else
  return {};
#endif
}

}  // namespace

bool is_supported_on_arm(Isa isa) {
  static const Features features = detect_features();
  return isa == Isa::kNeon || (isa == Isa::kNeonDot && features.dot) || (isa == Isa::kNeonI8mm && features.i8mm);
}

}  // namespace octavo::ops
