// Adds nodes to the network, tracks their symbolic heights and widths, and records conditions on the input size.
#pragma once

#include <map>

#include "converter/lift/value.h"
#include "converter/report.h"

namespace octavo::lift {

using Size = PerAxis<Symbol>;

// The assumptions of one lifting attempt. The first attempt assumes only what the model states.
struct Assumptions {
  PerAxis<int32_t> example_size;                  // for inputs without a stored size; 0 selects the default
  bool is_size_stored = false;                    // treats example_size as their stored size
  bool is_single_item = false;                    // treats a dynamic batch as 1
  bool has_static_size = false;                   // Shape returns constants, so the model works at one size only
  bool has_static_batch = false;                  // likewise for a stored batch size
  std::map<std::string, int32_t> channel_counts;  // by name, for inputs without a stored channel count
};

// What a failed attempt suggests for the next one's Assumptions.
struct RetryHints {
  PerAxis<int32_t> size;          // the input size that matches the model's constant shapes
  bool is_size_certain = false;   // the source model also runs at no other size
  std::string first_failed_node;  // as formatted by describe_node()
  bool needs_single_item = false;
  bool has_read_size = false;  // a Shape node has read a height or width
  bool has_read_batch = false;
  std::map<std::string, int32_t> channel_counts;  // inferred for inputs without a stored channel count
};

// The ramp offset that represents an item's index in the batch. It exceeds every float32.
inline constexpr double kBatchIndexSentinel = 0x1p1000;

class Builder {
 public:
  explicit Builder(converter::Report& output_report) : report(output_report) {}

  ir::Network network;
  converter::Report& report;
  const source::Node* node = nullptr;  // the node being lifted; added nodes take its name
  bool resize_by_factor = false;
  bool restore_float_weights = false;
  Assumptions assumptions;
  RetryHints hints;
  // Decomposed quantizers found so far. They enter the report when the next convolution is added.
  std::vector<converter::QuantizerReport> pending_quantizers;

  // For the output node of each cyclic shift or unfolding, its input and the map.
  std::map<Id, std::pair<Id, AxisMap>> axis_maps;
  // The elements that DeferredArrays may still store at one time, and compute in total.
  int64_t deferred_memory_budget = int64_t{1} << 27;
  int64_t deferred_compute_budget = int64_t{1} << 32;

  // Properties of the model's inputs.
  std::optional<Id> first_image_input;
  format::Layout layout = format::Layout::kChannelsFirst;
  int64_t example_batch_size = 1;  // the stored batch size, or 1 if that is dynamic
  bool has_stored_batch = true;
  bool has_stored_size = true;

  // A model with a stored batch size of 1 runs on each item separately, so its views need no batch_dimension.
  bool is_single_item() const { return has_stored_batch && example_batch_size == 1; }
  Symbol get_batch_size() const { return is_single_item() ? 1 : Symbol::from_batch_size(example_batch_size); }

  // Adds a node with the size of its inputs.
  Id add_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count);
  // Adds a node of output_size.
  Id add_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count, const Size& output_size);
  // An axis that is not is_dynamic is fixed at example_size. A channel_count of source::kDynamic selects the assumed
  // count or, without one, a placeholder.
  Id add_input(const ir::Input& input, int64_t channel_count, const std::string& name, PerAxis<int32_t> example_size,
               PerAxis<bool> is_dynamic);
  Id add_constant(std::vector<double> values);
  Id add_ramp(std::vector<ir::Ramp::Plane> planes, const Size& size);
  // Folds a channel selection from ramps into a new ramp.
  Id add_rearrange(const ir::Rearrange& op, const std::vector<Id>& inputs);

  const Size& get_size(Id id) const { return node_infos_[id].size; }
  int32_t get_channel_count(Id id) const { return network[id].channel_count; }
  // Whether the node's values depend on the batch index, or on sizes and coordinates.
  bool reads_batch_index(Id id) const { return node_infos_[id].reads_batch_index; }
  bool reads_sizes(Id id) const { return node_infos_[id].reads_sizes; }

  // Fixes the model at its stored size because of the current node. Throws if it has no stored size.
  void specialize_size(const std::string& reason);
  // For a node that is valid at every size, but was probably traced for the stored size if there is one.
  void specialize_size_if_stored(const std::string& reason);
  // Fixes the model at its stored batch size. Throws if it has none.
  void specialize_batch(const std::string& reason);
  // For a translation that is valid only if a == b. Unless the formulas prove that, this specializes the size or the
  // batch if the example values differ, and otherwise adds a condition that the runtime checks.
  void require_equal(const Symbol& a, const Symbol& b, const std::string& reason);
  // Makes the runtime reject, with `message`, the input sizes at which a != b. Never specializes the size.
  void require_equal_at_run_time(const Symbol& a, const Symbol& b, const std::string& message);
  // Likewise for the sizes at which the non-negative integer `violation` is not 0. Skips a duplicate condition.
  void add_size_condition(const Symbol& violation, const std::string& message);
  // Hints at the input size for which node `id` would have required_size.
  void suggest_size(Id id, PerAxis<int64_t> required_size, bool is_certain);
  // If the node's channel count includes a placeholder, hints at the input channel count that makes actual == expected.
  void suggest_channel_count(Id id, int64_t actual, int64_t expected);
  // Throws if an input has a placeholder for its channel count.
  void check_channel_counts() const;

  // The stored size of the first image input or, without one, a size at which node `id` has about node_size.
  PerAxis<int32_t> find_input_size(Id id, PerAxis<int64_t> node_size) const;
  // The value of `symbol` if the first image input has input_size, and other inputs keep their proportions to it.
  double evaluate_symbol(const Symbol& symbol, PerAxis<int32_t> input_size);

  // The inverse of Symbol::to_expression().
  Symbol to_symbol(const format::SizeExpression& terms) const;

 private:
  struct NodeInfo {
    Size size{1, 1};
    Size size_formula{1, 1};  // the same, but never a reference to this node
    bool reads_batch_index = false;
    bool reads_sizes = false;
    std::optional<Id> placeholder_input;  // the input whose placeholder is part of the channel count
  };

  Id append_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count, const std::string& name,
                 const Size& output_size);
  void charge_channel_entries(size_t entry_count);

  std::deque<NodeInfo> node_infos_;
  std::map<std::pair<int32_t, int32_t>, std::vector<format::Size>> node_sizes_;  // by input size
  int64_t channel_entry_count_ = 0;  // the total length of all per-channel lists, to bound memory
};

// The plane's value, if it is the same at every size and position.
std::optional<double> get_constant_value(const ir::Ramp::Plane& plane);

// Returns `value` as an int32. Throws outside [min, max], naming the parameter by `description`.
int32_t check_range(int64_t value, int64_t min, int64_t max, const char* description);

}  // namespace octavo::lift
