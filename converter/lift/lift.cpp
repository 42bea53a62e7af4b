#include "converter/lift/lift.h"

#include <algorithm>
#include <cassert>
#include <set>

#include "converter/lift/attention_patterns.h"
#include "converter/lift/call.h"
#include "converter/lift/decompositions.h"
#include "converter/lift/ports.h"
#include "converter/lift/scores.h"
#include "converter/source/limits.h"
#include "converter/source/normalize.h"
#include "format/error.h"
#include "format/shapes.h"
#include "format/text.h"

namespace octavo::lift {
namespace {

// Errors grouped by message, so that many nodes with the same error produce one line.
class ErrorList {
 public:
  void add_error(const std::string& location, const std::string& error_message, ErrorKind kind) {
    if (kind != ErrorKind::kUnsupported) kind_ = kind;
    auto& locations = locations_by_message_[error_message];
    if (locations.empty()) messages_.push_back(error_message);
    if (locations.empty() || locations.back() != location) locations.push_back(location);
  }

  bool empty() const { return messages_.empty(); }
  ErrorKind kind() const { return kind_; }

  std::string format_message() const {
    constexpr size_t kMaxListedLocations = 20;
    std::string message;
    for (const std::string& error_message : messages_) {
      const std::vector<std::string>& locations = locations_by_message_.at(error_message);
      for (size_t i = 0; i < std::min(locations.size(), kMaxListedLocations); ++i)
        message += (i == 0 ? "" : ", ") + locations[i];
      if (locations.size() > kMaxListedLocations)
        message += " and " + std::to_string(locations.size() - kMaxListedLocations) + " more";
      message += ": " + error_message + "\n";
    }
    if (messages_.size() == 1) message.pop_back();
    return messages_.size() == 1 ? message : message + "the model cannot be converted, for the reasons above";
  }

 private:
  std::map<std::string, std::vector<std::string>> locations_by_message_;
  std::vector<std::string> messages_;
  ErrorKind kind_ = ErrorKind::kUnsupported;
};

// The approximate memory use, in doubles.
int64_t get_footprint(const Value& value) {
  int64_t element_count = 0;
  if (const auto* constant = std::get_if<ConstantValue>(&value)) {
    element_count = std::ssize(constant->array->values) + (constant->scales ? std::ssize(constant->scales->values) : 0);
  } else if (const auto* symbolic = std::get_if<SymbolicTensor>(&value)) {
    for (const Symbol& symbol : symbolic->values) element_count += symbol.get_footprint();
  }
  return element_count;
}

bool depends_on_batch(const Value* value) {
  if (const auto* tensor = std::get_if<TensorView>(value)) return tensor->batch_dimension.has_value();
  const auto* symbolic = std::get_if<SymbolicTensor>(value);
  return symbolic != nullptr &&
         std::any_of(symbolic->values.begin(), symbolic->values.end(), std::mem_fn(&Symbol::depends_on_batch));
}

// Limits on constant folding, as multiples of the stored constants: live at one time, and computed in total. A weight
// is quantized, clipped, dequantized and transposed, and a recursive network repeats that dozens of times.
constexpr int64_t kMaxLiveCopies = 16;
constexpr int64_t kMaxComputedCopies = 512;

// One attempt at translating the graph.
class Lifter {
 public:
  Lifter(const source::Graph& graph, const Values& constants, Builder& builder) : graph_(graph), builder_(builder) {
    if (has_attention(graph)) {
      deferred_nodes_ = find_deferred_nodes(graph);
      builder.hints.needs_single_item = true;  // windows are merged into the batch in ways that views cannot follow
    }
    for (const auto& [name, constant] : constants) {
      memory_budget_ += kMaxLiveCopies * get_footprint(constant);
      compute_budget_ += kMaxComputedCopies * get_footprint(constant);
      set_value(name, constant);
    }
    for (const source::Node& node : graph.nodes) {
      for (const std::string& name : node.inputs) ++use_counts_[name];
    }
    for (const std::string& name : graph.outputs) ++use_counts_[name];
  }

  void lift_nodes() {
    // Constants are folded first, because the layout and scale of an input are inferred from its consumers' constants.
    std::vector<const source::Node*> remaining_nodes;
    for (const source::Node& node : graph_.nodes) {
      if (std::all_of(node.inputs.begin(), node.inputs.end(), [&](const auto& name) { return is_constant(name); })) {
        lift_node(node);
        ++builder_.report.rewrite_counts["constant nodes folded"];
      } else {
        remaining_nodes.push_back(&node);
      }
    }
    run_and_record_error("the model's inputs", [&] {
      add_inputs(builder_, graph_, values_);
      return true;
    });
    for (const source::Node* node : remaining_nodes) lift_node(*node);
    builder_.check_channel_counts();
    for (const std::string& name : graph_.outputs) finish_output(name);
    if (!errors_.empty()) throw Error(errors_.kind(), errors_.format_message() + format_truncation_advice());
  }

 private:
  bool is_constant(const std::string& name) const {
    const auto it = values_.find(name);
    return name.empty() || (it != values_.end() && !std::holds_alternative<TensorView>(it->second));
  }

  template <class Action>
  bool run_and_record_error(const std::string& location, const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      if (errors_.empty()) builder_.hints.first_failed_node = location;
      errors_.add_error(location, error.what(), error.kind());
      return false;
    }
  }

  void set_value(const std::string& name, Value value) {
    memory_budget_ += get_footprint(values_[name]) - get_footprint(value);
    values_[name] = std::move(value);
  }

  Value compute_output(const Call& call, const OperatorEntry& op) const {
    const std::string& name = call.node.op;
    const bool has_scores = call.has_input_of_kind<AttentionScores>();
    if (has_scores && name != "MatMul" && name != "Einsum" && name != "Shape") return lift_score_operator(call);
    const bool is_deferred = deferred_nodes_.contains(&call.node) && !call.has_tensor_input() && !has_scores;
    if (is_deferred || (call.has_input_of_kind<DeferredArray>() && name != "Attention" && name != "Unfold"))
      return defer_node(call, op);
    Value result = op.handler(call);
    call.check_all_read(op);
    return result;
  }

  // Returns false if an input has failed.
  bool compute_outputs(const source::Node& node, const std::vector<const Value*>& inputs,
                       source::ArrayAllocator& allocator) {
    const auto op = get_operator_table().find(node.op);
    if (node.op == "TopK") {
      source::throw_unsupported(
          "the model sorts by value, as ATD does with its tokens and detectors with their boxes, which is not "
          "supported");
    }
    if (op == get_operator_table().end() || op->second.handler == nullptr) {
      source::throw_unsupported("this operator is not supported; docs/operators.md lists those that are");
    }
    const auto has_input_where = [&](const auto& predicate) {
      return std::any_of(inputs.begin(), inputs.end(), predicate);
    };
    if (has_input_where([](const Value* input) { return std::get_if<FailedValue>(input) != nullptr; })) return false;
    const bool has_batch = has_input_where(depends_on_batch);
    Call call(builder_, allocator, node, inputs);
    for (; call.output_index < node.outputs.size(); ++call.output_index) {
      const std::string& name = node.outputs[call.output_index];
      if (name.empty() || !use_counts_.contains(name)) continue;
      if (call.output_index > 0 && !op->second.has_multiple_outputs)
        source::throw_unsupported("an output other than output 0 is used, but only output 0 is supported");
      Value result = compute_output(call, op->second);
      if (auto* tensor = std::get_if<TensorView>(&result); tensor != nullptr && !has_batch)
        tensor->batch_dimension.reset();
      set_value(name, std::move(result));
    }
    return true;
  }

  void lift_node(const source::Node& node) {
    builder_.node = &node;
    assert(!node.outputs.empty());
    const int64_t element_budget = std::min(memory_budget_, compute_budget_);
    source::ArrayAllocator allocator(element_budget);
    std::vector<const Value*> inputs;
    inputs.reserve(node.inputs.size());
    for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? nullptr : &values_[name]);
    for (const std::string& name : node.outputs) values_[name] = FailedValue{};
    if (!run_and_record_error(source::describe_node(node), [&] { return compute_outputs(node, inputs, allocator); })) {
      for (const std::string& name : node.inputs) record_truncation_point(name);
    }
    compute_budget_ -= element_budget - allocator.element_budget();
    // Frees dead values, since intermediate copies of the weights add up to many times the model's size.
    for (const std::string& name : node.inputs) {
      assert(use_counts_[name] > 0);
      if (--use_counts_[name] == 0) set_value(name, FailedValue{});
    }
  }

  void make_output(const std::string& name) {
    const source::Node output{.name = name, .inputs = {name}, .description = "the output " + source::quote_name(name)};
    builder_.node = &output;
    if (std::holds_alternative<AttentionScores>(values_[name]))
      source::throw_unsupported("it is a product of two tensors, which is supported only within an attention layer");
    source::ArrayAllocator allocator(memory_budget_);
    add_output(Call(builder_, allocator, output, {&values_[name]}), name);
  }

  void finish_output(const std::string& name) {
    if (std::holds_alternative<FailedValue>(values_[name])) return;
    const bool is_converted = run_and_record_error("the output " + source::quote_name(name), [&] {
      make_output(name);
      return true;
    });
    if (is_converted && std::holds_alternative<TensorView>(values_[name])) truncation_points_.push_back(name);
  }

  // Records a converted input of a failed node as a candidate for --outputs.
  void record_truncation_point(const std::string& name) {
    const auto* tensor = name.empty() ? nullptr : std::get_if<TensorView>(&values_[name]);
    if (tensor == nullptr || truncation_points_.size() > kMaxTruncationPoints ||
        builder_.network[tensor->id].inputs.empty())
      return;
    try {
      make_output(name);
      truncation_points_.push_back(name);
    } catch (const Error&) {
      return;  // not valid as an output
    }
  }

  std::string format_truncation_advice() const {
    if (errors_.kind() != ErrorKind::kUnsupported) return "";
    std::map<std::string_view, const source::Node*> producers;
    for (const source::Node& node : graph_.nodes) {
      for (const std::string& name : node.outputs) producers[name] = &node;
    }
    std::set<std::string_view> listed_names;
    std::string names;
    for (std::string_view name : truncation_points_) {
      // The user does not know a tensor that the converter added, so name the one that it derives from.
      while (source::is_derived_name(name) && producers.contains(name) && !producers[name]->inputs.empty()) {
        name = producers[name]->inputs[0];
      }
      if (producers.contains(name) && listed_names.insert(name).second) names += " " + source::quote_name(name);
    }
    if (names.empty()) return "";
    return "\nThe preceding nodes can be converted. To truncate the model there, pass --outputs" + names +
           (truncation_points_.size() > kMaxTruncationPoints ? " and any later tensors that you need" : "");
  }

  static constexpr size_t kMaxTruncationPoints = 16;

  const source::Graph& graph_;
  Builder& builder_;
  int64_t memory_budget_ = source::kBaseElementBudget;
  int64_t compute_budget_ = 8 * source::kBaseElementBudget;
  Values values_;
  std::set<const source::Node*> deferred_nodes_;
  std::map<std::string_view, int> use_counts_;
  ErrorList errors_;
  std::vector<std::string> truncation_points_;
};

// The least restrictive assumptions that may fix a failed attempt, or nullopt if none can.
std::optional<Assumptions> choose_next_assumptions(const Builder& failed_builder) {
  Assumptions assumptions = failed_builder.assumptions;
  const RetryHints& hints = failed_builder.hints;
  const bool has_requested_size = assumptions.example_size != PerAxis<int32_t>{};
  if (!hints.channel_counts.empty()) {
    assumptions.channel_counts.insert(hints.channel_counts.begin(), hints.channel_counts.end());
  } else if (hints.needs_single_item && !failed_builder.has_stored_batch) {
    assumptions.is_single_item = true;
  } else if (!failed_builder.has_stored_size && has_requested_size && !assumptions.is_size_stored) {
    assumptions.is_size_stored = assumptions.has_static_size = true;
  } else if (!failed_builder.has_stored_size && !has_requested_size && hints.size != PerAxis<int32_t>{}) {
    assumptions.example_size = hints.size;
    assumptions.is_size_stored = true;
    assumptions.has_static_size = !hints.is_size_certain;
  } else if (failed_builder.has_stored_size && hints.has_read_size && !assumptions.has_static_size) {
    assumptions.has_static_size = true;
  } else if (failed_builder.has_stored_batch && hints.has_read_batch && !assumptions.has_static_batch) {
    assumptions.has_static_batch = true;
  } else {
    return std::nullopt;
  }
  return assumptions;
}

void check_requested_size(const ir::Network& network, const Options& options, const converter::Report& report) {
  if (options.size == PerAxis<int32_t>{} || report.specialized_by.empty()) return;
  const auto has_requested_size = [&](const format::Port& port) { return port.fixed_size == options.size; };
  if (std::any_of(network.inputs.begin(), network.inputs.end(), has_requested_size)) return;
  source::throw_unsupported("--size is ", format::format_size(options.size), ", but the model was exported for ",
                            format::format_size(network.inputs[0].fixed_size),
                            " and works only at that size, because of ", report.specialized_by);
}

}  // namespace

// Sizes stay symbolic wherever possible. After a failure the graph is lifted again with one more assumption: a batch of
// 1, the size that --size or the model's constant shapes imply, or the stored size and batch as constants.
ir::Network lift_graph(source::Graph graph, const Options& options, converter::Report& report) {
  normalize_graph(graph, options.outputs);
  Values constants;
  for (auto& [name, constant] : graph.constants) constants[name] = make_constant_value(std::move(constant));
  const converter::Report initial_report = report;
  std::string specialized_by = format::to_printable(graph.specialized_by);
  std::optional<Error> error_before_size_guess;
  for (Assumptions assumptions{options.size};;) {
    report = initial_report;
    report.specialized_by = specialized_by;
    Builder builder(report);
    builder.resize_by_factor = options.resize_by_factor;
    builder.restore_float_weights = options.restore_float_weights;
    builder.assumptions = assumptions;
    try {
      Lifter(graph, constants, builder).lift_nodes();
    } catch (const Error& error) {
      const std::optional<Assumptions> next_assumptions = choose_next_assumptions(builder);
      if (!next_assumptions) throw error_before_size_guess.value_or(error);
      if (next_assumptions->example_size != assumptions.example_size) error_before_size_guess = error;
      if (next_assumptions->has_static_size && specialized_by.empty())
        specialized_by = builder.hints.first_failed_node + ": the operator needs constant sizes";
      assumptions = *next_assumptions;
      continue;
    }
    check_requested_size(builder.network, options, report);
    return std::move(builder.network);
  }
}

std::vector<std::string> list_operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, op] : get_operator_table()) names.push_back(name);
  return names;
}

void finalize_input_sizes(format::Graph& graph, const converter::Report& report) {
  std::vector<format::Size> sizes;
  for (const format::Port& port : graph.inputs) {
    if (port.fixed_size.y != 0 && port.fixed_size.x != 0) sizes.push_back(port.fixed_size);
  }
  if (sizes.size() == graph.inputs.size()) format::infer_sizes(graph, sizes);
  for (format::Port& port : graph.inputs) {
    const bool is_vector_input =
        port.is_reshaped() || (graph.inputs.size() > 1 && port.fixed_size == format::Size{1, 1});
    if (report.specialized_by.empty() && !is_vector_input) port.fixed_size = {};
  }
}

}  // namespace octavo::lift
