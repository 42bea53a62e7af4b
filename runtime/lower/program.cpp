#include "runtime/lower/program.h"

#include <cassert>

#include "format/shapes.h"
#include "format/text.h"
#include "runtime/layers/float_mode.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

using format::Instruction;
using format::Operand;
using Tensors = std::span<const ops::TensorView>;

ops::Argument lower_operand(const Operand& operand, Tensors tensors, ops::Epilogue& epilogue) {
  switch (operand.kind) {
    case Operand::Kind::kConstant:
      return epilogue.make_constant_argument(operand.constant);
    case Operand::Kind::kTensor:
      return epilogue.make_tensor_argument(tensors[operand.tensor], operand.tensor_scale);
    case Operand::Kind::kTemporary:
    case Operand::Kind::kNone:
      break;
  }
  return ops::Epilogue::make_temporary_argument();
}

void lower_instructions(const std::vector<Instruction>& instructions, Tensors tensors, ops::Epilogue& epilogue) {
  for (const Instruction& instruction : instructions) {
    if (instruction.kind == Instruction::Kind::kRound) {
      epilogue.add_round(instruction.qmin, instruction.qmax);
    } else if (instruction.kind == Instruction::Kind::kTable) {
      epilogue.add_lookup(instruction.table, instruction.qmin, instruction.table_zero_point);
    } else if (instruction.kind == Instruction::Kind::kStore) {
      epilogue.add_store(tensors[instruction.tensor]);
    } else {
      const ops::Argument a = lower_operand(instruction.a, tensors, epilogue);
      epilogue.add_instruction(ops::to_opcode(instruction.kind), a, lower_operand(instruction.b, tensors, epilogue));
    }
  }
  epilogue.finalize();
}

// Sets the inputs, operands, outputs and epilogue instructions of `params` from `node`.
void connect_tensors(const format::Node& node, Tensors tensors, LayerParams& params) {
  for (const format::TensorId input : node.inputs) params.inputs.push_back(tensors[input]);
  for (const Instruction& instruction : node.epilogue) {
    for (const Operand* operand : {&instruction.a, &instruction.b}) {
      if (operand->kind == Operand::Kind::kTensor) params.operands.push_back(operand->tensor);
    }
    if (instruction.kind == Instruction::Kind::kStore) params.outputs.push_back(instruction.tensor);
  }
  params.add_instructions = [&node, tensors](ops::Epilogue& epilogue) {
    lower_instructions(node.epilogue, tensors, epilogue);
  };
}

// Estimates every tensor's size from a typical input size, because actual sizes are unknown before the first run.
std::vector<Size> infer_typical_sizes(const format::Graph& graph) {
  constexpr Size kTypicalSize{512, 512};
  std::vector<Size> input_sizes;
  for (const format::Port& port : graph.inputs) {
    const Size fixed_size = port.fixed_size;
    input_sizes.push_back(
        {fixed_size.y != 0 ? fixed_size.y : kTypicalSize.y, fixed_size.x != 0 ? fixed_size.x : kTypicalSize.x});
  }
  std::optional<std::vector<Size>> sizes = format::try_infer_sizes(graph, input_sizes);
  return sizes ? *std::move(sizes) : std::vector(graph.tensors.size(), kTypicalSize);
}

// Frees a node's unpacked weights, so that loading never stores all weights twice. Returns the weight count.
int64_t release_weights(format::Node& node) {
  auto* conv = std::get_if<format::Conv>(&node.op);
  if (conv == nullptr) return 0;
  return std::ssize(std::exchange(conv->weights, {})) + std::ssize(std::exchange(conv->float_weights, {}));
}

}  // namespace

Program::Program(format::Graph graph, ops::Isa isa, const ops::Fallback* fallback)
    : graph_(std::move(graph)), isa_(isa) {
  assert(ops::is_available(isa));
  const DefaultFloatMode float_mode;
  for (const format::Tensor& tensor : graph_.tensors) {
    const auto index = static_cast<int>(tensors.size());
    tensors.push_back({index, tensor.channel_count, tensor.zero_point, tensor.storage == format::Storage::kFloat});
    tensor_names.push_back(format::to_printable(tensor.name));
    paddings.push_back(tensor.padding_values);
  }
  for (const format::Port& port : graph_.inputs) inputs.push_back(port.tensor);
  for (const format::Port& port : graph_.outputs) outputs.push_back(port.tensor);
  infer_sizes = [this](std::span<const Size> input_sizes) { return format::infer_sizes(graph_, input_sizes); };

  const std::vector<Size> typical_sizes = infer_typical_sizes(graph_);
  for (format::Node& node : graph_.nodes) {
    LayerParams params{
        .kernels = ops::get_kernels(isa), .fallback = fallback, .channel_count = get_node_channel_count(graph_, node)};
    connect_tensors(node, tensors, params);
    assert(!params.outputs.empty());
    params.typical_pixel_count =
        static_cast<double>(typical_sizes[params.outputs[0]].y) * typical_sizes[params.outputs[0]].x;
    layers.push_back(std::visit([&](const auto& op) { return make_layer(params, op); }, node.op));
    weight_counts_.push_back(release_weights(node));
  }
}

int64_t Program::get_multiply_adds_per_pixel(size_t node_index, TensorSizes sizes) const {
  const format::Node& node = graph_.nodes[node_index];
  if (const auto* op = std::get_if<format::WindowAttention>(&node.op)) {
    const Size window = op->is_global() ? sizes[node.inputs[1]] : Size{op->window.y.key_count, op->window.x.key_count};
    return int64_t{window.y} * window.x *
           (tensors[node.inputs[1]].channel_count + tensors[node.inputs[2]].channel_count);
  }
  if (const auto* op = std::get_if<format::ChannelAttention>(&node.op)) {
    const int64_t channel_count = tensors[node.inputs[0]].channel_count;
    return 2 * channel_count * channel_count / std::ssize(op->scale);
  }
  return weight_counts_[node_index];
}

size_t Program::get_weight_bytes() const {
  size_t byte_count = 0;
  for (const std::unique_ptr<Layer>& layer : layers) byte_count += layer->get_weight_bytes();
  return byte_count;
}

}  // namespace octavo::engine
