// An epilogue under construction. A value is stored, saved or rounded only once a consumer needs that.
#pragma once

#include "converter/ir/network.h"

namespace octavo::emit {

// The instructions that compute one IR node in the accumulator.
struct Slot {
  ir::Id id = 0;
  double scale = 1;
  std::vector<format::Instruction> instructions;
  // Not yet applied. A store or a table lookup quantizes implicitly; any other consumer needs a Round instruction.
  std::optional<ir::QuantizationParams> pending_quantization;
  bool is_read = false;   // by an instruction other than a table lookup
  bool is_saved = false;  // to the temporary register
  format::TensorId output_tensor = format::kNoTensor;
};

class Epilogue {
 public:
  explicit Epilogue(Slot first_slot) { slots_.push_back(std::move(first_slot)); }

  Slot* find_slot(ir::Id id);
  Slot& last_slot() { return slots_.back(); }
  bool is_full() const;

  // There is one temporary register, so a slot cannot be saved if that would overwrite a value that is still needed.
  bool can_save_to_temporary(ir::Id id) const;
  format::Operand save_to_temporary(ir::Id id);
  void append_slot(Slot slot) { slots_.push_back(std::move(slot)); }

  // Omits the instructions after the last store, which are dead.
  std::vector<format::Instruction> build_instructions() const;

 private:
  std::vector<Slot> slots_;
  size_t first_savable_slot_ = 0;
  ir::Id temporary_id_ = format::kNoTensor;
};

format::Operand make_constant_operand(const std::vector<double>& values, double factor = 1);

}  // namespace octavo::emit
