#include "converter/source/normalize.h"

#include <algorithm>
#include <cassert>
#include <optional>
#include <set>
#include <unordered_map>

#include "converter/source/attributes.h"
#include "converter/source/limits.h"

namespace octavo::source {
namespace {

constexpr std::string_view kDerivedNameMarker = "::octavo/";

// For each tensor, the index of its producer node; nullopt for inputs and constants.
using Producers = std::unordered_map<std::string_view, std::optional<size_t>>;

Producers find_producers(const Graph& graph) {
  Producers producers;
  const auto define_tensor = [&](const std::string& name, std::optional<size_t> node_index) {
    if (name.empty() || producers.emplace(name, node_index).second) return;
    throw_malformed("the tensor " + quote_name(name) + " is defined twice");
  };
  for (const auto& [name, constant] : graph.constants) define_tensor(name, std::nullopt);
  for (const Input& input : graph.inputs) define_tensor(input.name, std::nullopt);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string& name : graph.nodes[index].outputs) define_tensor(name, index);
  }
  return producers;
}

// A depth-first traversal from consumers to producers. Its stack is explicit, since a graph can be kMaxNodes deep.
class PostOrderTraversal {
 public:
  PostOrderTraversal(const Graph& graph, const Producers& producers)
      : graph_(graph), producers_(producers), states_(graph.nodes.size(), State::kUnvisited) {}

  // The indices of the nodes visited so far, in topological order.
  std::vector<size_t> order;

  void visit_from(size_t root_index) {
    push_node(root_index);
    while (!stack_.empty()) {
      const size_t index = stack_.back().node_index;
      assert(states_[index] == State::kOnStack);
      const Node& node = graph_.nodes[index];
      if (stack_.back().next_input_index == node.inputs.size()) {
        states_[index] = State::kVisited;
        order.push_back(index);
        stack_.pop_back();
        continue;
      }
      const std::string& name = node.inputs[stack_.back().next_input_index++];
      if (name.empty()) continue;
      const auto producer = producers_.find(name);
      if (producer == producers_.end())
        throw_malformed(describe_node(node) + " reads " + quote_name(name) + ", which no node produces");
      if (producer->second) push_node(*producer->second);
    }
  }

 private:
  enum class State : uint8_t { kUnvisited, kOnStack, kVisited };
  struct StackFrame {
    size_t node_index = 0;
    size_t next_input_index = 0;
  };

  void push_node(size_t node_index) {
    if (states_[node_index] == State::kOnStack) {
      throw_malformed(describe_node(graph_.nodes[node_index]), " depends on its own result: the graph has a cycle");
    }
    if (states_[node_index] == State::kVisited) return;
    states_[node_index] = State::kOnStack;
    stack_.push_back({node_index});
  }

  const Graph& graph_;
  const Producers& producers_;
  std::vector<State> states_;
  std::vector<StackFrame> stack_;
};

std::vector<size_t> sort_reachable_nodes(const Graph& graph) {
  const Producers producers = find_producers(graph);
  PostOrderTraversal reachability(graph, producers);
  for (const std::string& name : graph.outputs) {
    const auto producer = producers.find(name);
    if (producer == producers.end()) throw_malformed("no node produces the output " + quote_name(name));
    if (producer->second) reachability.visit_from(*producer->second);
  }
  std::sort(reachability.order.begin(), reachability.order.end());
  PostOrderTraversal ordering(graph, producers);
  for (const size_t node_index : reachability.order) ordering.visit_from(node_index);
  assert(ordering.order.size() == reachability.order.size());
  return std::move(ordering.order);
}

}  // namespace

std::string make_derived_name(const std::string& base_name, const std::string& suffix) {
  return base_name + std::string(kDerivedNameMarker) + suffix;
}

bool is_derived_name(std::string_view name) { return name.find(kDerivedNameMarker) != std::string::npos; }

void check_node_count(int64_t node_count) {
  if (node_count <= kMaxNodes) return;
  throw_unsupported("the model has more than ", kMaxNodes, " nodes, which is the limit. Convert a smaller model");
}

void truncate_graph(Graph& graph, const std::vector<std::string>& outputs) {
  graph.outputs.clear();
  const Producers producers = find_producers(graph);
  for (const std::string& requested_name : outputs) {
    // TFLite joins the names of fused tensors with ';'. The importer keeps the first.
    const std::string name =
        producers.contains(requested_name) ? requested_name : requested_name.substr(0, requested_name.find(';'));
    if (!producers.contains(name)) {
      throw_unsupported("--outputs: the model has no tensor ", quote_name(requested_name),
                        ". Pass the name of a node's output, not the name of the node");
    }
    graph.outputs.push_back(name);
  }
  sort_and_prune(graph);
  std::set<std::string_view> used_names(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) used_names.insert(node.inputs.begin(), node.inputs.end());
  std::erase_if(graph.inputs, [&](const Input& input) { return !used_names.contains(input.name); });
}

void sort_and_prune(Graph& graph) {
  check_node_count(std::ssize(graph.nodes));
  if (graph.inputs.empty() || graph.outputs.empty()) {
    throw_malformed("the model has no input or no output (inputs: ", graph.inputs.size(),
                    ", outputs: ", graph.outputs.size(), "); at least one of each is required");
  }
  const std::vector<size_t> order = sort_reachable_nodes(graph);
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const size_t index : order) nodes.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(nodes);
}

}  // namespace octavo::source
