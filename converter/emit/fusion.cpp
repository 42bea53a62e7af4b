// Translates one pointwise IR node to epilogue instructions.
#include <algorithm>
#include <cassert>

#include "converter/emit/graph_builder.h"
#include "converter/emit/scales.h"

namespace octavo::emit {
namespace {

using format::Instruction;
using format::Operand;
using ir::Function;
using ir::Id;

Instruction::Kind get_instruction_kind(Function function) {
  return get_function_traits(function).instruction_kind.value();
}
bool function_preserves_scale(Function function) { return get_function_traits(function).preserves_scale; }

}  // namespace

class GraphBuilder::Fusion {
 public:
  Fusion(GraphBuilder& builder, Id id, Epilogue& epilogue, bool reads_only_tensors)
      : builder_(builder),
        network_(builder.network_),
        node_(network_[id]),
        epilogue_(epilogue),
        reads_only_tensors_(reads_only_tensors),
        operands_(node_.inputs),
        slot_{.id = id, .scale = epilogue.last_slot().scale} {
    if (const auto* elementwise = node_.as<ir::Elementwise>()) function_ = elementwise->function;
    if (operands_.size() != 2 || is_in_accumulator(operands_[0]) || !is_in_accumulator(operands_[1])) return;
    using enum Function;
    if (function_ == kDivide || function_ == kPRelu) return;
    std::swap(operands_[0], operands_[1]);
    negate_first_ = function_ == kSubtract;
    if (!is_commutative(function_)) function_ = function_ == kSubtract ? kAdd : function_ == kLess ? kGreater : kLess;
  }

  // Whether all operands are available from the accumulator, the temporary register and earlier stages' tensors.
  bool is_possible() const {
    std::optional<Id> temporary_id;
    for (size_t i = is_in_accumulator(operands_[0]) ? 1 : 0; i < operands_.size(); ++i) {
      if (!is_local(operands_[i])) continue;
      if ((temporary_id && *temporary_id != operands_[i]) || !epilogue_.can_save_to_temporary(operands_[i]))
        return false;
      // An exact function needs unscaled operands, and only a tensor operand can be rescaled on load.
      if (i > 0 && is_exact_function() && get_scale(operands_[i]) != 1) return false;
      temporary_id = operands_[i];
    }
    return !epilogue_.is_full();
  }

  double emit_instructions() {
    const auto* table = node_.as<ir::Table>();
    if (!is_in_accumulator(operands_[0])) {
      slot_.scale = get_scale(operands_[0]);
      append_instruction(Instruction::Kind::kLoad, make_operand(operands_[0], 1 / slot_.scale));
    } else if (table == nullptr) {
      epilogue_.last_slot().is_read = true;
    }
    if (is_exact_function()) rescale_to(1);
    if (table != nullptr) {
      // The table also applies its input's clamp, which later passes may have narrowed.
      assert(network_[operands_[0]].quantization && table->entries.size() == 256);
      const ir::QuantizationParams input_quantization =
          network_[operands_[0]].quantization.value_or(ir::QuantizationParams{});
      std::vector<uint8_t> entries(table->entries.size());
      for (int32_t quantized_input = 0; quantized_input < std::ssize(entries); ++quantized_input) {
        entries[quantized_input] =
            table->entries[std::clamp(quantized_input - input_quantization.zero_point, input_quantization.min_level,
                                      input_quantization.max_level) +
                           input_quantization.zero_point];
      }
      slot_.instructions.push_back({.kind = Instruction::Kind::kTable,
                                    .qmin = -input_quantization.zero_point,
                                    .table = std::move(entries),
                                    .table_zero_point = table->quantization.zero_point});
      slot_.scale = table->quantization.scale;
    } else if (const auto* quantize = node_.as<ir::Quantize>()) {
      rescale_to(quantize->quantization.scale);
      slot_.pending_quantization = quantize->quantization;
    } else if (operands_.size() == 1) {
      emit_unary();
    } else if (function_ == Function::kMultiply || function_ == Function::kDivide) {
      emit_product();
    } else if (function_ == Function::kSelect) {
      emit_select();
    } else {
      emit_binary();
    }
    // Resets an extreme scale, which could make float32 overflow or underflow.
    if (!slot_.pending_quantization && table == nullptr && (slot_.scale < 1e-15 || slot_.scale > 1e15)) rescale_to(1);
    epilogue_.append_slot(slot_);
    return slot_.scale;
  }

 private:
  // An exact function computes on unscaled values, as the source does.
  bool is_exact_function() const { return node_.is_exact && node_.as<ir::Elementwise>() != nullptr; }
  bool is_in_accumulator(Id id) const { return epilogue_.last_slot().id == id; }
  const ir::Constant* find_constant(Id id) const { return network_[id].as<ir::Constant>(); }
  // Whether the value must come from the temporary register, since a stage cannot read a tensor that it stores.
  bool is_local(Id id) const {
    return !reads_only_tensors_ && !builder_.is_input(id) && epilogue_.find_slot(id) != nullptr;
  }
  double get_scale(Id id) const { return find_constant(id) != nullptr ? 1 : builder_.get_scale(id); }

  // An operand that yields the real value times `factor`. For the temporary register, factor must be 1 / its scale.
  Operand make_operand(Id id, double factor) {
    if (const ir::Constant* constant = find_constant(id)) return make_constant_operand(constant->values, factor);
    if (is_local(id)) return epilogue_.save_to_temporary(id);
    return {Operand::Kind::kTensor, {}, builder_.materialize_tensor(id), static_cast<float>(get_scale(id) * factor)};
  }

  void append_instruction(Instruction::Kind kind, Operand a = {}, Operand b = {}) {
    slot_.instructions.push_back({kind, std::move(a), std::move(b)});
  }

  void rescale_to(double scale) {
    if (static_cast<float>(slot_.scale / scale) != 1) {
      // Input values such as k / 255 are often exact ties, which multiplying by a reciprocal could round differently.
      const bool use_division = builder_.is_input(operands_[0]) && node_.as<ir::Quantize>() != nullptr;
      append_instruction(use_division ? Instruction::Kind::kDivide : Instruction::Kind::kMultiply,
                         make_constant_operand({use_division ? scale / slot_.scale : slot_.scale / scale}));
    }
    slot_.scale = scale;
  }

  void emit_unary() {
    assert(operands_.size() == 1);
    if (!function_preserves_scale(function_)) rescale_to(1);
    if (function_ == Function::kRound) {
      constexpr double kRoundingMagic = 0x1.8p23;
      append_instruction(Instruction::Kind::kAdd, make_constant_operand({kRoundingMagic}));
      append_instruction(Instruction::Kind::kSubtract, make_constant_operand({kRoundingMagic}));
    } else if (function_ != Function::kToFloat) {
      append_instruction(get_instruction_kind(function_));
    }
  }

  void emit_product() {
    if (const std::optional<double> factor = get_rescale_factor(network_, slot_.id); factor && !node_.is_exact) {
      slot_.scale *= *factor;
      return;
    }
    const Id rhs = operands_[1];
    const bool is_multiply = function_ == Function::kMultiply;
    double scale = is_multiply ? slot_.scale * get_scale(rhs) : slot_.scale / get_scale(rhs);
    if (!is_local(rhs)) scale = builder_.get_preferred_scale(slot_.id, scale);
    append_instruction(get_instruction_kind(function_),
                       make_operand(rhs, is_multiply ? slot_.scale / scale : scale / slot_.scale));
    slot_.scale = scale;
  }

  void emit_select() {
    assert(operands_.size() == 3);
    slot_.scale = builder_.get_preferred_scale(slot_.id, 1);
    for (const Id branch : {operands_[1], operands_[2]}) {
      if (is_local(branch)) slot_.scale = get_scale(branch);
    }
    Operand if_true = make_operand(operands_[1], 1 / slot_.scale);
    append_instruction(Instruction::Kind::kSelect, std::move(if_true), make_operand(operands_[2], 1 / slot_.scale));
  }

  void emit_binary() {
    assert(operands_.size() == 2);
    const Id rhs = operands_[1];
    if (negate_first_) append_instruction(Instruction::Kind::kMultiply, make_constant_operand({-1}));
    if (function_ == Function::kPRelu) {
      append_instruction(Instruction::Kind::kPRelu, make_operand(rhs, 1));
      return;
    }
    if (is_local(rhs)) rescale_to(get_scale(rhs));
    append_instruction(get_instruction_kind(function_), make_operand(rhs, 1 / slot_.scale));
  }

  GraphBuilder& builder_;
  const ir::Network& network_;
  const ir::Node& node_;
  Epilogue& epilogue_;
  bool reads_only_tensors_;
  std::vector<Id> operands_;  // operands_[0] goes through the accumulator
  Function function_ = Function::kToFloat;
  bool negate_first_ = false;
  Slot slot_;
};

void GraphBuilder::fuse_pointwise(Id id) {
  const ir::Node& node = network_[id];
  std::vector<Id> tensor_inputs;
  std::copy_if(node.inputs.begin(), node.inputs.end(), std::back_inserter(tensor_inputs),
               [&](Id input) { return network_[input].as<ir::Constant>() == nullptr; });
  assert(node.is_pointwise() && !tensor_inputs.empty());
  int32_t stage_index = kNoStage;
  for (const Id input : tensor_inputs) {
    if (!is_input(input)) stage_index = std::max(stage_index, locations_[input].stage_index);
  }
  if (stage_index == kNoStage) stage_index = locations_[tensor_inputs[0]].stage_index;
  if (stage_index != kNoStage) {
    Fusion fusion(*this, id, stages_[stage_index].epilogue, false);
    if (fusion.is_possible()) {
      locations_[id] = {stage_index, fusion.emit_instructions()};
      return;
    }
  }
  Epilogue& epilogue = add_stage({node.name, format::Pointwise{}, {materialize_tensor(tensor_inputs[0])}},
                                 {tensor_inputs[0], get_scale(tensor_inputs[0])});
  locations_[id] = {static_cast<int32_t>(stages_.size() - 1), Fusion(*this, id, epilogue, true).emit_instructions()};
}

}  // namespace octavo::emit
