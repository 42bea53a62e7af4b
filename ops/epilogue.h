// Builds the element-wise program that follows an operator, and runs it on row segments.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ops/instruction.h"
#include "ops/rows.h"

namespace octavo::ops {

class Epilogue {
 public:
  // Call one begin_with function, then append instructions, then call finalize().
  Epilogue(const Kernels& kernels, int channel_count);

  // A bound on the magnitude of int32 accumulators lets more programs omit the clamp before a quantized store.
  void begin_with_accumulators(bool is_float, std::span<const float> scale, std::span<const float> bias,
                               double accumulator_bound = 0x1p31);
  void begin_with_values(const TensorView& storage);

  Argument make_constant_argument(std::span<const float> values);
  Argument make_tensor_argument(const TensorView& view, float scale);
  static Argument make_temporary_argument() { return {.kind = Argument::Kind::kTemporary}; }

  void add_instruction(Opcode opcode, const Argument& a = {}, const Argument& b = {});
  void add_round(int low, int high);
  void add_lookup(std::span<const uint8_t> table, int low, int table_zero_point);
  void add_store(const TensorView& view);
  void finalize();

  // `values` contains the operator's results for columns x of row y.
  void run(const void* values, const Block& block, int y, Range x) const;

  // Instead of run(), a kernel may apply a pattern to its accumulators, then call apply_final_lookup() on each row.
  int pattern_index() const { return program_[0].pattern_index; }
  const Instruction* program() const { return program_.data(); }
  PatternRow get_pattern_row(const Block& block, int y, int x) const;
  void apply_final_lookup(std::byte* const* tensors, int pixel_count) const;

  // If the epilogue only stores the operator's results unchanged, returns the index of the destination tensor.
  std::optional<int> find_copy_destination() const;
  // Whether the program matches an entry of kEpiloguePatterns.
  bool has_pattern() const { return pattern_index() >= 0; }
  // The indices of the tensors that the epilogue reads or writes.
  std::span<const int> tensors() const { return tensors_; }
  int tensor_count() const { return static_cast<int>(tensors_.size()); }
  // Estimated vector instructions per pixel.
  float get_cost() const;

 private:
  void tabulate_tail();
  int find_pattern() const;
  int find_or_add_slot(const TensorView& view);

  const Kernels* kernels_;
  int channel_count_;
  // Of the per-channel constants, in elements: a multiple of channel_count_ that covers one interpreter chunk.
  int period_;
  double accumulator_bound_ = 0;
  std::vector<Instruction> program_;
  std::vector<int> tensors_;
  std::vector<AlignedVector<float>> constants_;
  std::vector<std::unique_ptr<LookupTable>> tables_;
  const LookupTable* final_table_ = nullptr;  // applied in place to the output of the last store
};

}  // namespace octavo::ops
