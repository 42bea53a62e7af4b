#include "converter/lift/attention_patterns.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "converter/source/arrays.h"
#include "converter/source/attributes.h"

namespace octavo::lift {
namespace {

// What a tensor depends on, in ascending order. Attention scores are what lies between two matrix products.
enum class Dependence : uint8_t { kSizes, kPixels, kScores };
using Dependences = std::unordered_map<std::string_view, Dependence>;

bool is_matrix_product(const source::Node& node) {
  return (node.op == "MatMul" || node.op == "Einsum") && node.inputs.size() == 2;
}

Dependences find_dependences(const source::Graph& graph) {
  Dependences dependences;
  for (const source::Input& input : graph.inputs) dependences[input.name] = Dependence::kPixels;
  for (const source::Node& node : graph.nodes) {
    if (node.op == "Shape" || node.op == "Size") continue;
    Dependence result = Dependence::kSizes;
    for (const std::string& name : node.inputs) result = std::max(result, dependences[name]);
    if (is_matrix_product(node) && result != Dependence::kSizes) {
      const bool has_pixel_inputs =
          dependences[node.inputs[0]] == Dependence::kPixels && dependences[node.inputs[1]] == Dependence::kPixels;
      result = has_pixel_inputs ? Dependence::kScores : Dependence::kPixels;
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) dependences[name] = result;
    }
  }
  return dependences;
}

// Rewrites nodes in place. Those that become unused are pruned afterwards.
class PatternFuser {
 public:
  explicit PatternFuser(source::Graph& graph) : graph_(graph) {
    const Dependences dependences = find_dependences(graph);
    for (const auto& [name, dependence] : dependences) dependences_.emplace(name, dependence);
    for (source::Node& node : graph.nodes) {
      producers_[node.outputs[0]] = &node;
      for (const std::string& name : node.inputs) use_counts_[name] += node.op != "Shape" ? 1 : 0;
    }
    for (const std::string& name : graph.outputs) ++use_counts_[name];
  }

  void fuse_node(source::Node& node) {
    const Dependence dependence = dependences_[node.outputs[0]];
    if (node.op == "Concat" && dependence == Dependence::kPixels) fuse_roll(node);
    if (node.op == "Gather" && dependence == Dependence::kPixels) fuse_unfold(node);
    if (node.op == "MatMul" && dependence == Dependence::kScores) {
      for (const size_t index : {0, 1}) fuse_normalization(node, index);
    }
  }

 private:
  static std::string get_input(const source::Node& node, size_t index) {
    return index < node.inputs.size() ? node.inputs[index] : "";
  }

  // The node of type `op` that produces input `index` of `node`, or null.
  source::Node* find_producer(const source::Node* node, size_t index, std::string_view op) const {
    const auto it = node != nullptr ? producers_.find(get_input(*node, index)) : producers_.end();
    return it != producers_.end() && it->second->op == op ? it->second : nullptr;
  }

  // The value of input `index`, if it is a stored constant with one element.
  std::optional<double> find_scalar(const source::Node* node, size_t index) const {
    for (const char* op : {"Cast", "Unsqueeze", "Reshape", "Identity"}) {
      if (const source::Node* producer = find_producer(node, index, op)) std::tie(node, index) = std::pair(producer, 0);
    }
    const auto it = graph_.constants.find(get_input(*node, index));
    if (it == graph_.constants.end() || it->second.values.size() != 1) return std::nullopt;
    return it->second.values[0];
  }

  static void replace_node(source::Node& node, const char* op, std::vector<std::string> inputs) {
    node.description = source::describe_node(node);
    node.op = op;
    node.inputs = std::move(inputs);
  }

  // Concat(x[split:end], x[:split])
  void fuse_roll(source::Node& node) const {
    const source::Node* tail = find_producer(&node, 0, "Slice");
    const source::Node* head = find_producer(&node, 1, "Slice");
    if (node.inputs.size() != 2 || tail == nullptr || head == nullptr || get_input(*tail, 0) != get_input(*head, 0))
      return;
    const auto is_along_axis = [&](const source::Node* slice) {
      return find_scalar(slice, 3) == source::get_int_attribute(node, "axis", 0) &&
             (get_input(*slice, 4).empty() || find_scalar(slice, 4) == 1);
    };
    const bool has_same_split = get_input(*tail, 1) == get_input(*head, 2) ||
                                (find_scalar(tail, 1) && find_scalar(tail, 1) == find_scalar(head, 2));
    if (is_along_axis(tail) && is_along_axis(head) && has_same_split && find_scalar(head, 1) == 0)
      replace_node(node, "Roll", {tail->inputs.begin(), tail->inputs.begin() + 3});
  }

  // Gather(Gather(Pad(x), rows, axis=2), columns, axis=4)
  void fuse_unfold(source::Node& node) const {
    const source::Node* rows = find_producer(&node, 0, "Gather");
    const source::Node* pad = find_producer(rows, 0, "Pad");
    if (pad == nullptr || source::get_int_attribute(node, "axis", 0) != 4 ||
        source::get_int_attribute(*rows, "axis", 0) != 2)
      return;
    const bool pads_with_zeros = source::get_string_attribute(*pad, "mode", "constant") == "constant" &&
                                 (get_input(*pad, 2).empty() || find_scalar(pad, 2) == 0);
    if (!pads_with_zeros || !get_input(*pad, 3).empty()) return;
    replace_node(node, "Unfold", {get_input(*pad, 0), get_input(*pad, 1), get_input(*rows, 1), get_input(node, 1)});
    node.attributes.clear();
  }

  // The ReduceL2 that produces input 0 of `node`, or the ReduceSum of Pow(ReduceSum(Pow(Abs(x), 2)), 0.5), and x.
  std::pair<const source::Node*, std::string> find_norm(const source::Node* node) const {
    if (const source::Node* norm = find_producer(node, 0, "ReduceL2")) return {norm, get_input(*norm, 0)};
    const source::Node* root = find_producer(node, 0, "Pow");
    const source::Node* sum = find_producer(root, 0, "ReduceSum");
    const source::Node* square = find_producer(sum, 0, "Pow");
    const source::Node* magnitude = find_producer(square, 0, "Abs");
    if (magnitude == nullptr || find_scalar(root, 1) != 0.5 || find_scalar(square, 1) != 2) return {};
    return {sum, get_input(*magnitude, 0)};
  }

  // x / Expand(Clip(norm(x), epsilon)), and then any Transposes
  void fuse_normalization(source::Node& product, size_t index) {
    constexpr double kMaxEpsilon = 1e-6;  // window attention adds its square, which differs from the maximum
    const std::string suffix = std::to_string(index);
    std::vector<const source::Node*> transposes;
    const source::Node* consumer = &product;
    for (; use_counts_[get_input(*consumer, index)] == 1 && find_producer(consumer, index, "Transpose") != nullptr;
         index = 0) {
      consumer = transposes.emplace_back(find_producer(consumer, index, "Transpose"));
    }
    source::Node* division = find_producer(consumer, index, "Div");
    const source::Node* expansion = find_producer(division, 1, "Expand");
    const source::Node* clip =
        expansion != nullptr ? find_producer(expansion, 0, "Clip") : find_producer(division, 1, "Clip");
    const auto [norm, input] = find_norm(clip);
    if (norm == nullptr || input != division->inputs[0] || use_counts_[division->outputs[0]] != 1) return;
    const std::optional<double> epsilon = find_scalar(clip, 1);
    const std::optional<double> norm_axis = find_scalar(norm, 1);
    if (!epsilon || !(*epsilon > 0 && *epsilon <= kMaxEpsilon) || !get_input(*clip, 2).empty() || !norm_axis ||
        source::get_int_attribute(*norm, "keepdims", 1) == 0)
      return;
    int64_t axis = source::to_integer(*norm_axis);
    for (auto transpose = transposes.rbegin(); transpose != transposes.rend(); ++transpose) {
      const std::vector<int64_t> permutation = source::get_ints_attribute(**transpose, "perm");
      const auto position = std::ranges::find(permutation, axis < 0 ? axis + std::ssize(permutation) : axis);
      if (position == permutation.end()) return;
      axis = position - permutation.begin();
    }
    replace_node(*division, "Identity", {input});
    product.attributes["axis" + suffix] = axis;
    product.attributes["epsilon" + suffix] = *epsilon;
  }

  source::Graph& graph_;
  std::unordered_map<std::string, Dependence> dependences_;
  std::unordered_map<std::string, source::Node*> producers_;
  std::unordered_map<std::string, int> use_counts_;  // without the nodes that read only the shape
};

}  // namespace

bool has_attention(const source::Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const source::Node& node) { return node.op == "Attention"; }) ||
         std::ranges::any_of(find_dependences(graph),
                             [](const auto& item) { return item.second == Dependence::kScores; });
}

void fuse_attention_patterns(source::Graph& graph) {
  PatternFuser fuser(graph);
  for (source::Node& node : graph.nodes) fuser.fuse_node(node);
}

std::set<const source::Node*> find_deferred_nodes(const source::Graph& graph) {
  Dependences dependences = find_dependences(graph);
  std::set<std::string_view> required_names(graph.outputs.begin(), graph.outputs.end());
  std::set<const source::Node*> deferred_nodes;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Dependence dependence = dependences[node->outputs[0]];
    const auto is_required = [&](const std::string& name) { return required_names.contains(name); };
    if (dependence == Dependence::kSizes && std::ranges::none_of(node->outputs, is_required)) {
      deferred_nodes.insert(&*node);
    } else if (dependence != Dependence::kScores) {
      const size_t required_count = node->op == "Attention" ? 3 : node->op == "Unfold" ? 2 : node->inputs.size();
      required_names.insert(node->inputs.begin(), node->inputs.begin() + std::min(required_count, node->inputs.size()));
    }
  }
  return deferred_nodes;
}

}  // namespace octavo::lift
