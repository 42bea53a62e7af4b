#include "format/validate.h"

#include <algorithm>
#include <cmath>

#include "format/checker.h"
#include "format/limits.h"
#include "format/operator_rules.h"
#include "format/shapes.h"
#include "format/text.h"

namespace octavo::format {
namespace {

struct CountRange {
  int32_t min_count;
  int32_t max_count;
};

CountRange get_input_count_range(InputKind input_kind) {
  switch (input_kind) {
    case InputKind::kNone:
      return {0, 0};
    case InputKind::kOne:
      return {1, 1};
    case InputKind::kValuesAndGrid:
      return {2, 2};
    case InputKind::kQueriesKeysValues:
      return {3, 3};
    case InputKind::kConcatenated:
    case InputKind::kAnySizes:
      break;
  }
  return {1, kMaxNodeInputs};
}

class Validator : Checker {
 public:
  explicit Validator(const Graph& graph) : graph_(graph) {}

  void check_graph() {
    check_each("graph", std::span(&graph_, 1), &Validator::check_counts);
    is_defined_.resize(graph_.tensors.size());
    check_each("tensor", std::span(graph_.tensors), &Validator::check_tensor);
    check_each("input", std::span(graph_.inputs), &Validator::check_input);
    check_each("node", std::span(graph_.nodes), &Validator::check_node);
    check_each("output", std::span(graph_.outputs), &Validator::check_output);
    check_each("tensor", std::span(graph_.tensors), &Validator::check_defined);
    check_each("graph", std::span(&graph_, 1), &Validator::check_conditions);
    check_each("graph", std::span(&graph_, 1), &Validator::check_image_geometry);
  }

 private:
  template <class T>
  void check_each(const char* subject_kind, std::span<const T> items, void (Validator::*check_item)(const T&)) {
    for (size_t i = 0; i < items.size(); ++i) {
      set_subject(subject_kind, items[i].name, i);
      check_in_range("the length of its name", items[i].name.size(), 0, kMaxNameBytes);
      (this->*check_item)(items[i]);
    }
  }

  const Tensor& get_tensor(TensorId id) const {
    check_in_range("a tensor index", id, 0, std::ssize(graph_.tensors) - 1);
    return graph_.tensors[id];
  }
  const Tensor& use_tensor(TensorId id) const {
    const Tensor& tensor = get_tensor(id);
    if (!is_defined_[id])
      throw_invalid_model("it uses " + format_label("tensor", tensor.name, id) + " before any node has stored it");
    return tensor;
  }
  const Tensor& define_tensor(TensorId id) {
    const Tensor& tensor = get_tensor(id);
    if (is_defined_[id]) throw_invalid_model(format_label("tensor", tensor.name, id) + " is written twice");
    is_defined_[id] = true;
    return tensor;
  }

  void check_counts(const Graph& graph) {
    check_in_range("the number of nodes", graph.nodes.size(), 0, kMaxNodes);
    check_in_range("the number of tensors", graph.tensors.size(), 1, kMaxTensors);
    check_in_range("the number of inputs", graph.inputs.size(), 1, kMaxPorts);
    check_in_range("the number of outputs", graph.outputs.size(), 1, kMaxPorts);
  }

  void check_conditions(const Graph& graph) {
    check_condition(graph.fixed_batch >= 0, "its fixed batch is negative");
    check_in_range("the number of size conditions", graph.conditions.size(), 0, kMaxSizeConditions);
    for (const SizeCondition& condition : graph.conditions) {
      check_expression(condition.difference);
      check_in_range("the length of a size condition's reason", condition.reason.size(), 0, kMaxNameBytes);
    }
  }

  void check_image_geometry(const Graph& graph) {
    for (const ImageAxis& axis : {graph.image_geometry.y, graph.image_geometry.x}) {
      if (axis.scale_numerator == 0) continue;
      check_in_range("its image scale", Size{axis.scale_numerator, axis.scale_denominator}, 1, kMaxImageDimension);
      check_in_range("its image margin", axis.margin, 0, kMaxWindowExtent);
      check_in_range("its tile overlap", axis.tile_overlap, 0, kMaxImageDimension);
    }
  }

  void check_tensor(const Tensor& tensor) {
    check_enum("its storage", tensor.storage, Storage::kFloat);
    check_in_range("its channel count", tensor.channel_count, 1, kMaxChannels);
    check_in_range("its zero point", tensor.zero_point, 0, tensor.storage == Storage::kQuantized ? 255 : 0);
    check_float("its scale", tensor.scale, std::isfinite(tensor.scale) && tensor.scale > 0, "finite and positive");
    if (tensor.padding_values.empty()) return;
    check_count("the number of padding values", tensor.padding_values.size(),
                tensor.storage == Storage::kQuantized ? tensor.channel_count : 0);
  }

  void check_defined(const Tensor&) {
    check_condition(is_defined_[get_subject_index()], "it is neither an input nor stored by a node");
  }

  void check_port(const Port& port, const Tensor& tensor) const {
    check_enum("its element type", port.type, ElementType::kInt8);
    check_enum("its layout", port.layout, Layout::kChannelsLast);
    check_condition(port.type == ElementType::kFloat32 || tensor.storage == Storage::kQuantized,
                    "an integer port requires a quantized tensor");
    check_in_range("its fixed size", port.fixed_size, 0, kMaxImageDimension);
    check_enum("its form", port.form, PortForm::kUnbatched);
    check_in_range("its number of dimensions", port.shape.size(), 0, kMaxPortRank);
    for (const SizeExpression& dimension : port.shape) check_expression(dimension);
    const ImageConvention& image = port.image;
    check_enum("its color mode", image.color, ImageConvention::Color::kEachChannel);
    check_enum("the basis of its image mapping", image.basis, MappingBasis::kTestImages);
    check_in_range("the length of its image error message", image.error_message.size(), 0, kMaxNameBytes);
    check_float("its max sample", image.max_sample, std::isfinite(image.max_sample) && image.max_sample >= 0,
                "finite and non-negative");
    check_float("its image range", image.range, std::isfinite(image.range) && image.range >= 0,
                "finite and non-negative");
    for (const auto* values : {&image.mean, &image.stddev}) {
      if (!values->empty()) check_count("the number of means or deviations", values->size(), tensor.channel_count);
      check_condition(are_all_finite(*values), "a mean or deviation is not finite");
    }
    check_condition(std::count(image.stddev.begin(), image.stddev.end(), 0.F) == 0, "a deviation is zero");
  }

  void check_input(const Port& port) {
    const Tensor& tensor = define_tensor(port.tensor);
    check_port(port, tensor);
    check_condition(!port.is_squeezed_image, "only an output can be a squeezed image");
    check_condition(port.type != ElementType::kFloat32 || tensor.storage == Storage::kFloat,
                    "a float32 input requires a float tensor");
    if (port.form == PortForm::kImage) return check_condition(port.shape.empty(), "only an output can be reshaped");
    check_condition(port.fixed_size == Size{1, 1}, "a non-image input requires the fixed size 1x1");
    double element_count = 1;
    for (const SizeExpression& dimension : port.shape) {
      check_condition(dimension.size() == 1 && dimension[0].kind == SizeTerm::Kind::kConstant,
                      "its shape is not constant");
      element_count *= std::max(evaluate_as_int(dimension, {}), 0);
    }
    check_float("the element count of its shape", element_count, element_count == tensor.channel_count,
                "its channel count");
  }

  void check_output(const Port& port) { check_port(port, use_tensor(port.tensor)); }

  void check_expression(const SizeExpression& expression) const {
    check_in_range("the length of a size expression", expression.size(), 1, kMaxSizeTerms);
    int depth = 0;
    for (const SizeTerm& term : expression) {
      check_enum("the kind of a size term", term.kind, SizeTerm::Kind::kToFloat32);
      check_condition(std::isfinite(term.constant), "a size is not finite");
      if (term.kind == SizeTerm::Kind::kHeight || term.kind == SizeTerm::Kind::kWidth) {
        use_tensor(term.tensor);
      } else {
        check_condition(term.tensor == kNoTensor, "a size term names a tensor that it does not use");
      }
      depth -= get_operand_count(term.kind);
      check_condition(depth >= 0, "a size expression lacks an operand");
      check_in_range("the nesting of a size expression", ++depth, 1, kMaxSizeStackDepth);
    }
    check_condition(depth == 1, "a size expression leaves several values");
  }

  void check_node(const Node& node) {
    set_operator_name(get_traits(node.op).name);
    const CountRange input_count_range = get_input_count_range(get_traits(node.op).input_kind);
    check_in_range("the number of inputs", node.inputs.size(), input_count_range.min_count,
                   input_count_range.max_count);
    int32_t channel_count = 0;
    for (const TensorId id : node.inputs) channel_count += use_tensor(id).channel_count;
    check_in_range("the number of input channels", channel_count, 0, kMaxChannels);
    for_each_size_expression(node.op, [this](const SizeExpression& expression) { check_expression(expression); });
    check_operator(graph_, node, *this);
    check_epilogue(node);
  }

  void check_operand(const Operand& operand, bool is_used, bool has_temporary, int32_t channel_count) const {
    check_enum("the kind of an operand", operand.kind, Operand::Kind::kTemporary);
    check_condition(is_used == (operand.kind != Operand::Kind::kNone),
                    "an instruction has the wrong number of operands");
    check_condition(has_temporary || operand.kind != Operand::Kind::kTemporary,
                    "an instruction reads the temporary before it is saved");
    check_condition(std::isfinite(operand.tensor_scale), "an operand's scale is not finite");
    if (operand.kind == Operand::Kind::kConstant) {
      if (operand.constant.size() != 1) check_count("the number of constants", operand.constant.size(), channel_count);
      for (const float constant : operand.constant) check_condition(!std::isnan(constant), "a constant is NaN");
    }
    if (operand.kind == Operand::Kind::kTensor) {
      check_count("the channel count of an operand", use_tensor(operand.tensor).channel_count, channel_count);
    } else {
      check_condition(operand.tensor == kNoTensor, "an operand names a tensor that it does not use");
    }
  }

  void check_epilogue(const Node& node) {
    check_in_range("the number of instructions", node.epilogue.size(), 1, kMaxInstructions);
    check_condition(node.epilogue.back().kind == Instruction::Kind::kStore, "its epilogue does not end with a store");
    const int32_t channel_count = get_node_channel_count(graph_, node);
    instruction_channel_count_ += channel_count * std::ssize(node.epilogue);
    check_in_range("the running total of channels times instructions", instruction_channel_count_, 1,
                   kMaxInstructionChannels);
    bool has_temporary = false;
    for (const Instruction& instruction : node.epilogue) {
      if (get_traits(instruction.kind).name == nullptr) {
        throw_invalid_model("the opcode of an instruction is " + std::to_string(static_cast<int>(instruction.kind)) +
                            ", which is unknown");
      }
      check_operand(instruction.a, get_traits(instruction.kind).operand_count >= 1, has_temporary, channel_count);
      check_operand(instruction.b, get_traits(instruction.kind).operand_count >= 2, has_temporary, channel_count);
      has_temporary = has_temporary || instruction.kind == Instruction::Kind::kSaveTemporary;
      check_in_range("the qmin of an instruction", instruction.qmin, -255,
                     instruction.kind == Instruction::Kind::kTable ? 0 : 255);
      check_in_range("the qmax of an instruction", instruction.qmax,
                     instruction.kind == Instruction::Kind::kRound ? instruction.qmin : -255, 255);
      check_in_range("the zero point of a table", instruction.table_zero_point, 0, 255);
      if (instruction.kind == Instruction::Kind::kTable)
        check_count("the length of a table", instruction.table.size(), 256);
      check_condition(instruction.kind == Instruction::Kind::kStore || instruction.tensor == kNoTensor,
                      "an instruction names a tensor that it does not use");
    }
    // Stored tensors are defined last, so that no operand can read an output of its own node.
    for (const Instruction& instruction : node.epilogue) {
      if (instruction.kind != Instruction::Kind::kStore) continue;
      check_count("the channel count of a stored tensor", define_tensor(instruction.tensor).channel_count,
                  channel_count);
    }
  }

  const Graph& graph_;
  std::vector<bool> is_defined_;
  int64_t instruction_channel_count_ = 0;
};

}  // namespace

void validate_graph(const Graph& graph) { Validator(graph).check_graph(); }

}  // namespace octavo::format
