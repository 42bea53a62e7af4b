#include "converter/ir/network.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>
#include <utility>

#include "converter/ir/exactness.h"
#include "converter/source/arrays.h"

namespace octavo::ir {
namespace {

// Extends the level range to include a PadSlice's constant. Returns nullopt if the constant is not representable.
std::optional<QuantizationParams> extend_to_constant(QuantizationParams quantization, float constant) {
  const int32_t level =
      quantize_to_level({quantization.scale, 0, -quantization.zero_point, 255 - quantization.zero_point}, constant);
  if (static_cast<float>(level) * quantization.scale != constant) return std::nullopt;
  return QuantizationParams{quantization.scale, quantization.zero_point, std::min(quantization.min_level, level),
                            std::max(quantization.max_level, level)};
}

}  // namespace

int32_t quantize_to_level(const QuantizationParams& quantization, double value) {
  const float level = std::nearbyint(static_cast<float>(value) / quantization.scale);
  return std::isnan(level)
             ? quantization.min_level
             : static_cast<int32_t>(std::clamp<float>(level, quantization.min_level, quantization.max_level));
}

OperatorTraits Node::get_traits() const {
  return std::visit([](const auto& typed_op) { return typed_op.get_traits(); }, op);
}

void for_each_size_reference(Operator& op, const std::function<void(Id&)>& visitor) {
  format::for_each_size_expression(op, [&](format::SizeExpression& size) { format::for_each_tensor(size, visitor); });
}

Id Network::add_node(Operator op, const std::vector<Id>& operands, int32_t channel_count, const std::string& name) {
  nodes_.push_back({std::move(op), {}, channel_count, name});
  set_inputs(size() - 1, operands);
  return size() - 1;
}

Id Network::add_constant(std::vector<double> values) {
  if (source::is_uniform(values)) values.resize(1);
  const auto value_count = static_cast<int32_t>(values.size());
  return add_node(Constant{std::move(values)}, {}, value_count, "");
}

void Network::set_inputs(Id id, const std::vector<Id>& operands) {
  assert(std::ranges::all_of(operands, [&](Id operand) { return operand >= 0 && operand < size() && operand != id; }));
  for (const Id operand : operands) ++nodes_[operand].use_count;
  release_uses(std::exchange(nodes_[id].inputs, std::vector<Id>(operands)));
  update_derived_fields(nodes_[id]);
}

// Decrements each node's use_count, and recursively that of the inputs of a node that becomes unused.
void Network::release_uses(std::vector<Id> ids) {
  while (!ids.empty()) {
    Node& node = nodes_[ids.back()];
    ids.pop_back();
    if (--node.use_count == 0) ids.insert(ids.end(), node.inputs.begin(), node.inputs.end());
  }
}

void Network::update_derived_fields(Node& node) const {
  std::optional<QuantizationParams> quantization;
  if (const auto* input = node.as<Input>()) quantization = input->quantization;
  if (const auto* quantize = node.as<Quantize>()) quantization = quantize->quantization;
  if (const auto* table = node.as<Table>()) quantization = table->quantization;
  if (node.is_selection()) {
    assert(!node.inputs.empty());
    quantization = nodes_[node.inputs[0]].quantization;
    for (const Id input : node.inputs) {
      const std::optional<QuantizationParams>& input_quantization = nodes_[input].quantization;
      if (quantization && input_quantization && input_quantization->scale == quantization->scale &&
          input_quantization->zero_point == quantization->zero_point) {
        quantization = QuantizationParams{quantization->scale, quantization->zero_point,
                                          std::min(quantization->min_level, input_quantization->min_level),
                                          std::max(quantization->max_level, input_quantization->max_level)};
      } else {
        quantization.reset();
      }
    }
    if (const auto* pad_slice = node.as<PadSlice>(); pad_slice != nullptr && quantization)
      quantization = extend_to_constant(*quantization, pad_slice->op.constant);
  }
  node.quantization = quantization;
  node.is_approximate = has_summation_error(*this, node);
}

const std::vector<double>* Network::get_constant_operand(Id id) const {
  const std::vector<Id>& operands = nodes_[id].inputs;
  const Constant* constant = operands.size() == 2 ? nodes_[operands[1]].as<Constant>() : nullptr;
  return constant != nullptr ? &constant->values : nullptr;
}

std::optional<double> Network::get_scalar_operand(Id id) const {
  const std::vector<double>* values = get_constant_operand(id);
  return values != nullptr && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

int32_t Network::count_input_channels(Id id) const {
  int32_t channel_count = 0;
  for (const Id input : nodes_[id].inputs) channel_count += nodes_[input].channel_count;
  return channel_count;
}

void Network::for_each_port_reference(const std::function<void(Id&)>& visitor) {
  for (auto* ports : {&inputs, &outputs}) {
    for (format::Port& port : *ports) {
      visitor(port.tensor);
      for (format::SizeExpression& dimension : port.shape) format::for_each_tensor(dimension, visitor);
    }
  }
  for (format::SizeCondition& condition : size_conditions) format::for_each_tensor(condition.difference, visitor);
}

int Network::apply_rule(const Rule& rule) {
  std::vector<Id> replacements(size());
  std::iota(replacements.begin(), replacements.end(), 0);
  const auto redirect = [&](Id& id) { id = replacements[id]; };
  int change_count = 0;
  for (Id id = 0; id < std::ssize(replacements); ++id) {
    Node& node = nodes_[id];
    std::for_each(node.inputs.begin(), node.inputs.end(), redirect);
    for_each_size_reference(node.op, redirect);
    update_derived_fields(node);
    const std::optional<Id> result = rule(*this, id);
    if (!result) continue;
    assert(*result >= 0 && *result < size());
    ++change_count;
    update_derived_fields(nodes_[*result]);
    if (*result == id) continue;
    replacements[id] = *result;
    nodes_[*result].use_count += std::exchange(node.use_count, 0);
    release_uses(node.inputs);
  }
  if (change_count == 0) return 0;
  for_each_port_reference(redirect);
  prune_and_sort();
  return change_count;
}

void Network::prune_and_sort(const std::vector<bool>& is_deferred) {
  // A depth-first traversal with an explicit stack, since a network may be deeper than the call stack. The first pass
  // finds the reachable nodes; the second emits them in their present order, except for the deferred ones.
  assert(is_deferred.empty() || std::ssize(is_deferred) == size());
  std::vector<Id> order;
  std::vector<Id> new_ids;
  const auto emit_post_order = [&](Id root) {
    std::vector<Id> stack{root};
    while (!stack.empty()) {
      const Id id = stack.back();
      const size_t depth = stack.size();
      const auto push_if_unvisited = [&](const Id& dependency) {
        if (new_ids[dependency] < 0) stack.push_back(dependency);
      };
      std::for_each(nodes_[id].inputs.rbegin(), nodes_[id].inputs.rend(), push_if_unvisited);
      for_each_size_reference(nodes_[id].op, push_if_unvisited);
      if (stack.size() > depth) continue;
      stack.pop_back();
      if (new_ids[id] >= 0) continue;
      new_ids[id] = static_cast<Id>(order.size());
      order.push_back(id);
    }
  };
  new_ids.assign(size(), -1);
  for_each_port_reference(emit_post_order);
  const std::vector<Id> first_pass_ids = std::exchange(new_ids, std::vector<Id>(size(), -1));
  order.clear();
  for (Id id = 0; id < size(); ++id) {
    if (first_pass_ids[id] >= 0 && (is_deferred.empty() || !is_deferred[id])) emit_post_order(id);
  }
  for_each_port_reference(emit_post_order);

  const auto renumber_id = [&](Id& id) {
    assert(new_ids[id] >= 0);
    id = new_ids[id];
  };
  std::deque<Node> sorted_nodes;
  for (const Id id : order) {
    Node& node = sorted_nodes.emplace_back(std::move(nodes_[id]));
    std::for_each(node.inputs.begin(), node.inputs.end(), renumber_id);
    for_each_size_reference(node.op, renumber_id);
    node.use_count = 0;
  }
  nodes_ = std::move(sorted_nodes);
  for_each_port_reference(renumber_id);
  for (Node& node : nodes_) {
    for (const Id input : node.inputs) ++nodes_[input].use_count;
    update_derived_fields(node);
  }
  for (const format::Port& port : outputs) ++nodes_[port.tensor].use_count;
  mark_exact_nodes(*this);
}

bool is_identity(const std::vector<int32_t>& sources, int32_t channel_count) {
  int32_t expected = 0;
  return std::ssize(sources) == channel_count &&
         std::all_of(sources.begin(), sources.end(), [&](int32_t source) { return source == expected++; });
}

bool is_permutation(std::vector<int32_t> sources, int32_t channel_count) {
  std::sort(sources.begin(), sources.end());
  return is_identity(sources, channel_count);
}

bool preserves_size(const Rearrange& op) { return has_same_geometry(op, Rearrange{}); }

bool has_same_geometry(const Rearrange& a, const Rearrange& b) {
  return a.block == b.block && a.crop_begin == b.crop_begin && a.crop_end == b.crop_end;
}

}  // namespace octavo::ir
