#include <algorithm>
#include <cmath>

#include "tests/random/graph_builder.h"

namespace octavo::testing {
namespace {

using namespace format;
using Kind = Instruction::Kind;

struct Statistics {
  float mean = 0;
  float stddev = 1;
};

// Uses every `stride`th value, excluding NaN and magnitudes of 1e10 or more.
Statistics compute_statistics(std::span<const float> values, size_t stride = 1) {
  double count = 0;
  double sum = 0;
  double square_sum = 0;
  for (size_t i = 0; i < values.size(); i += stride) {
    if (!(std::abs(values[i]) < 1e10F)) continue;
    count += 1;
    sum += values[i];
    square_sum += double{values[i]} * values[i];
  }
  if (count == 0) return {};
  const double mean = sum / count;
  const double stddev = std::sqrt(std::max(0.0, square_sum / count - mean * mean));
  return {static_cast<float>(mean), static_cast<float>(std::max({stddev, std::abs(mean) / 1000, 1e-6}))};
}

class EpilogueGenerator {
 public:
  EpilogueGenerator(RandomGraphBuilder& builder, Node& node, reference::FeatureMap x)
      : builder_(builder), random_(builder.random), node_(node), x_(std::move(x)) {}

  void generate_epilogue() {
    if (auto* conv = std::get_if<Conv>(&node_.op)) calibrate_conv(*conv);
    const int instruction_count = builder_.uses_typical_layers ? random_.draw_choice({0, 0, 1, 1, 2, 3})
                                                               : random_.draw_choice({0, 0, 1, 2, 3, 5, 8});
    for (int i = 0; i < instruction_count; ++i) {
      add_instruction(builder_.uses_typical_layers
                          ? random_.draw_choice({Kind::kMax, Kind::kMax, Kind::kMin, Kind::kPRelu, Kind::kAdd,
                                                 Kind::kAdd, Kind::kMultiply, Kind::kRound, Kind::kTable, Kind::kStore})
                          : random_.draw_enum(Kind::kApproximateGelu));
    }
    add_store();
    for (auto& [id, feature_map] : stored_tensors_) builder_.values[id] = std::move(feature_map);
  }

  void generate_scaling_epilogue(float stddev, Storage storage) {
    const Statistics statistics = compute_statistics(x_.values);
    append_instruction({Kind::kSubtract, make_constant(statistics.mean)});
    append_instruction({Kind::kMultiply, make_constant(draw_scale_factor(stddev, statistics, random_.draw_bool(30)))});
    append_instruction({.kind = Kind::kStore, .tensor = builder_.add_tensor(storage, x_.channel_count)});
  }

 private:
  // A power of two produces many rounding ties.
  float draw_scale_factor(float stddev, Statistics statistics, bool is_power_of_two) {
    const float factor = stddev / statistics.stddev * random_.draw_float(0.6F, 1.5F);
    return is_power_of_two ? std::ldexp(1.F, std::ilogb(factor)) : factor;
  }

  void calibrate_conv(Conv& conv) {
    const bool creates_ties = random_.draw_bool(25);
    const Statistics global_statistics = compute_statistics(x_.values);
    for (int32_t c = 0; c < x_.channel_count; ++c) {
      const Statistics statistics = x_.size.y * x_.size.x < 8
                                        ? global_statistics
                                        : compute_statistics(std::span(x_.values).subspan(c), x_.channel_count);
      conv.scale[c] = draw_scale_factor(40, statistics, creates_ties) * (random_.draw_bool(2)    ? 0.F
                                                                         : random_.draw_bool(15) ? -1.F
                                                                                                 : 1.F);
      conv.bias[c] = random_.draw_float(-20, 20) - statistics.mean * conv.scale[c];
      if (creates_ties) conv.bias[c] = std::floor(conv.bias[c] * 2) / 2;
      for (size_t i = c; i < x_.values.size(); i += x_.channel_count) {
        x_.values[i] = x_.values[i] * conv.scale[c] + conv.bias[c];
      }
    }
  }

  void append_instruction(Instruction instruction) {
    reference::apply_instruction(builder_.graph, instruction, x_, temporary_, builder_.values);
    node_.epilogue.push_back(std::move(instruction));
  }

  static Operand make_constant(float value) { return {Operand::Kind::kConstant, {value}}; }

  // Centers and rescales x, but only if its mean or spread is far from the target `stddev`.
  void normalize_values(float stddev) {
    const Statistics statistics = compute_statistics(x_.values);
    if (x_.values.size() < 4) return;
    if (std::abs(statistics.mean) > 3 * std::max(statistics.stddev, stddev / 4))
      append_instruction({Kind::kSubtract, make_constant(statistics.mean)});
    if (statistics.stddev < stddev / 6 || statistics.stddev > stddev * 3) {
      append_instruction(
          {Kind::kMultiply, make_constant(draw_scale_factor(stddev, statistics, random_.draw_bool(30)))});
    }
  }

  Operand draw_operand(Statistics target_statistics) {
    const auto candidates = builder_.find_tensors(
        [&](const Tensor& tensor, Size size) { return size == x_.size && tensor.channel_count == x_.channel_count; });
    if (!temporary_.values.empty() && random_.draw_bool(50)) return {Operand::Kind::kTemporary};
    if (!candidates.empty() && random_.draw_bool(60)) {
      const TensorId id = random_.draw_element(candidates);
      const Statistics statistics = compute_statistics(builder_.values[id].values);
      return {Operand::Kind::kTensor,
              {},
              id,
              random_.draw_bool(25) ? 1 : draw_scale_factor(target_statistics.stddev, statistics, false)};
    }
    Operand result{Operand::Kind::kConstant, std::vector<float>(random_.draw_bool(50) ? 1 : x_.channel_count)};
    for (float& value : result.constant)
      value = target_statistics.mean + target_statistics.stddev * random_.draw_float(-1.5F, 1.5F);
    return result;
  }

  void add_instruction(Kind kind) {
    const Statistics statistics = compute_statistics(x_.values);
    switch (kind) {
      case Kind::kLoad:  // Saves and reuses x, which the load would otherwise discard.
        append_instruction({Kind::kSaveTemporary});
        append_instruction({kind, draw_operand(statistics)});
        return append_instruction({Kind::kSubtract, {Operand::Kind::kTemporary}});
      case Kind::kAdd:
      case Kind::kSubtract:
        return append_instruction({kind, draw_operand({0, statistics.stddev})});
      case Kind::kMultiply:
      case Kind::kDivide:
      case Kind::kPRelu:
        return append_instruction({kind, draw_operand({0.5F, 0.6F})});
      case Kind::kMin:
        return append_instruction({kind, draw_operand({statistics.mean + statistics.stddev, statistics.stddev / 2})});
      case Kind::kMax:
        return append_instruction(
            {kind, random_.draw_bool(50) ? make_constant(0)
                                         : draw_operand({statistics.mean - statistics.stddev, statistics.stddev / 2})});
      case Kind::kGreater:
      case Kind::kLess:
      case Kind::kEqual:
      case Kind::kSelect:
        return add_comparison(kind, statistics);
      case Kind::kSqrt:
      case Kind::kLog:
        if (random_.draw_bool(85)) append_instruction({Kind::kAbs});
        return append_instruction({kind});
      case Kind::kExp:
      case Kind::kSigmoid:
      case Kind::kErf:
      case Kind::kApproximateGelu:
        if (random_.draw_bool(85)) normalize_values(1);
        return append_instruction({kind});
      case Kind::kAbs:
      case Kind::kSaveTemporary:
        return append_instruction({kind});
      case Kind::kRound:
      case Kind::kTable:
        return add_quantization(kind);
      case Kind::kStore:
        return add_store();
    }
  }

  void add_comparison(Kind kind, Statistics statistics) {
    if (kind == Kind::kEqual) add_quantization(Kind::kRound);
    const Operand threshold = kind == Kind::kEqual ? make_constant(x_.values[0]) : draw_operand(statistics);
    append_instruction({Kind::kSaveTemporary});
    append_instruction({kind == Kind::kSelect ? Kind::kGreater : kind, threshold});
    if (kind == Kind::kSelect || random_.draw_bool(70)) {
      append_instruction({Kind::kSelect, draw_operand(statistics), draw_operand(statistics)});
    } else {
      append_instruction({Kind::kAdd, {Operand::Kind::kTemporary}});
    }
  }

  void add_quantization(Kind kind) {
    normalize_values(40);
    Instruction instruction{kind};
    instruction.qmin = random_.draw_choice({0, -128, -127, -random_.draw_int(0, 220)});
    if (kind == Kind::kRound) {
      instruction.qmax = random_.draw_bool(70) ? instruction.qmin + 255 : random_.draw_int(10, 255);
    } else {
      instruction.table.resize(256);
      for (uint8_t& entry : instruction.table) entry = static_cast<uint8_t>(random_.draw_index(256));
      instruction.table_zero_point = random_.draw_choice({0, 128, random_.draw_index(256)});
    }
    append_instruction(std::move(instruction));
  }

  void add_store() {
    const Storage storage =
        random_.draw_bool(builder_.uses_typical_layers ? 88 : 65) ? Storage::kQuantized : Storage::kFloat;
    // Reusing the input's zero point exercises the paths that copy and concatenate quantized tensors.
    const Tensor input = node_.inputs.empty() ? Tensor{} : builder_.graph.tensors[node_.inputs[0]];
    const ValueBehavior value_behavior = get_traits(node_.op).value_behavior;
    const bool is_copy =
        storage == Storage::kQuantized && input.storage == storage && node_.epilogue.empty() &&
        (value_behavior == ValueBehavior::kSelection || value_behavior == ValueBehavior::kHomogeneous) &&
        random_.draw_bool(70);
    if (storage == Storage::kQuantized && !is_copy) normalize_values(40);
    const TensorId id = builder_.add_tensor(storage, x_.channel_count);
    int32_t& zero_point = builder_.graph.tensors[id].zero_point;
    const float quantized_mean = compute_statistics(x_.values).mean + static_cast<float>(zero_point);
    if (storage == Storage::kQuantized && (quantized_mean < -10 || quantized_mean > 265))
      zero_point = quantized_mean < 0 ? 200 : 0;
    if (is_copy) zero_point = input.zero_point;
    append_instruction({.kind = Kind::kStore, .tensor = id});
    // Hidden until the epilogue is complete, since no instruction may read an output of its own node.
    stored_tensors_.emplace_back(id, std::exchange(builder_.values[id], {}));
  }

  RandomGraphBuilder& builder_;
  Random& random_;
  Node& node_;
  reference::FeatureMap x_;
  reference::FeatureMap temporary_;
  std::vector<std::pair<TensorId, reference::FeatureMap>> stored_tensors_;
};

}  // namespace

void add_scaling_epilogue(RandomGraphBuilder& builder, Node& node, reference::FeatureMap x, float stddev,
                          Storage storage) {
  EpilogueGenerator(builder, node, std::move(x)).generate_scaling_epilogue(stddev, storage);
}

void add_random_epilogue(RandomGraphBuilder& builder, Node& node, reference::FeatureMap x) {
  EpilogueGenerator(builder, node, std::move(x)).generate_epilogue();
}

}  // namespace octavo::testing
