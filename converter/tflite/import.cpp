// The loop over a .tflite file's operators, and the translation of those that need no layout change.
#include "converter/tflite/import.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "converter/source/arrays.h"
#include "converter/source/limits.h"
#include "converter/tflite/translation.h"

namespace octavo::tflite {
namespace {

using file::Activation;
using file::Code;
using source::DataType;

// These operators have the same inputs in ONNX, and no options that affect the result.
constexpr std::pair<Code, const char*> kDirectMappings[] = {
    {Code::ABS, "Abs"},
    {Code::BROADCAST_TO, "Expand"},
    {Code::CEIL, "Ceil"},
    {Code::DEQUANTIZE, "Identity"},
    {Code::ELU, "Elu"},
    {Code::EQUAL, "Equal"},
    {Code::EXP, "Exp"},
    {Code::FLOOR, "Floor"},
    {Code::FLOOR_MOD, "Mod"},
    {Code::GREATER, "Greater"},
    {Code::GREATER_EQUAL, "GreaterOrEqual"},
    {Code::HARD_SWISH, "HardSwish"},
    {Code::LESS, "Less"},
    {Code::LESS_EQUAL, "LessOrEqual"},
    {Code::LOG, "Log"},
    {Code::LOGICAL_AND, "And"},
    {Code::LOGICAL_NOT, "Not"},
    {Code::LOGICAL_OR, "Or"},
    {Code::LOGISTIC, "Sigmoid"},
    {Code::MAXIMUM, "Max"},
    {Code::MINIMUM, "Min"},
    {Code::NEG, "Neg"},
    {Code::POW, "Pow"},
    {Code::PRELU, "PRelu"},
    {Code::QUANTIZE, "Identity"},
    {Code::RANGE, "Range"},
    {Code::RELU, "Relu"},
    {Code::ROUND, "Round"},
    {Code::SELECT, "Where"},
    {Code::SELECT_V2, "Where"},
    {Code::SIGN, "Sign"},
    {Code::SQRT, "Sqrt"},
    {Code::TANH, "Tanh"},
    {Code::TILE, "Tile"},
};

constexpr std::pair<Code, const char*> kArithmeticMappings[] = {
    {Code::ADD, "Add"}, {Code::SUB, "Sub"}, {Code::MUL, "Mul"}, {Code::DIV, "Div"}};

class OperatorTranslator {
 public:
  OperatorTranslator(Translation& translation, const Operation& operation)
      : translation_(translation), operation_(operation) {}

  void translate_operation() {
    translation_.begin_operation(operation_);
    try {
      define_outputs();
      operation_.check_all_read();
    } catch (const UnsupportedVariant& variant) {
      translation_.emit_unsupported(operation_, variant);
    }
  }

 private:
  void define_outputs() {
    if (operation_.outputs.empty()) throw UnsupportedVariant{};
    if (operation_.opcode == Code::SPLIT || operation_.opcode == Code::SPLIT_V || operation_.opcode == Code::UNPACK) {
      const Names parts = emit_split();
      for (size_t i = 0; i < parts.size(); ++i) translation_.define_tensor(operation_.outputs[i], parts[i]);
      return;
    }
    if (operation_.outputs.size() > 1) throw UnsupportedVariant{};
    if (translate_spatial(translation_, operation_)) return;
    const std::string value = emit_single_output();
    translation_.define_tensor(operation_.outputs[0], value, activation_);
  }

  std::string get_input(size_t input_index) {
    return translation_.get_dequantized_tensor(operation_.get_input(input_index));
  }

  Names get_inputs() {
    Names names;
    for (size_t i = 0; i < operation_.inputs.size(); ++i) names.push_back(operation_.has_input(i) ? get_input(i) : "");
    return names;
  }

  template <class Options>
  const Options& get_options() const {
    return translation_.get_options<Options>(operation_);
  }

  Integers get_constant_input(size_t input_index) const {
    std::optional<Integers> values = translation_.read_integers(operation_.get_input(input_index));
    if (!values || values->empty()) throw UnsupportedVariant{"with non-constant axes or strides"};
    return *values;
  }

  Integers get_list_option() const {
    const auto* values = get_options<file::ListOption>().values();
    if (values != nullptr && values->size() > source::kMaxRank) {
      throw UnsupportedVariant{"with more than " + std::to_string(source::kMaxRank) + " axes"};
    }
    return values == nullptr ? Integers{} : Integers(values->begin(), values->end());
  }

  std::string emit_cast(const std::string& value, DataType type) {
    return translation_.emit("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
  }

  std::string emit_gather(const std::string& value, int64_t axis, int64_t index) {
    return translation_.emit("Gather",
                             {value, translation_.add_constant({DataType::kInt64, {}, {static_cast<double>(index)}})},
                             {{"axis", axis}});
  }

  std::string emit_square(const std::string& value) { return translation_.emit("Mul", {value, value}); }

  std::string emit_floor_div() {
    const DataType type = translation_.get_type(operation_.get_input(0));
    if (!source::is_float(type)) {
      const Names float_operands{emit_cast(get_input(0), DataType::kFloat64),
                                 emit_cast(get_input(1), DataType::kFloat64)};
      return emit_cast(translation_.emit("Floor", {translation_.emit("Div", float_operands)}), type);
    }
    // TFLite divides floats in double. The floor of a float32 quotient can be too large by 1, but Mod is exact.
    const std::string multiple = translation_.emit("Sub", {get_input(0), translation_.emit("Mod", get_inputs())});
    return translation_.emit("Round", {translation_.emit("Div", {multiple, get_input(1)})});
  }

  std::string emit_shape(const std::string& value) { return translation_.emit("Shape", {value}); }

  std::string emit_single_output() {
    // Unlike SELECT_V2 and ONNX's Where, SELECT broadcasts a rank-1 condition along the first dimension.
    if (operation_.opcode == Code::SELECT && translation_.get_shape(operation_.get_input(0)).size() == 1 &&
        translation_.get_shape(operation_.get_input(1)).size() > 1 &&
        translation_.get_dimension(operation_.get_input(0), 0) != 1) {
      throw UnsupportedVariant{"with a per-batch-item condition"};
    }
    for (const auto& [opcode, op] : kDirectMappings) {
      if (opcode == operation_.opcode) return translation_.emit(op, get_inputs());
    }
    for (const auto& [opcode, op] : kArithmeticMappings) {
      if (opcode != operation_.opcode) continue;
      activation_ = get_options<file::ArithmeticOptions>().activation();
      return translation_.emit(op, {get_input(0), get_input(1)});
    }
    switch (operation_.opcode) {
      case Code::RELU6:
        return translation_.emit_clip(get_input(0), 0, 6);
      case Code::RELU_0_TO_1:
        return translation_.emit_clip(get_input(0), 0, 1);
      case Code::RELU_N1_TO_1:
        return translation_.emit_clip(get_input(0), -1, 1);
      case Code::LEAKY_RELU:
        return translation_.emit("LeakyRelu", {get_input(0)},
                                 {{"alpha", double{get_options<file::FloatOption>().value()}}});
      case Code::GELU:
        return translation_.emit(
            "Gelu", {get_input(0)},
            {{"approximate", std::string(get_options<file::FlagOption>().value() ? "tanh" : "none")}});
      case Code::SOFTMAX: {
        const float beta = get_options<file::FloatOption>().value();
        return translation_.emit(
            "Softmax",
            {beta == 1 ? get_input(0) : translation_.emit("Mul", {get_input(0), translation_.add_scalar(beta)})});
      }
      case Code::ADD_N:
        return translation_.emit("Sum", get_inputs());
      case Code::SQUARE:
        return emit_square(get_input(0));
      case Code::SQUARED_DIFFERENCE:
        return emit_square(translation_.emit("Sub", get_inputs()));
      case Code::RSQRT:
        return translation_.emit("Div", {translation_.add_scalar(1), translation_.emit("Sqrt", {get_input(0)})});
      case Code::NOT_EQUAL:
        return translation_.emit("Not", {translation_.emit("Equal", get_inputs())});
      case Code::FLOOR_DIV:
        return emit_floor_div();
      case Code::SHAPE:
        get_options<file::TypeOrCountOption>();
        return emit_shape(get_input(0));
      case Code::FILL:
        return translation_.emit("Expand", {get_input(1), get_input(0)});
      case Code::ZEROS_LIKE:
        return translation_.emit("Expand", {translation_.emit("ZeroOfType", {get_input(0)}), emit_shape(get_input(0))});
      case Code::BATCH_MATMUL:
        return emit_batch_matmul();
      case Code::L2_NORMALIZATION:
        return emit_l2_normalization();
      case Code::CAST:
        get_options<file::CastOptions>();
        if (translation_.is_quantized(operation_.outputs[0])) throw UnsupportedVariant{"to a quantized tensor"};
        return emit_cast(translation_.get_raw_tensor(operation_.get_input(0)),
                         translation_.get_type(operation_.outputs[0]));
      case Code::MEAN:
        return emit_reduction("ReduceMean");
      case Code::REDUCE_MAX:
        return emit_reduction("ReduceMax");
      case Code::REDUCE_MIN:
        return emit_reduction("ReduceMin");
      case Code::SUM:
        return emit_reduction("ReduceSum");
      case Code::ARG_MAX_:
        return emit_arg_reduction("ArgMax");
      case Code::ARG_MIN:
        return emit_arg_reduction("ArgMin");
      case Code::REDUCE_PROD:
        return emit_reduction("ReduceProd");
      default:
        return emit_data_movement();
    }
  }

  std::string emit_data_movement() {
    switch (operation_.opcode) {
      case Code::CONCATENATION:
        activation_ = get_options<file::ConcatOptions>().activation();
        return translation_.emit("Concat", get_inputs(),
                                 {{"axis", int64_t{get_options<file::ConcatOptions>().axis()}}});
      case Code::PACK:
        return emit_pack();
      case Code::RESHAPE: {
        const Integers option_shape = get_list_option();  // older files have no shape input
        return translation_.emit(
            "Reshape",
            {get_input(0), operation_.has_input(1) ? get_input(1) : translation_.add_integers(option_shape)});
      }
      case Code::REVERSE_V2:
        return emit_reverse();
      case Code::DYNAMIC_UPDATE_SLICE:
        return emit_update_slice(get_input(0), 0);
      case Code::SQUEEZE:
        return translation_.emit(
            "Squeeze", {get_input(0), get_list_option().empty() ? "" : translation_.add_integers(get_list_option())});
      case Code::EXPAND_DIMS:
        return translation_.emit("Unsqueeze", {get_input(0), translation_.add_integers(get_constant_input(1))});
      case Code::TRANSPOSE:
        return translation_.emit_transpose(get_input(0), get_constant_input(1));
      case Code::GATHER:
        if (get_options<file::GatherOptions>().batch_dimensions() != 0) {
          throw UnsupportedVariant{"with batch dimensions"};
        }
        return translation_.emit("Gather", get_inputs(),
                                 {{"axis", int64_t{get_options<file::GatherOptions>().axis()}}});
      case Code::PAD:
      case Code::PADV2:
        return emit_pad("constant");
      case Code::MIRROR_PAD:
        return emit_mirror_pad();
      case Code::SLICE:
        return emit_slice();
      case Code::STRIDED_SLICE:
        return emit_strided_slice();
      default:
        throw UnsupportedVariant{};
    }
  }

  std::string emit_reduction(const std::string& op) {
    return translation_.emit(
        op, {get_input(0)},
        {{"axes", get_constant_input(1)}, {"keepdims", int64_t{get_options<file::FlagOption>().value()}}});
  }

  std::string emit_arg_reduction(const std::string& op) {
    get_options<file::TypeOrCountOption>();
    return translation_.emit(op, {get_input(0)}, {{"axis", get_constant_input(1)[0]}, {"keepdims", int64_t{0}}});
  }

  std::string emit_l2_normalization() {
    constexpr double kMinNorm = 1e-6;
    activation_ = get_options<file::ArithmeticOptions>().activation();
    const std::string norm = translation_.emit(
        "Sqrt", {translation_.emit("ReduceSum", {emit_square(get_input(0)), translation_.add_integers({-1})})});
    return translation_.emit("Div",
                             {get_input(0), translation_.emit("Max", {norm, translation_.add_scalar(kMinNorm)})});
  }

  std::string emit_batch_matmul() {
    const auto& flags = get_options<file::ProductOptions>();
    if (flags.transposes_left()) throw UnsupportedVariant{"that transposes its first operand"};
    const std::string matrix = emit_weights(translation_, operation_.get_input(0), operation_.get_input(1));
    return translation_.emit(
        "MatMul", {get_input(0), flags.transposes_right() ? translation_.emit_transpose(matrix, {1, 0}) : matrix});
  }

  std::string emit_reverse() {
    std::string value = get_input(0);
    for (const int64_t axis : get_constant_input(1)) {
      value = emit_axis_slice(value, axis, make_bound(-1), make_bound(INT32_MIN), -1);
    }
    return value;
  }

  // x[..., a:b] = y, as Concat(x[..., :a], y, x[..., b:]). Recurses over the axes on which the shapes differ.
  std::string emit_update_slice(const std::string& data, int64_t axis) {
    const Integers data_shape = translation_.get_shape(operation_.get_input(0));
    const Integers update_shape = translation_.get_shape(operation_.get_input(1));
    const Integers starts = get_constant_input(2);
    if (update_shape.size() != data_shape.size() || starts.size() != data_shape.size()) {
      throw_corrupt_file("DYNAMIC_UPDATE_SLICE: the update has rank " + std::to_string(update_shape.size()) + " and " +
                         std::to_string(starts.size()) + " start indices, expected " +
                         std::to_string(data_shape.size()));
    }
    while (axis < std::ssize(data_shape) && data_shape[axis] == update_shape[axis]) ++axis;
    if (axis == std::ssize(data_shape)) return get_input(1);
    if (update_shape[axis] < 1 || update_shape[axis] > data_shape[axis]) {
      throw UnsupportedVariant{"along an axis of dynamic size"};
    }
    const int64_t start = std::clamp<int64_t>(starts[axis], 0, data_shape[axis] - update_shape[axis]);
    const int64_t end = start + update_shape[axis];
    assert(start >= 0 && end <= data_shape[axis]);
    Names parts;
    if (start > 0) parts.push_back(emit_axis_slice(data, axis, make_bound(0), make_bound(start), 1));
    parts.push_back(emit_update_slice(emit_axis_slice(data, axis, make_bound(start), make_bound(end), 1), axis + 1));
    if (end < data_shape[axis]) parts.push_back(emit_axis_slice(data, axis, make_bound(end), make_bound(INT32_MAX), 1));
    return translation_.emit("Concat", parts, {{"axis", axis}});
  }

  std::string emit_pack() {
    const int64_t axis = get_options<file::PackOptions>().axis();
    Names parts = get_inputs();
    for (std::string& part : parts) part = translation_.emit("Unsqueeze", {part, translation_.add_integers({axis})});
    return translation_.emit("Concat", parts, {{"axis", axis}});
  }

  // TFLite stores a (begin, end) pair per axis; ONNX stores all begin pads, then all end pads.
  std::string emit_pad(const std::string& mode) {
    Names names = get_inputs();
    const std::string transposed_pads = translation_.emit_transpose(get_input(1), {1, 0});
    names[1] = translation_.emit("Reshape", {transposed_pads, translation_.add_integers({-1})});
    return translation_.emit("Pad", names, {{"mode", mode}});
  }

  std::string emit_mirror_pad() {
    const bool is_symmetric = get_options<file::FlagOption>().value();
    if (!is_symmetric) return emit_pad("reflect");
    if (std::ranges::max(get_constant_input(1)) > 1) {
      throw UnsupportedVariant{"in symmetric mode by more than one pixel"};
    }
    return emit_pad("edge");
  }

  // A slice's begin, end or size on one axis. `constant_value` is empty if it is computed at run time.
  struct Bound {
    std::optional<int64_t> constant_value;
    std::string tensor_name;
  };

  Bound make_bound(int64_t value) { return {value, translation_.add_integers({value})}; }

  Bound get_bound(size_t input_index, int64_t entry_index) {
    const std::optional<Integers> stored_bounds = translation_.read_integers(operation_.get_input(input_index));
    if (!stored_bounds) {
      return {std::nullopt,
              translation_.emit("Gather", {get_input(input_index), translation_.add_integers({entry_index})})};
    }
    if (entry_index >= std::ssize(*stored_bounds)) {
      throw_corrupt_file(operation_.op_name + ": input " + std::to_string(input_index) + " has " +
                         std::to_string(stored_bounds->size()) + " bounds, expected at least " +
                         std::to_string(entry_index + 1));
    }
    return make_bound((*stored_bounds)[entry_index]);
  }

  Bound add_bounds(const Bound& lhs, const Bound& rhs) {
    return lhs.constant_value && rhs.constant_value
               ? make_bound(*lhs.constant_value + *rhs.constant_value)
               : Bound{std::nullopt, translation_.emit("Add", {lhs.tensor_name, rhs.tensor_name})};
  }

  // Emits nothing for a slice of the entire axis, so that the declared dimension does not become a crop.
  std::string emit_axis_slice(const std::string& value, int64_t axis, const Bound& begin, const Bound& end,
                              int64_t stride) {
    const int64_t size = translation_.get_dimension(operation_.get_input(0), axis);
    const bool reaches_end =
        end.constant_value == INT32_MAX || (size != source::kDynamic && end.constant_value == size);
    if (begin.constant_value == 0 && reaches_end && stride == 1) return value;
    return translation_.emit("Slice", {value, begin.tensor_name, end.tensor_name, translation_.add_integers({axis}),
                                       translation_.add_integers({stride})});
  }

  // A size of -1 extends to the end of the axis, also where the size is computed.
  Bound compute_slice_end(const Bound& begin, const Bound& size) {
    if (size.constant_value) return size.constant_value == -1 ? make_bound(INT32_MAX) : add_bounds(begin, size);
    const std::string is_open_ended = translation_.emit("Equal", {size.tensor_name, make_bound(-1).tensor_name});
    return {std::nullopt, translation_.emit("Where", {is_open_ended, make_bound(INT32_MAX).tensor_name,
                                                      add_bounds(begin, size).tensor_name})};
  }

  std::string emit_slice() {
    std::string value = get_input(0);
    for (int64_t axis = 0; axis < std::ssize(translation_.get_shape(operation_.get_input(0))); ++axis) {
      const Bound begin = get_bound(1, axis);
      const Bound size = get_bound(2, axis);
      value = emit_axis_slice(value, axis, begin, compute_slice_end(begin, size), 1);
    }
    return value;
  }

  std::string emit_strided_slice() {
    const auto& masks = get_options<file::StridedSliceOptions>();
    const Integers strides = get_constant_input(3);
    const int64_t rank = std::ssize(translation_.get_shape(operation_.get_input(0)));
    if (masks.new_axis_mask() != 0 || strides.size() > source::kMaxRank) throw UnsupportedVariant{"that adds an axis"};
    // Marks the begin and end inputs as read, since the masks can override all their entries.
    operation_.get_input(1);
    operation_.get_input(2);
    std::string value = get_input(0);
    // Iterates from the last axis, so that removing an axis does not renumber the remaining ones.
    for (int64_t entry_index = std::ssize(strides) - 1; entry_index >= 0; --entry_index) {
      const int32_t bit = 1 << entry_index;
      if ((masks.ellipsis_mask() & bit) != 0) continue;
      const int64_t axis =
          (masks.ellipsis_mask() & (bit - 1)) != 0 ? entry_index + rank - std::ssize(strides) : entry_index;
      const bool is_forward = strides[entry_index] > 0;
      const Bound begin = (masks.begin_mask() & bit) != 0 ? make_bound(is_forward ? 0 : -1) : get_bound(1, entry_index);
      if ((masks.shrink_mask() & bit) != 0) {
        if (!begin.constant_value) throw UnsupportedVariant{"with a non-constant index"};
        value = emit_gather(value, axis, *begin.constant_value);
        continue;
      }
      const Bound end = (masks.end_mask() & bit) != 0 ? make_bound(is_forward ? INT32_MAX : INT32_MIN)
                        : masks.end_is_offset()       ? add_bounds(begin, get_bound(2, entry_index))
                                                      : get_bound(2, entry_index);
      value = emit_axis_slice(value, axis, begin, end, strides[entry_index]);
    }
    return value;
  }

  Names emit_split() {
    const size_t output_count = operation_.outputs.size();
    assert(output_count > 0);
    if (operation_.opcode != Code::UNPACK) get_options<file::TypeOrCountOption>();
    if (operation_.opcode == Code::SPLIT) {
      return translation_.emit_multi_output("Split", {get_input(1)}, output_count,
                                            {{"axis", get_constant_input(0)[0]}});
    }
    if (operation_.opcode == Code::UNPACK) {
      Names parts;
      while (parts.size() < output_count) {
        parts.push_back(emit_gather(get_input(0), get_options<file::PackOptions>().axis(), std::ssize(parts)));
      }
      return parts;
    }
    Integers sizes = get_constant_input(1);
    const int64_t axis = get_constant_input(2)[0];
    for (size_t i = 0; i < std::min(sizes.size(), output_count); ++i) {
      if (sizes[i] >= 0) continue;
      const TensorIndex remainder_output = operation_.outputs[i];
      sizes[i] = translation_.get_dimension(
          remainder_output, axis < 0 ? axis + std::ssize(translation_.get_shape(remainder_output)) : axis);
      if (sizes[i] == source::kDynamic) throw UnsupportedVariant{"with an output of dynamic size"};
    }
    return translation_.emit_multi_output("Split", {get_input(0), translation_.add_integers(sizes)}, output_count,
                                          {{"axis", axis}});
  }

  Translation& translation_;
  const Operation& operation_;
  Activation activation_ = Activation::None;
};

}  // namespace
}  // namespace octavo::tflite

namespace octavo::converter {

source::Graph import_tflite(std::span<const uint8_t> bytes) {
  tflite::Translation translation(bytes);
  for (const tflite::Operation& operation : translation.operations()) {
    tflite::OperatorTranslator(translation, operation).translate_operation();
  }
  return translation.finish_graph();
}

}  // namespace octavo::converter
