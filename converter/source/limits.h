// The converter's input limits, set well above what real models need.
#pragma once

#include <cstdint>

namespace octavo::source {

inline constexpr int64_t kMaxFileBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxNodes = 200'000;
inline constexpr int64_t kMaxRank = 8;
inline constexpr int64_t kMaxDimension = int64_t{1} << 24;
// The total over a model's stored constants. Importers check it before they allocate.
inline constexpr int64_t kMaxConstantElements = int64_t{1} << 28;
// The element budget of constant folding, in addition to the part that is proportional to the stored constants.
inline constexpr int64_t kBaseElementBudget = int64_t{1} << 22;

}  // namespace octavo::source
