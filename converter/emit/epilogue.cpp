#include "converter/emit/epilogue.h"

#include <algorithm>
#include <cassert>

#include "format/limits.h"

namespace octavo::emit {

using format::Instruction;

Slot* Epilogue::find_slot(ir::Id id) {
  const auto it = std::find_if(slots_.begin(), slots_.end(), [&](const Slot& slot) { return slot.id == id; });
  return it == slots_.end() ? nullptr : &*it;
}

bool Epilogue::is_full() const {
  constexpr int kMaxInstructionsPerSlot = 8;
  return std::ssize(slots_) >= format::kMaxInstructions / kMaxInstructionsPerSlot;
}

bool Epilogue::can_save_to_temporary(ir::Id id) const {
  return id == temporary_id_ || std::any_of(slots_.begin() + first_savable_slot_, slots_.end(),
                                            [&](const Slot& slot) { return slot.id == id; });
}

format::Operand Epilogue::save_to_temporary(ir::Id id) {
  assert(can_save_to_temporary(id));
  Slot& slot = *find_slot(id);
  slot.is_saved = slot.is_read = true;
  temporary_id_ = id;
  first_savable_slot_ = slots_.size();
  return {.kind = format::Operand::Kind::kTemporary};
}

std::vector<Instruction> Epilogue::build_instructions() const {
  std::vector<Instruction> instructions;
  for (const Slot& slot : slots_) {
    instructions.insert(instructions.end(), slot.instructions.begin(), slot.instructions.end());
    const bool is_stored = slot.output_tensor != format::kNoTensor;
    if (slot.pending_quantization && slot.is_read) {
      instructions.push_back({.kind = Instruction::Kind::kRound,
                              .qmin = slot.pending_quantization->min_level,
                              .qmax = slot.pending_quantization->max_level});
    } else if (slot.pending_quantization && is_stored) {
      const ir::QuantizationParams& quantization = *slot.pending_quantization;
      const auto append_clamp = [&](Instruction::Kind kind, double bound) {
        instructions.push_back({kind, make_constant_operand({bound})});
      };
      // Max comes first: quantization maps NaN to min_level, and Min alone would map it to max_level.
      if (quantization.max_level < 255 - quantization.zero_point) {
        append_clamp(Instruction::Kind::kMax, quantization.min_level);
        append_clamp(Instruction::Kind::kMin, quantization.max_level);
      } else if (quantization.min_level > -quantization.zero_point) {
        append_clamp(Instruction::Kind::kMax, quantization.min_level);
      }
    }
    if (slot.is_saved) instructions.push_back({.kind = Instruction::Kind::kSaveTemporary});
    if (is_stored) instructions.push_back({.kind = Instruction::Kind::kStore, .tensor = slot.output_tensor});
  }
  while (!instructions.empty() && instructions.back().kind != Instruction::Kind::kStore) instructions.pop_back();
  return instructions;
}

format::Operand make_constant_operand(const std::vector<double>& values, double factor) {
  format::Operand operand{.kind = format::Operand::Kind::kConstant};
  for (const double value : values) operand.constant.push_back(static_cast<float>(value * factor));
  return operand;
}

}  // namespace octavo::emit
