#include "format/shapes.h"

#include <algorithm>
#include <cassert>

#include "format/error.h"
#include "format/limits.h"
#include "format/operator_rules.h"
#include "format/text.h"

namespace octavo::format {
namespace {

class SizeInference {
 public:
  SizeInference(const Graph& graph, std::span<const Size> input_sizes) : graph_(graph), sizes_(graph.tensors.size()) {
    assert(input_sizes.size() == graph.inputs.size());
    for (size_t i = 0; i < graph.inputs.size(); ++i) set_input_size(i, input_sizes[i]);
    for (node_index_ = 0; node_index_ < graph.nodes.size(); ++node_index_) infer_node();
    for (const SizeCondition& condition : graph.conditions) check_condition(condition);
    for (size_t i = 0; i < graph.outputs.size(); ++i) check_output(i);
  }

  std::vector<Size> release_sizes() { return std::move(sizes_); }

 private:
  const Node& get_node() const { return graph_.nodes[node_index_]; }
  Size get_input_size() const { return sizes_[get_node().inputs[0]]; }

  static bool exceeds_limits(Size64 size, int64_t channel_count) {
    return size.y > kMaxImageDimension || size.x > kMaxImageDimension || size.x * channel_count > kMaxRowElements ||
           size.y * size.x * channel_count > kMaxElements;
  }

  static SizeError make_limit_error(const std::string& subject, Size64 size, int32_t channel_count) {
    return {subject + " is " + std::to_string(size.x) + "x" + std::to_string(size.y) + " with " +
                std::to_string(channel_count) + " channels, past the limit of " + std::to_string(kMaxImageDimension) +
                " pixels in width or height, " + std::to_string(kMaxRowElements) + " values per row or " +
                std::to_string(kMaxElements) + " values in total",
            "Use a smaller image", false};
  }

  void set_input_size(size_t index, Size size) {
    const Port& port = graph_.inputs[index];
    const auto format_input_label = [&] { return format_label("input", port.name, index); };
    if (size.y < 1 || size.x < 1)
      throw SizeError{format_input_label() + " is " + format_size(size), "Pass at least one pixel", false};
    const Size required_size{port.fixed_size.y ? port.fixed_size.y : size.y,
                             port.fixed_size.x ? port.fixed_size.x : size.x};
    if (size != required_size) {
      throw SizeError{format_input_label() + " is " + format_size(size) + ", but the model was exported for " +
                          format_size(required_size),
                      "Resize the image, or export the model with a free height and width", false};
    }
    const int32_t channel_count = graph_.tensors[port.tensor].channel_count;
    if (exceeds_limits({size.y, size.x}, channel_count))
      throw make_limit_error(format_input_label(), {size.y, size.x}, channel_count);
    sizes_[port.tensor] = size;
  }

  void check_tensor_size(TensorId tensor, Size size) const {
    if (sizes_[tensor] == size) return;
    throw SizeError{"the branches that meet at " + format_node_label(graph_, node_index_) + " differ in size: one is " +
                        format_size(size) + " and " + format_label("tensor", graph_.tensors[tensor].name, tensor) +
                        " is " + format_size(sizes_[tensor]) +
                        ". A network with skip connections accepts only sizes that its down- and upsampling restore",
                    "Pad or crop the image to a multiple of the network's total stride, and give inputs that belong "
                    "together matching sizes",
                    true};
  }

  void infer_node() {
    if (get_traits(get_node().op).input_kind == InputKind::kConcatenated) {
      for (const TensorId tensor : get_node().inputs) check_tensor_size(tensor, get_input_size());
    }
    const Size64 size64 = compute_operator_size(graph_, node_index_, sizes_);
    if (size64.y < 1 || size64.x < 1) {
      const std::string input_description =
          get_node().inputs.empty() ? "" : " receives " + format_size(get_input_size()) + " and";
      throw SizeError{"the image is too small for this network: " + format_node_label(graph_, node_index_) +
                          input_description + " has an empty output",
                      "Use a larger image", true};
    }
    const int32_t channel_count = get_node_channel_count(graph_, get_node());
    if (exceeds_limits(size64, channel_count)) {
      throw make_limit_error("the output of " + format_node_label(graph_, node_index_), size64, channel_count);
    }
    const Size size{static_cast<int32_t>(size64.y), static_cast<int32_t>(size64.x)};
    for (const Instruction& instruction : get_node().epilogue) {
      for (const Operand* operand : {&instruction.a, &instruction.b}) {
        if (operand->kind == Operand::Kind::kTensor) check_tensor_size(operand->tensor, size);
      }
      if (instruction.kind == Instruction::Kind::kStore) sizes_[instruction.tensor] = size;
    }
  }

  int64_t count_elements(TensorId tensor) const {
    return int64_t{sizes_[tensor].y} * sizes_[tensor].x * graph_.tensors[tensor].channel_count;
  }

  void check_condition(const SizeCondition& condition) const {
    if (evaluate_as_double(condition.difference, sizes_) == 0) return;
    throw SizeError{"the model does not take this size: " + to_printable(condition.reason),
                    "Use the size that the model was exported for", true};
  }

  // Callers allocate from the port's dimensions, so their product must equal the element count that the engine writes.
  void check_output(size_t index) const {
    const Port& port = graph_.outputs[index];
    if (!port.is_reshaped()) return;
    int64_t remaining_count = count_elements(port.tensor);
    for (const SizeExpression& expression : port.shape) {
      const int32_t dimension = evaluate_as_int(expression, sizes_);
      remaining_count = dimension > 0 && remaining_count % dimension == 0 ? remaining_count / dimension : 0;
    }
    if (remaining_count != 1) {
      throw SizeError{"the " + std::to_string(count_elements(port.tensor)) + " values of " +
                          format_label("output", port.name, index) + " do not fill the shape that the model gives them",
                      "Use the size that the model was exported for", true};
    }
  }

  const Graph& graph_;
  std::vector<Size> sizes_;
  size_t node_index_ = 0;
};

// Finds the smallest valid input size at or above a given one. It rounds both axes up to multiples of 1, 2, 3 and so on
// until shape inference succeeds, then minimizes each axis. kWorkBudget bounds the total cost of the attempts.
class SizeSearch {
 public:
  explicit SizeSearch(const Graph& graph) : graph_(graph) {
    size_t cost = graph.tensors.size();
    for (const Node& node : graph.nodes) {
      cost += node.inputs.size() + node.epilogue.size();
      for_each_size_expression(node.op, [&](const SizeExpression& expression) { cost += expression.size(); });
    }
    for (const Port& port : graph.outputs) {
      for (const SizeExpression& dimension : port.shape) cost += dimension.size();
    }
    for (const SizeCondition& condition : graph.conditions) cost += condition.difference.size();
    assert(cost > 0);
    remaining_attempts_ = kWorkBudget / cost;
  }

  std::optional<Size> find_min_valid_size(Size min_size) {
    for (int32_t multiple = 1; multiple <= kMaxMultiple; ++multiple) {
      const auto round_up = [&](int32_t length) { return (length + multiple - 1) / multiple * multiple; };
      Size aligned_size{round_up(min_size.y), round_up(min_size.x)};
      if (!is_valid_size(aligned_size)) continue;
      while (min_size.y < aligned_size.y && !is_valid_size({min_size.y, aligned_size.x})) ++min_size.y;
      while (min_size.x < aligned_size.x && !is_valid_size(min_size)) ++min_size.x;
      return remaining_attempts_ > 0 ? std::optional(min_size) : std::nullopt;
    }
    return std::nullopt;
  }

 private:
  static constexpr size_t kWorkBudget = size_t{1} << 23;
  static constexpr int32_t kMaxMultiple = 1024;

  bool is_valid_size(Size size) {
    if (remaining_attempts_ == 0) return false;
    --remaining_attempts_;
    return try_infer_sizes(graph_, make_input_sizes(graph_, size)).has_value();
  }

  const Graph& graph_;
  size_t remaining_attempts_;
};

}  // namespace

std::optional<std::vector<Size>> try_infer_sizes(const Graph& graph, std::span<const Size> input_sizes) {
  try {
    return SizeInference(graph, input_sizes).release_sizes();
  } catch (const SizeError&) {
    return std::nullopt;
  }
}

bool is_spatial_input(const Graph& graph, const Port& input) {
  return !input.is_reshaped() && (graph.inputs.size() == 1 || input.fixed_size != Size{1, 1});
}

std::vector<Size> make_input_sizes(const Graph& graph, Size size) {
  std::vector<Size> sizes;
  sizes.reserve(graph.inputs.size());
  for (const Port& input : graph.inputs) sizes.push_back(is_spatial_input(graph, input) ? size : Size{1, 1});
  return sizes;
}

std::optional<Size> find_next_valid_size(const Graph& graph, Size min_size) {
  if (std::min(min_size.y, min_size.x) < 1 || std::max(min_size.y, min_size.x) > kMaxImageDimension)
    return std::nullopt;
  return SizeSearch(graph).find_min_valid_size(min_size);
}

std::vector<Size> infer_sizes(const Graph& graph, std::span<const Size> input_sizes) {
  if (input_sizes.size() != graph.inputs.size()) {
    throw Error(ErrorKind::kInvalidArgument, "the model takes " + std::to_string(graph.inputs.size()) +
                                                 " inputs, but " + std::to_string(input_sizes.size()) + " were given");
  }
  try {
    return SizeInference(graph, input_sizes).release_sizes();
  } catch (const SizeError& error) {
    const Size input_size = input_sizes[0];
    const bool has_uniform_size =
        std::all_of(input_sizes.begin(), input_sizes.end(), [&](Size size) { return size == input_size; });
    const auto next_valid_size =
        error.larger_size_may_be_valid && has_uniform_size ? find_next_valid_size(graph, input_size) : std::nullopt;
    throw Error(ErrorKind::kInvalidArgument,
                error.cause + ". " +
                    (next_valid_size ? "Pad or enlarge the " + format_size(input_size) + " image to " +
                                           format_size(*next_valid_size) + ", the next size that works"
                                     : error.remedy));
  }
}

std::vector<int64_t> get_port_dimensions(const Graph& graph, const Port& port, int64_t batch_size,
                                         std::span<const Size> tensor_sizes) {
  if (!port.is_reshaped()) {
    const Size size = tensor_sizes[port.tensor];
    const int64_t channel_count = graph.tensors[port.tensor].channel_count;
    if (port.layout == Layout::kChannelsFirst) return {batch_size, channel_count, size.y, size.x};
    return {batch_size, size.y, size.x, channel_count};
  }
  std::vector<int64_t> dimensions;
  if (port.form != PortForm::kUnbatched) dimensions.push_back(batch_size);
  for (const SizeExpression& expression : port.shape) dimensions.push_back(evaluate_as_int(expression, tensor_sizes));
  return dimensions;
}

}  // namespace octavo::format
