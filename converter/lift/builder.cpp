#include "converter/lift/builder.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "converter/source/attributes.h"
#include "converter/source/limits.h"
#include "format/limits.h"

namespace octavo::lift {
namespace {

using Kind = Symbol::Kind;

constexpr size_t kPlaneFootprint = 32;  // the memory of one ramp plane, in channel entries

// Preserves the ratios between inputs, and the remainders modulo 64 and 3, which determine strided output sizes.
constexpr double kSecondExampleFactor = 64 * 3 + 1;

// Larger than real channel counts, so that it matches none, and divisible by common group counts and block areas.
constexpr int32_t kPlaceholderChannelCount = 2880;

Size as_node_size(Id id, const Size& size) {
  return {size.y.as_extent(Kind::kHeight, id), size.x.as_extent(Kind::kWidth, id)};
}

// Returns an empty vector unless all inputs are ramps.
std::vector<ir::Ramp::Plane> concatenate_ramp_planes(const ir::Network& network, const std::vector<Id>& inputs) {
  std::vector<ir::Ramp::Plane> planes;
  for (const Id input : inputs) {
    const auto* ramp = network[input].as<ir::Ramp>();
    if (ramp == nullptr) return {};
    planes.insert(planes.end(), ramp->planes.begin(), ramp->planes.end());
  }
  return planes;
}

// An export with a dynamic input size may still contain the traced size as a constant, such as the target of a Resize.
// If such an operand is combined with one of the input's size, the model is valid only at the traced size.
void specialize_on_constant_operand(Builder& builder, const Size& constant_size, const Size& operand_size) {
  if (!builder.first_image_input || !constant_size.y.is_constant() || !constant_size.x.is_constant()) return;
  const Size& input_size = builder.get_size(*builder.first_image_input);
  if (!operand_size.y.has_same_formula(input_size.y) || !operand_size.x.has_same_formula(input_size.x)) return;
  builder.suggest_size(*builder.first_image_input,
                       {constant_size.y.get_example_value(), constant_size.x.get_example_value()}, true);
  builder.specialize_size("one input has a constant size");
}

}  // namespace

int32_t check_range(int64_t value, int64_t min, int64_t max, const char* description) {
  if (value < min || value > max) {
    source::throw_unsupported(description, " is ", value, ", outside the limits of ", min, " to ", max);
  }
  return static_cast<int32_t>(value);
}

void Builder::charge_channel_entries(size_t entry_count) {
  channel_entry_count_ += static_cast<int64_t>(entry_count);
  check_range(channel_entry_count_, 0, 4 * source::kBaseElementBudget, "the total channel count of all operations");
}

Id Builder::append_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count, const std::string& name,
                        const Size& output_size) {
  check_range(network.size(), 0, 2 * source::kMaxNodes, "the number of operations");
  const auto* rearrange = std::get_if<ir::Rearrange>(&op);
  charge_channel_entries(rearrange != nullptr
                             ? rearrange->source_channels.size()
                             : check_range(channel_count, 1, format::kMaxChannels, "the channel count"));
  check_range(std::ssize(inputs), 0, format::kMaxNodeInputs, "the number of inputs");
  for (const Symbol* extent : {&output_size.y, &output_size.x}) {
    if (extent->get_example_value() < 1) {
      source::throw_malformed(
          "the output is empty: its height or width is ", extent->get_example_value(),
          has_stored_size ? ". The model's stored size is too small for this operator; export it with a larger one"
                          : " at the example input size. Pass a valid input size with --size WxH");
    }
    if (extent->get_example_value() > int64_t{1} << 40) {
      source::throw_unsupported("the output height or width is ", extent->get_example_value(),
                                ", which is past the limit of 2^40");
    }
    if (extent->depends_on_batch()) source::throw_unsupported(kDependsOnBatchMessage);
  }
  const Id id = network.add_node(std::move(op), inputs,
                                 check_range(channel_count, 1, format::kMaxChannels, "the channel count"), name);
  NodeInfo info{as_node_size(id, output_size), output_size};
  for (const Id input : inputs) {
    info.reads_batch_index |= node_infos_[input].reads_batch_index;
    info.reads_sizes |= node_infos_[input].reads_sizes;
    if (!info.placeholder_input && network[id].as<ir::Conv>() == nullptr) {
      info.placeholder_input = node_infos_[input].placeholder_input;
    }
  }
  node_infos_.push_back(std::move(info));
  assert(std::ssize(node_infos_) == network.size());
  check_range(network.count_input_channels(id), 0, 3 * format::kMaxChannels, "the number of input channels");
  return id;
}

Id Builder::add_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count) {
  const Size* common_size = nullptr;
  for (const Id input : inputs) {
    if (network[input].as<ir::Constant>() != nullptr) continue;
    const Size& input_size = get_size(input);
    if (common_size == nullptr) common_size = &input_size;
    // Equal example values need no condition, since the runtime checks that the inputs have the same size.
    if (input_size.y.example_values() != common_size->y.example_values() ||
        input_size.x.example_values() != common_size->x.example_values()) {
      specialize_size_if_stored("the inputs have equal sizes only at the stored size");
      specialize_on_constant_operand(*this, input_size, *common_size);
      specialize_on_constant_operand(*this, *common_size, input_size);
    }
  }
  return append_node(std::move(op), inputs, channel_count, source::get_display_name(*node),
                     common_size != nullptr ? *common_size : Size{1, 1});
}

Id Builder::add_node(ir::Operator op, const std::vector<Id>& inputs, int64_t channel_count, const Size& output_size) {
  assert(node != nullptr);
  return append_node(std::move(op), inputs, channel_count, source::get_display_name(*node), output_size);
}

Id Builder::add_input(const ir::Input& input, int64_t channel_count, const std::string& name,
                      PerAxis<int32_t> example_size, PerAxis<bool> is_dynamic) {
  const auto make_extent = [&](Kind kind, double length, bool is_axis_dynamic) {
    return is_axis_dynamic ? Symbol(kind, network.size(), {length, kSecondExampleFactor * length}) : length;
  };
  const auto assumed_count = assumptions.channel_counts.find(name);
  if (assumed_count != assumptions.channel_counts.end()) channel_count = assumed_count->second;
  const Id id =
      append_node(input, {}, channel_count == source::kDynamic ? kPlaceholderChannelCount : channel_count, name,
                  {make_extent(Kind::kHeight, example_size.y, is_dynamic.y),
                   make_extent(Kind::kWidth, example_size.x, is_dynamic.x)});
  if (channel_count == source::kDynamic) node_infos_[id].placeholder_input = id;
  return id;
}

Id Builder::add_constant(std::vector<double> values) {
  charge_channel_entries(values.size());
  node_infos_.emplace_back();
  return network.add_constant(std::move(values));
}

Id Builder::add_ramp(std::vector<ir::Ramp::Plane> planes, const Size& size) {
  charge_channel_entries(kPlaneFootprint * planes.size());
  bool reads_batch_index = false;
  bool reads_sizes = false;
  for (const ir::Ramp::Plane& plane : planes) {
    reads_batch_index |= plane.offset == Symbol(kBatchIndexSentinel).to_expression();
    reads_sizes |= !get_constant_value(plane);
  }
  const int64_t plane_count = std::ssize(planes);
  const Id id =
      add_node(ir::Ramp{{size.y.to_expression(), size.x.to_expression()}, std::move(planes)}, {}, plane_count, size);
  node_infos_[id].reads_batch_index = reads_batch_index;
  node_infos_[id].reads_sizes = reads_sizes;
  return id;
}

Id Builder::add_rearrange(const ir::Rearrange& op, const std::vector<Id>& inputs) {
  assert(!inputs.empty() && op.block.y >= 1 && op.block.x >= 1);
  if (inputs.size() == 1 && ir::preserves_size(op) && ir::is_identity(op.source_channels, get_channel_count(inputs[0])))
    return inputs[0];
  const Size& input_size = get_size(inputs[0]);
  const auto has_input_size = [&](Id input) {
    return get_size(input).y.has_same_formula(input_size.y) && get_size(input).x.has_same_formula(input_size.x);
  };
  const std::vector<ir::Ramp::Plane> planes = concatenate_ramp_planes(network, inputs);
  if (!planes.empty() && ir::preserves_size(op) && std::all_of(inputs.begin(), inputs.end(), has_input_size)) {
    std::vector<ir::Ramp::Plane> selected_planes;
    selected_planes.reserve(op.source_channels.size());
    for (const int32_t source : op.source_channels) selected_planes.push_back(planes[source]);
    return add_ramp(std::move(selected_planes), input_size);
  }
  const Id id = add_node(op, inputs, std::ssize(op.source_channels) / op.block.y / op.block.x);
  node_infos_[id].size_formula = {input_size.y * op.block.y, input_size.x * op.block.x};
  node_infos_[id].size = as_node_size(id, node_infos_[id].size_formula);
  return id;
}

void Builder::specialize_size(const std::string& reason) {
  if (!has_stored_size) {
    source::throw_unsupported(
        reason, ", so the model needs one fixed input size. Pass --size WxH, or export it with a fixed size");
  }
  specialize_size_if_stored(reason);
}

void Builder::specialize_size_if_stored(const std::string& reason) {
  if (has_stored_size && first_image_input && report.specialized_by.empty()) {
    report.specialized_by = source::describe_node(*node) + ": " + reason;
  }
}

void Builder::specialize_batch(const std::string& reason) {
  if (!has_stored_batch) source::throw_unsupported(reason);
  if (network.fixed_batch == 0) {
    report.notes.push_back(source::describe_node(*node) + " depends on the batch, which is therefore fixed at " +
                           std::to_string(example_batch_size));
  }
  network.fixed_batch = static_cast<int32_t>(example_batch_size);
}

void Builder::require_equal(const Symbol& a, const Symbol& b, const std::string& reason) {
  const Symbol difference = a - b;
  if (difference.equals_constant(0)) return;
  if (a.example_values()[0] != b.example_values()[0] && has_stored_size) {
    source::throw_unsupported(reason, "; this fails at the model's stored size");
  }
  if (a.factor_out_batch() && b.factor_out_batch()) {
    require_equal(*a.factor_out_batch(), *b.factor_out_batch(), reason);
  } else if (difference.depends_on_batch()) {
    specialize_batch(kDependsOnBatchMessage);
    if (difference.depends_on(Kind::kHeight) || difference.depends_on(Kind::kWidth)) specialize_size(reason);
  } else if (a.example_values() != b.example_values()) {
    specialize_size(reason);
  } else {
    require_equal_at_run_time(a, b, source::describe_node(*node) + ": " + reason);
  }
}

void Builder::require_equal_at_run_time(const Symbol& a, const Symbol& b, const std::string& message) {
  add_size_condition((a - b).abs().ceil(), message);
}

void Builder::add_size_condition(const Symbol& violation, const std::string& message) {
  if (violation.equals_constant(0)) return;
  format::SizeExpression terms = violation.to_expression();
  const auto is_duplicate = [&](const format::SizeCondition& condition) { return condition.difference == terms; };
  if (std::ranges::any_of(network.size_conditions, is_duplicate)) return;
  check_range(std::ssize(network.size_conditions) + 1, 1, format::kMaxSizeConditions,
              "the number of conditions on the input size");
  network.size_conditions.push_back({std::move(terms), message});
}

void Builder::suggest_size(Id id, PerAxis<int64_t> required_size, bool is_certain) {
  if (has_stored_size || !first_image_input || hints.size != PerAxis<int32_t>{}) return;
  // Up to rounding, a node's extent is a linear function of the input's, which the two example values determine.
  const auto solve_input_extent = [](const Symbol& input, const Symbol& extent, int64_t length) -> int32_t {
    const double slope = (input.example_values()[1] - input.example_values()[0]) /
                         (extent.example_values()[1] - extent.example_values()[0]);
    const double input_extent =
        input.example_values()[0] +
        (input.is_dynamic() ? slope * static_cast<double>(length - extent.get_example_value()) : 0);
    return input_extent >= 1 && input_extent <= format::kMaxImageDimension
               ? static_cast<int32_t>(std::lround(input_extent))
               : 0;
  };
  const PerAxis<int32_t> input_size{
      solve_input_extent(get_size(*first_image_input).y, get_size(id).y, required_size.y),
      solve_input_extent(get_size(*first_image_input).x, get_size(id).x, required_size.x)};
  if (input_size.y == 0 || input_size.x == 0) return;
  hints.size = input_size;
  hints.is_size_certain = is_certain;
}

void Builder::suggest_channel_count(Id id, int64_t actual, int64_t expected) {
  const std::optional<Id> input = node_infos_[id].placeholder_input;
  const int64_t channel_count = kPlaceholderChannelCount + expected - actual;
  if (!input || actual == expected || channel_count < 1 || channel_count >= kPlaceholderChannelCount / 2) return;
  hints.channel_counts.emplace(network[*input].name, channel_count);
}

void Builder::check_channel_counts() const {
  for (const format::Port& port : network.inputs) {
    if (!node_infos_[port.tensor].placeholder_input) continue;
    source::throw_unsupported("the input ", source::quote_name(port.name),
                              " has a dynamic channel count, and no operator determines it. Export the model with a "
                              "fixed number of channels");
  }
}

PerAxis<int32_t> Builder::find_input_size(Id id, PerAxis<int64_t> node_size) const {
  const Size& input_size = get_size(first_image_input.value_or(id));
  // The larger example size gives the more precise ratio, since padding matters less there.
  const auto find_extent = [&](const Symbol& input_extent, const Symbol& extent, int64_t length) {
    const double ratio = input_extent.example_values()[1] / extent.example_values()[1];
    const bool is_fixed = has_stored_size || !extent.is_dynamic() || !input_extent.is_dynamic();
    return check_range(is_fixed ? input_extent.get_example_value()
                                : source::to_integer(std::round(ratio * static_cast<double>(length))),
                       0, format::kMaxImageDimension, "the input size at which an attention mask is tested");
  };
  return {find_extent(input_size.y, get_size(id).y, node_size.y),
          find_extent(input_size.x, get_size(id).x, node_size.x)};
}

double Builder::evaluate_symbol(const Symbol& symbol, PerAxis<int32_t> input_size) {
  std::vector<format::Size>& sizes = node_sizes_[{input_size.y, input_size.x}];
  for (auto id = static_cast<Id>(sizes.size()); id < network.size(); ++id) {
    const auto evaluate_extent = [&](const Symbol& formula, const Symbol& input_extent, int32_t input_length) {
      const bool is_input = network[id].as<ir::Input>() != nullptr && !formula.is_constant();
      const double extent = is_input ? formula.example_values()[0] * input_length / input_extent.example_values()[0]
                                     : formula.evaluate(sizes, example_batch_size);
      return static_cast<int32_t>(source::cast_value(extent, DataType::kInt32));
    };
    const Size& formula = node_infos_[id].size_formula;
    const Size& first_input_size = get_size(first_image_input.value_or(id));
    sizes.push_back({evaluate_extent(formula.y, first_input_size.y, input_size.y),
                     evaluate_extent(formula.x, first_input_size.x, input_size.x)});
  }
  return symbol.evaluate(sizes, example_batch_size);
}

Symbol Builder::to_symbol(const format::SizeExpression& terms) const {
  std::vector<Symbol> stack;
  for (const format::SizeTerm& term : terms) {
    const int operand_count = format::get_operand_count(term.kind);
    assert(std::ssize(stack) >= operand_count);
    if (term.kind == Kind::kConstant) {
      stack.emplace_back(term.constant);
    } else if (operand_count == 0) {
      stack.push_back(term.kind == Kind::kHeight ? get_size(term.tensor).y : get_size(term.tensor).x);
    } else if (operand_count == 1) {
      stack.back() = stack.back().apply_operation(term.kind);
    } else {
      const Symbol rhs = stack.back();
      stack.pop_back();
      stack.back() = stack.back().apply_operation(term.kind, rhs);
    }
  }
  assert(stack.size() == 1);
  return stack.back();
}

std::optional<double> get_constant_value(const ir::Ramp::Plane& plane) {
  const format::SizeExpression zero = Symbol().to_expression();
  const bool is_uniform = plane.slope.y == zero && plane.slope.x == zero;
  if (!is_uniform || plane.offset.size() != 1 || plane.offset[0].kind != Kind::kConstant) return std::nullopt;
  return plane.offset[0].constant;
}

}  // namespace octavo::lift
