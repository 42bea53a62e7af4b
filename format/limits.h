// Upper limits on models and images. docs/limits.md lists them for users.
#pragma once

#include <cstdint>

namespace octavo::format {

static_assert(sizeof(void*) == 8, "these limits keep sizes within 64 bits, and would let 32-bit ones overflow");

inline constexpr int64_t kMaxFileBytes = int64_t{1} << 30;
inline constexpr int32_t kMaxNodes = 1 << 14;
inline constexpr int32_t kMaxTensors = 1 << 16;
inline constexpr int32_t kMaxPorts = 256;  // applies to inputs and outputs separately
inline constexpr int32_t kMaxNameBytes = 1 << 16;

inline constexpr int32_t kMaxChannels = 1 << 16;  // of a tensor, and of a node's inputs together
inline constexpr int32_t kMaxNodeInputs = 1024;
inline constexpr int32_t kMaxInstructions = 256;
// Channel count times instruction count, summed over all nodes. A file stores a scalar constant once, but loading
// replicates it per channel.
inline constexpr int64_t kMaxInstructionChannels = int64_t{1} << 24;
inline constexpr int32_t kMaxKernelSize = 1024;
inline constexpr int32_t kMaxStride = 1024;           // also for a dilation and a PadSlice stride
inline constexpr int32_t kMaxWindowExtent = 1 << 14;  // for a dilated kernel, a padding and a crop
inline constexpr int32_t kMaxBlockSize = 256;
inline constexpr int32_t kMaxBins = 32;  // of a CellPool, per axis

inline constexpr int32_t kMaxAttentionExtent = 128;   // of an attention window, a period or an Interleave, per axis
inline constexpr int32_t kMaxAttentionPixels = 4096;  // queries or keys of one window
inline constexpr int32_t kMaxHeadChannels = 1024;
// The dot products that a ChannelAttention accumulates at once: groups times heads times the squared head size.
inline constexpr int64_t kMaxGramEntries = int64_t{1} << 22;
inline constexpr float kMaxAttentionScore =
    1e20F;  // of a scale or a bias, so that integer dot products give finite scores

inline constexpr int32_t kMaxSizeTerms = 1024;
inline constexpr int32_t kMaxSizeConditions = 1 << 14;
inline constexpr int32_t kMaxSizeStackDepth = 64;  // of the evaluation stack of a size expression
inline constexpr int32_t kMaxPortRank = 8;         // without the batch

// Limits on every tensor. Up to this height or width, float32 represents each pixel center exactly, and sums of
// coordinates fit an int.
inline constexpr int32_t kMaxImageDimension = 1 << 23;
inline constexpr int64_t kMaxRowElements = int64_t{1} << 28;  // so the bytes of a row fit an int
inline constexpr int64_t kMaxElements = int64_t{1} << 44;
inline constexpr int64_t kMaxGlobalPoolPixels = (int64_t{1} << 31) - 1;  // so int64 accumulators cannot overflow

}  // namespace octavo::format
