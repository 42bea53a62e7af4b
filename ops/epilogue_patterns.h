// Common epilogue instruction sequences, which are compiled as straight-line code. The interpreter is about a third
// slower.
#pragma once

#include <cstddef>

#include "ops/instruction.h"

namespace octavo::ops {

struct PatternOp {
  Opcode opcode = Opcode::kEnd;
  // Lowering assigns kTemporary to an instruction that has no operand.
  Argument::Kind operand_kind = Argument::Kind::kConstant;
};

namespace pattern_ops {
inline constexpr PatternOp kAccumulators{Opcode::kBeginIntAccumulators};
inline constexpr PatternOp kQuantized{Opcode::kBeginQuantized};
inline constexpr PatternOp kFloats{Opcode::kBeginFloats};
inline constexpr PatternOp kRound{Opcode::kRound};
inline constexpr PatternOp kClamp{Opcode::kClamp};
inline constexpr PatternOp kScale{Opcode::kMultiply};
inline constexpr PatternOp kDivide{Opcode::kDivide};
inline constexpr PatternOp kOffset{Opcode::kAdd};
inline constexpr PatternOp kRelu{Opcode::kMax};
inline constexpr PatternOp kMin{Opcode::kMin};
inline constexpr PatternOp kPRelu{Opcode::kPRelu};
inline constexpr PatternOp kRoundPRelu{Opcode::kRoundPReluMultiply};
inline constexpr PatternOp kAddQuantized{Opcode::kAdd, Argument::Kind::kQuantized};
inline constexpr PatternOp kAddFloats{Opcode::kAdd, Argument::Kind::kFloats};
inline constexpr PatternOp kMultiplyQuantized{Opcode::kMultiply, Argument::Kind::kQuantized};
inline constexpr PatternOp kMultiplyFloats{Opcode::kMultiply, Argument::Kind::kFloats};
inline constexpr PatternOp kLoadFloats{Opcode::kLoad, Argument::Kind::kFloats};
inline constexpr PatternOp kSaveTemporary{Opcode::kSaveTemporary, Argument::Kind::kTemporary};
inline constexpr PatternOp kSigmoid{Opcode::kSigmoid, Argument::Kind::kTemporary};
inline constexpr PatternOp kGelu{Opcode::kApproximateGelu, Argument::Kind::kTemporary};
inline constexpr PatternOp kMultiplyTemporary{Opcode::kMultiply, Argument::Kind::kTemporary};
inline constexpr PatternOp kDivideByTemporary{Opcode::kDivide, Argument::Kind::kTemporary};
inline constexpr PatternOp kLoadTemporary{Opcode::kLoad, Argument::Kind::kTemporary};
inline constexpr PatternOp kStore{Opcode::kStoreQuantized};
inline constexpr PatternOp kStoreFloats{Opcode::kStoreFloats};

// Includes the terminating kEnd.
inline constexpr size_t kMaxPatternLength = 12;
inline constexpr PatternOp kEpiloguePatterns[][kMaxPatternLength] = {
    {kAccumulators, kStore},
    {kAccumulators, kClamp, kStore},
    // Graphs that requantize after every operator.
    {kAccumulators, kRoundPRelu, kStore},
    {kAccumulators, kRoundPRelu, kRound, kScale, kStore},
    {kAccumulators, kRound, kScale, kStore},
    {kAccumulators, kRound, kStore, kScale, kStore},
    {kAccumulators, kRound, kAddQuantized, kScale, kStore},
    {kAccumulators, kRound, kScale, kRound, kAddQuantized, kScale, kStore},
    {kAccumulators, kRound, kSaveTemporary, kAddQuantized, kScale, kStore, kLoadTemporary, kStore},
    {kAccumulators, kRound, kAddQuantized, kScale, kRoundPRelu, kStore},
    {kAccumulators, kRound, kAddQuantized, kScale, kRound, kAddQuantized, kScale, kStore},
    // Graphs that quantize only the inputs of convolutions.
    {kAccumulators, kRelu, kStore},
    {kAccumulators, kPRelu, kStore},
    {kAccumulators, kAddFloats, kPRelu, kStoreFloats, kStore},
    // Calibrated graphs, which have a scale and an offset per channel.
    {kAccumulators, kRelu, kOffset, kStore},
    {kAccumulators, kPRelu, kOffset, kStore},
    {kAccumulators, kSaveTemporary, kSigmoid, kMultiplyTemporary, kScale, kOffset, kStore},
    {kAccumulators, kSaveTemporary, kSigmoid, kOffset, kStoreFloats, kLoadTemporary, kAddFloats, kStoreFloats},
    {kAccumulators, kPRelu, kAddFloats, kScale, kOffset, kStore},
    {kAccumulators, kStoreFloats, kScale, kOffset, kStore},
    {kAccumulators, kAddFloats, kStoreFloats, kScale, kOffset, kStore},
    {kAccumulators, kAddFloats, kScale, kOffset, kStore},
    {kAccumulators, kMin, kStore},
    // Calibrated transformer blocks and gates: the residual stream, GELU, a product, and the result of a norm.
    {kAccumulators, kStoreFloats},
    {kAccumulators, kAddFloats, kStoreFloats},
    {kAccumulators, kGelu, kScale, kOffset, kStore},
    {kAccumulators, kMultiplyFloats, kStoreFloats},
    {kAccumulators, kMultiplyFloats, kScale, kOffset, kStore},
    {kFloats, kScale, kOffset, kStore},
    {kFloats, kMultiplyFloats, kScale, kOffset, kStore},
    // Input quantization, addition, gating, and channel attention with its skip connection.
    {kFloats, kDivide, kStore},
    {kFloats, kScale, kStore},
    {kFloats, kAddFloats, kStoreFloats},
    {kQuantized, kAddQuantized, kScale, kStore},
    {kQuantized, kMultiplyQuantized, kStore},
    {kQuantized, kMultiplyQuantized, kRound, kAddQuantized, kScale, kStore},
    // The two halves of a normalization with internal requantization: subtracting the mean and squaring, then dividing
    // by the standard deviation.
    {kFloats, kScale, kAddQuantized, kSaveTemporary, kStoreFloats, kMultiplyTemporary, kStoreFloats},
    {kFloats, kSaveTemporary, kLoadFloats, kDivideByTemporary, kScale, kRound, kScale, kRound, kOffset, kScale, kStore},
};
}  // namespace pattern_ops

using pattern_ops::kEpiloguePatterns;
using pattern_ops::kMaxPatternLength;
inline constexpr int kEpiloguePatternCount = sizeof kEpiloguePatterns / sizeof kEpiloguePatterns[0];

// Whether the pattern has no float store at or after first_op_index.
static constexpr bool stores_only_quantized(size_t pattern_index, size_t first_op_index) {
  for (size_t op_index = first_op_index; op_index < kMaxPatternLength; ++op_index) {
    if (kEpiloguePatterns[pattern_index][op_index].opcode == Opcode::kStoreFloats) return false;
  }
  return true;
}

static constexpr bool reads_floats(size_t pattern_index) {
  for (const PatternOp& pattern_op : kEpiloguePatterns[pattern_index]) {
    if (pattern_op.opcode == Opcode::kBeginFloats || pattern_op.operand_kind == Argument::Kind::kFloats) return true;
  }
  return false;
}

// Which kernels apply a pattern to accumulators that are still in registers. Each fusion instantiates the kernel again.
enum class FusionLevel : uint8_t { kNone, kWinogradOnly, kAllKernels };

static constexpr FusionLevel get_fusion_level(size_t pattern_index) {
  if (kEpiloguePatterns[pattern_index][0].opcode != Opcode::kBeginIntAccumulators) return FusionLevel::kNone;
  size_t op_count = 0;
  for (const PatternOp& pattern_op : kEpiloguePatterns[pattern_index]) {
    if (pattern_op.opcode == Opcode::kSigmoid || pattern_op.opcode == Opcode::kApproximateGelu)
      return FusionLevel::kNone;
    if (pattern_op.opcode != Opcode::kEnd) ++op_count;
  }
  return op_count <= 5 && stores_only_quantized(pattern_index, 0) ? FusionLevel::kAllKernels
                                                                  : FusionLevel::kWinogradOnly;
}

template <class Function>
struct FusedKernelTable {
  Function* functions[kEpiloguePatternCount] = {};
};

// Returns null if `table` is null, pattern_index is -1, or the kernel does not fuse that pattern.
template <class Function>
Function* find_fused_kernel(const FusedKernelTable<Function>* table, int pattern_index) {
  return table == nullptr || pattern_index < 0 ? nullptr : table->functions[pattern_index];
}

// The start address of one row in each tensor that a pattern accesses.
struct PatternRow {
  std::byte* tensors[3];
};

}  // namespace octavo::ops
