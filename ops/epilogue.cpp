#include "ops/epilogue.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/epilogue_patterns.h"
#include "ops/lookup_table.h"

namespace octavo::ops {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
// Opcode costs include interpreter overhead, which a compiled pattern avoids, so a table must win by this factor.
constexpr float kMinCostRatioForTable = 2.5F;

double get_max_magnitude(const Argument& argument, int channel_count, double temporary_bound = kUnbounded) {
  if (argument.kind == Argument::Kind::kTemporary) return temporary_bound;
  if (argument.kind == Argument::Kind::kQuantized) return 255.0 * std::abs(argument.scale);
  if (argument.kind != Argument::Kind::kConstant) return kUnbounded;
  float magnitude = 0;
  for (int c = 0; c < channel_count; ++c) magnitude = std::max(magnitude, std::abs(argument.constant[c]));
  return magnitude;
}

// Returns a bound on |x| after `instruction`, ignoring rounding error; infinity or NaN if x is unbounded.
double compute_output_bound(const Instruction& instruction, double input_bound, double temporary_bound,
                            int channel_count) {
  const auto get_a_bound = [&] { return get_max_magnitude(instruction.a, channel_count, temporary_bound); };
  const auto get_b_bound = [&] { return get_max_magnitude(instruction.b, channel_count); };
  switch (instruction.opcode) {
    case Opcode::kBeginIntAccumulators:
      return input_bound * get_a_bound() + get_b_bound();
    case Opcode::kBeginQuantized:
    case Opcode::kRound:
    case Opcode::kClamp:
    case Opcode::kTable:
      return 255;
    case Opcode::kAdd:
    case Opcode::kMin:
    case Opcode::kMax:
      return input_bound + get_a_bound();
    case Opcode::kMultiply:
      return input_bound * get_a_bound();
    case Opcode::kPRelu:
      return input_bound * (1 + get_a_bound());
    case Opcode::kRoundPReluMultiply:
      return 255 * (1 + get_a_bound()) * get_b_bound();
    case Opcode::kApproximateGelu:
    case Opcode::kSaveTemporary:
    case Opcode::kStoreQuantized:
    case Opcode::kStoreFloats:
      return input_bound;
    case Opcode::kLoad:
      return get_a_bound();
    case Opcode::kSigmoid:
      return 1;
    default:
      return kUnbounded;
  }
}

// Whether `instruction` is the same function of x for every channel and pixel.
bool is_channel_uniform(const Instruction& instruction, int channel_count) {
  const auto is_scalar_constant = [&](const Argument& argument) {
    const auto are_bits_different = [](float a, float b) {
      return std::bit_cast<uint32_t>(a) != std::bit_cast<uint32_t>(b);
    };
    if (argument.kind != Argument::Kind::kConstant) return false;
    return std::adjacent_find(argument.constant, argument.constant + channel_count, are_bits_different) ==
           argument.constant + channel_count;
  };
  switch (instruction.opcode) {
    case Opcode::kRound:
      return true;
    case Opcode::kAdd:
    case Opcode::kMultiply:
    case Opcode::kMin:
    case Opcode::kMax:
    case Opcode::kPRelu:
      return is_scalar_constant(instruction.a);
    case Opcode::kRoundPReluMultiply:
      return is_scalar_constant(instruction.a) && is_scalar_constant(instruction.b);
    default:
      return false;
  }
}

bool may_overflow_on_store(const Instruction& instruction) {
  return instruction.opcode == Opcode::kStoreQuantized && instruction.may_overflow_int32;
}

}  // namespace

Epilogue::Epilogue(const Kernels& kernels, int channel_count)
    : kernels_(&kernels),
      channel_count_(channel_count),
      period_(round_up(kEpilogueVectorCount * kernels.lane_count, channel_count)) {}

void Epilogue::begin_with_accumulators(bool is_float, std::span<const float> scale, std::span<const float> bias,
                                       double accumulator_bound) {
  assert(program_.empty());
  accumulator_bound_ = std::min(accumulator_bound, 0x1p31);
  add_instruction(is_float ? Opcode::kBeginFloatAccumulators : Opcode::kBeginIntAccumulators,
                  make_constant_argument(scale), make_constant_argument(bias));
}

void Epilogue::begin_with_values(const TensorView& storage) {
  assert(program_.empty());
  program_.push_back(
      {.opcode = storage.is_float ? Opcode::kBeginFloats : Opcode::kBeginQuantized, .zero_point = storage.zero_point});
}

Argument Epilogue::make_constant_argument(std::span<const float> values) {
  assert(!values.empty());
  AlignedVector<float>& repeated_values =
      constants_.emplace_back(period_ + kEpilogueVectorCount * kernels_->lane_count);
  for (size_t i = 0; i < repeated_values.size(); ++i) repeated_values[i] = values[i % values.size()];
  return {.constant = repeated_values.data()};
}

Argument Epilogue::make_tensor_argument(const TensorView& view, float scale) {
  using Kind = Argument::Kind;
  const Kind float_kind = scale == 1 ? Kind::kFloats : Kind::kScaledFloats;
  return {view.is_float ? float_kind : Kind::kQuantized, find_or_add_slot(view), view.zero_point, scale};
}

void Epilogue::add_instruction(Opcode opcode, const Argument& a, const Argument& b) {
  const auto is_constant = [](const Argument& argument) { return argument.kind == Argument::Kind::kConstant; };
  const size_t instruction_count = program_.size();
  if (opcode == Opcode::kMultiply && is_constant(a) && program_[instruction_count - 1].opcode == Opcode::kPRelu &&
      is_constant(program_[instruction_count - 1].a) && program_[instruction_count - 2].opcode == Opcode::kRound) {
    Instruction& round_instruction = program_[instruction_count - 2];
    round_instruction.opcode = Opcode::kRoundPReluMultiply;
    round_instruction.a = program_.back().a;
    round_instruction.b = a;
    program_.pop_back();
    return;
  }
  program_.push_back({.opcode = opcode, .a = a, .b = b});
}

void Epilogue::add_round(int low, int high) {
  assert(!program_.empty());
  assert(low <= high);
  // Consecutive roundings, as when a tensor is requantized with the same scale, only narrow the range.
  if (Instruction& last_instruction = program_.back(); last_instruction.opcode == Opcode::kRound) {
    last_instruction.low = std::clamp(last_instruction.low, static_cast<float>(low), static_cast<float>(high));
    last_instruction.high = std::clamp(last_instruction.high, static_cast<float>(low), static_cast<float>(high));
    return;
  }
  program_.push_back({.opcode = Opcode::kRound, .low = static_cast<float>(low), .high = static_cast<float>(high)});
}

void Epilogue::add_lookup(std::span<const uint8_t> table, int low, int table_zero_point) {
  const LookupTable& lookup_table =
      *tables_.emplace_back(std::make_unique<LookupTable>(make_lookup_table(*kernels_, table)));
  program_.push_back(
      {.opcode = Opcode::kTable, .zero_point = -low, .table_zero_point = table_zero_point, .table = &lookup_table});
}

void Epilogue::add_store(const TensorView& view) {
  program_.push_back({.opcode = view.is_float ? Opcode::kStoreFloats : Opcode::kStoreQuantized,
                      .tensor_slot = find_or_add_slot(view),
                      .zero_point = view.zero_point});
}

// After a rounding x has at most 256 values, so trailing channel-uniform instructions, such as a leaky ReLU, can be
// replaced by a lookup table. The interpreter computes the entries, so the replacement is exact.
void Epilogue::tabulate_tail() {
  const Instruction store_instruction = program_.back();
  if (store_instruction.opcode != Opcode::kStoreQuantized) return;
  auto tail_begin = program_.end();
  float tail_cost = 0;
  for (auto instruction = program_.end() - 2; is_channel_uniform(*instruction, channel_count_); --instruction) {
    tail_cost += get_opcode_cost(instruction->opcode);
    const bool is_rounding =
        instruction->opcode == Opcode::kRound || instruction->opcode == Opcode::kRoundPReluMultiply;
    if (is_rounding && instruction->high - instruction->low <= 255 &&
        tail_cost >= kMinCostRatioForTable * kernels_->lookup_cost)
      tail_begin = instruction;
  }
  if (tail_begin == program_.end()) return;

  std::vector<Instruction> tail{{.opcode = Opcode::kBeginFloats}};
  tail.insert(tail.end(), tail_begin, program_.end());
  tail.back().tensor_slot = 0;
  tail.back().may_overflow_int32 = true;
  tail.emplace_back();
  std::array<float, 256> values;
  std::iota(values.begin(), values.end(), tail_begin->low);
  std::array<uint8_t, 256> table;
  auto* const entries = reinterpret_cast<std::byte*>(table.data());
  kernels_->run_epilogue(tail.data(), period_, values.data(), &entries, 256);

  program_.erase(tail_begin, program_.end());
  add_lookup(table, static_cast<int>(values[0]), store_instruction.zero_point);
  program_.push_back(store_instruction);
}

void Epilogue::finalize() {
  assert(program_.size() >= 2);
  tabulate_tail();
  const Instruction last_instruction = program_.back();
  Instruction& previous_instruction = program_[program_.size() - 2];
  if (last_instruction.opcode == Opcode::kStoreQuantized && previous_instruction.opcode == Opcode::kRound) {
    previous_instruction.opcode = Opcode::kClamp;
  } else if (last_instruction.opcode == Opcode::kStoreQuantized && previous_instruction.opcode == Opcode::kTable &&
             previous_instruction.table_zero_point == last_instruction.zero_point) {
    // Store the indices; apply_final_lookup() then replaces them in one pass, without converting to float.
    final_table_ = previous_instruction.table;
    previous_instruction = {.opcode = Opcode::kStoreQuantized,
                            .tensor_slot = last_instruction.tensor_slot,
                            .zero_point = previous_instruction.zero_point};
    program_.pop_back();
  }
  double bound = accumulator_bound_;
  double temporary_bound = kUnbounded;
  for (Instruction& instruction : program_) {
    // A value that may have overflowed stays unbounded, even if a later factor is small.
    instruction.may_overflow_int32 = &instruction != &program_.front() && !(bound < 0x1p30);
    bound = compute_output_bound(instruction, instruction.may_overflow_int32 ? kUnbounded : bound, temporary_bound,
                                 channel_count_);
    if (instruction.opcode == Opcode::kSaveTemporary) temporary_bound = bound;
  }
  program_.emplace_back();
  program_[0].pattern_index = find_pattern();
}

int Epilogue::find_pattern() const {
  const auto is_match = [&](const PatternOp& pattern_op, const Instruction& instruction) {
    const bool has_slopes = pattern_op.opcode == Opcode::kPRelu || pattern_op.opcode == Opcode::kRoundPReluMultiply;
    if (pattern_op.opcode != instruction.opcode || pattern_op.operand_kind != instruction.a.kind) return false;
    // Patterns ignore the sign of zero, which an infinite slope would expose.
    return !has_slopes || std::isfinite(get_max_magnitude(instruction.a, channel_count_));
  };
  if (program_.size() > kMaxPatternLength) return -1;
  for (int pattern_index = 0; pattern_index < kEpiloguePatternCount; ++pattern_index) {
    const PatternOp* pattern = kEpiloguePatterns[pattern_index];
    if (!std::equal(pattern, pattern + program_.size(), program_.begin(), is_match)) continue;
    // Only patterns that read floats clamp values beyond the int32 range.
    const bool is_safe =
        reads_floats(pattern_index) || std::none_of(program_.begin(), program_.end(), may_overflow_on_store);
    return is_safe ? pattern_index : -1;
  }
  return -1;
}

void Epilogue::run(const void* values, const Block& block, int y, Range x) const {
  assert(program_.back().opcode == Opcode::kEnd);
  for (size_t i = 0; i < tensors_.size(); ++i) block.epilogue_tensors[i] = block.tensors[tensors_[i]].at(y, x.begin);
  kernels_->run_epilogue(program_.data(), period_, values, block.epilogue_tensors, x.size() * channel_count_);
  apply_final_lookup(block.epilogue_tensors, x.size());
}

PatternRow Epilogue::get_pattern_row(const Block& block, int y, int x) const {
  PatternRow row{};
  assert(has_pattern() && tensors_.size() <= std::size(row.tensors));
  for (size_t i = 0; i < tensors_.size(); ++i) row.tensors[i] = block.tensors[tensors_[i]].at(y, x);
  return row;
}

void Epilogue::apply_final_lookup(std::byte* const* tensors, int pixel_count) const {
  if (final_table_ == nullptr) return;
  auto* indices = reinterpret_cast<uint8_t*>(tensors[program_[program_.size() - 2].tensor_slot]);
  final_table_->lookup(*final_table_, indices, pixel_count * channel_count_, indices);
}

std::optional<int> Epilogue::find_copy_destination() const {
  if (program_.size() != 3 || final_table_ != nullptr) return std::nullopt;
  const Instruction& begin_instruction = program_[0];
  const Instruction& store_instruction = program_[1];
  const bool copies_floats =
      begin_instruction.opcode == Opcode::kBeginFloats && store_instruction.opcode == Opcode::kStoreFloats;
  const bool copies_quantized = begin_instruction.opcode == Opcode::kBeginQuantized &&
                                store_instruction.opcode == Opcode::kStoreQuantized &&
                                begin_instruction.zero_point == store_instruction.zero_point;
  return copies_floats || copies_quantized ? std::optional(tensors_[0]) : std::nullopt;
}

float Epilogue::get_cost() const {
  float vector_cost = final_table_ == nullptr ? 0 : kernels_->lookup_cost;
  for (const Instruction& instruction : program_) vector_cost += get_opcode_cost(instruction.opcode);
  return vector_cost * static_cast<float>(channel_count_) / static_cast<float>(kernels_->lane_count);
}

int Epilogue::find_or_add_slot(const TensorView& view) {
  const auto it = std::find(tensors_.begin(), tensors_.end(), view.index);
  if (it != tensors_.end()) return static_cast<int>(it - tensors_.begin());
  tensors_.push_back(view.index);
  return tensor_count() - 1;
}

}  // namespace octavo::ops
