// The instruction set of epilogues. docs/arithmetic.md defines what each instruction computes.
#pragma once

#include <cstdint>

namespace octavo::format {

// Files store these opcodes, so a new instruction takes the next unused one.
enum class InstructionKind : uint8_t {
  kLoad = 0,
  kAdd = 1,
  kSubtract = 2,
  kMultiply = 3,
  kDivide = 4,
  kMin = 5,
  kMax = 6,
  kPRelu = 7,
  kGreater = 8,
  kLess = 9,
  kEqual = 10,
  kSelect = 11,
  kAbs = 12,
  kSqrt = 13,
  kExp = 14,
  kSigmoid = 15,
  kErf = 16,
  kSaveTemporary = 17,
  kRound = 18,  // uses qmin and qmax, within -255..255
  kTable = 19,  // uses qmin (within -255..0), table and table_zero_point
  kStore = 20,  // uses tensor
  kLog = 21,
  kApproximateGelu = 22,
};

struct InstructionTraits {
  const char* name = nullptr;  // as in the schema; null for an unknown opcode
  int operand_count = 0;       // in addition to the running value: a, then b
};

constexpr InstructionTraits get_traits(InstructionKind kind) {
  using enum InstructionKind;
  switch (kind) {
    // clang-format off
    case kLoad: return {"Load", 1};
    case kAdd: return {"Add", 1};
    case kSubtract: return {"Subtract", 1};
    case kMultiply: return {"Multiply", 1};
    case kDivide: return {"Divide", 1};
    case kMin: return {"Min", 1};
    case kMax: return {"Max", 1};
    case kPRelu: return {"PRelu", 1};
    case kGreater: return {"Greater", 1};
    case kLess: return {"Less", 1};
    case kEqual: return {"Equal", 1};
    case kSelect: return {"Select", 2};
    case kAbs: return {"Abs", 0};
    case kSqrt: return {"Sqrt", 0};
    case kExp: return {"Exp", 0};
    case kSigmoid: return {"Sigmoid", 0};
    case kErf: return {"Erf", 0};
    case kSaveTemporary: return {"SaveTemporary", 0};
    case kRound: return {"Round", 0};
    case kTable: return {"Table", 0};
    case kStore: return {"Store", 0};
    case kLog: return {"Log", 0};
    case kApproximateGelu: return {"ApproximateGelu", 0};
      // clang-format on
  }
  return {};
}

}  // namespace octavo::format
