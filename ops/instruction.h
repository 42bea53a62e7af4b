// The epilogue instructions in the form that kernels execute. docs/arithmetic.md defines their semantics.
#pragma once

#include <cstdint>

#include "format/instructions.h"

namespace octavo::ops {

// The number of vectors that the interpreter keeps in registers from the first instruction to the last.
inline constexpr int kEpilogueVectorCount = 8;

enum class Opcode : uint8_t {
  kBeginIntAccumulators,    // x = float(value) * a + b
  kBeginFloatAccumulators,  // x = value * a + b
  kBeginFloats,
  kBeginQuantized,  // uses zero_point
  kLoad,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMin,
  kMax,
  kPRelu,
  kGreater,
  kLess,
  kEqual,
  kSelect,
  kAbs,
  kSqrt,
  kExp,
  kSigmoid,
  kErf,
  kLog,
  kApproximateGelu,
  kSaveTemporary,
  kRound,
  kClamp,               // a kRound that leaves the rounding to the following store
  kRoundPReluMultiply,  // a PReLU between two quantizations; a is the slope and b the multiplier
  kTable,               // x = table[x + zero_point, as uint8] - table_zero_point
  kStoreFloats,
  kStoreQuantized,
  kEnd,
};

constexpr Opcode to_opcode(format::InstructionKind kind) {
  using Kind = format::InstructionKind;
  switch (kind) {
    // clang-format off
    case Kind::kLoad: return Opcode::kLoad;
    case Kind::kAdd: return Opcode::kAdd;
    case Kind::kSubtract: return Opcode::kSubtract;
    case Kind::kMultiply: return Opcode::kMultiply;
    case Kind::kDivide: return Opcode::kDivide;
    case Kind::kMin: return Opcode::kMin;
    case Kind::kMax: return Opcode::kMax;
    case Kind::kPRelu: return Opcode::kPRelu;
    case Kind::kGreater: return Opcode::kGreater;
    case Kind::kLess: return Opcode::kLess;
    case Kind::kEqual: return Opcode::kEqual;
    case Kind::kSelect: return Opcode::kSelect;
    case Kind::kAbs: return Opcode::kAbs;
    case Kind::kSqrt: return Opcode::kSqrt;
    case Kind::kExp: return Opcode::kExp;
    case Kind::kSigmoid: return Opcode::kSigmoid;
    case Kind::kErf: return Opcode::kErf;
    case Kind::kLog: return Opcode::kLog;
    case Kind::kApproximateGelu: return Opcode::kApproximateGelu;
    case Kind::kSaveTemporary: return Opcode::kSaveTemporary;
    case Kind::kRound: return Opcode::kRound;
    case Kind::kTable: return Opcode::kTable;
    case Kind::kStore: break;  // add_store() selects by storage type
      // clang-format on
  }
  return Opcode::kStoreFloats;
}

// Estimated vector instructions per vector.
constexpr float get_opcode_cost(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    // clang-format off
    case kErf: case kLog: return 40;
    case kExp: case kSigmoid: return 25;
    case kTable: case kDivide: case kSqrt: case kApproximateGelu: return 13;
    case kRoundPReluMultiply: return 8;
    case kBeginIntAccumulators: case kBeginFloatAccumulators: case kBeginFloats: case kBeginQuantized:
    case kLoad: case kAdd: case kSubtract: case kMultiply: case kMin: case kMax: case kPRelu:
    case kGreater: case kLess: case kEqual: case kSelect: case kAbs: case kSaveTemporary: case kRound: case kClamp:
    case kStoreFloats: case kStoreQuantized: return 4;
    case kEnd: break;
      // clang-format on
  }
  return 0;
}

struct Argument {
  enum class Kind : uint8_t { kConstant, kTemporary, kFloats, kScaledFloats, kQuantized };
  Kind kind = Kind::kConstant;
  int tensor_slot = 0;
  int zero_point = 0;
  float scale = 1;
  // Per-channel values, repeated so that a flat row can index them by element offset modulo the period.
  const float* constant = nullptr;
};

struct LookupTable {
  // The fastest implementation on this processor. `out` may alias `quantized`.
  void (*lookup)(const LookupTable& table, const uint8_t* quantized, int element_count, uint8_t* out);
  uint8_t entries[256];
  // For lookups by 16-byte shuffles: each row of 16 entries XORed with the previous row of the same 128-entry half.
  uint8_t differences[256];
};

struct Instruction {
  Opcode opcode = Opcode::kEnd;
  bool may_overflow_int32 = false;  // |x| may be 2^31 or more before this instruction
  int tensor_slot = -1;
  int zero_point = 0;
  int table_zero_point = 0;
  float low = 0;
  float high = 0;
  Argument a;
  Argument b;
  const LookupTable* table = nullptr;
  int pattern_index = -1;  // set in the first instruction only: an index into kEpiloguePatterns, or -1
};

}  // namespace octavo::ops
