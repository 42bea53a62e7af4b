// Algebraic simplification of element-wise operations with a constant operand.
#include <algorithm>
#include <cassert>

#include "converter/passes/passes.h"
#include "converter/source/arrays.h"

namespace octavo::passes {
namespace {

using ir::Function;
using Values = std::vector<double>;

Id replace_with_constant_op(Network& network, Id id, Function function, Id input, const Values& constant) {
  assert(network[id].as<ir::Elementwise>() != nullptr);
  network[id].as<ir::Elementwise>()->function = function;
  network.set_inputs(id, {input, network.add_constant(constant)});
  return id;
}

}  // namespace

Values combine_constants(Function function, const Values& a, const Values& b) {
  Values result(std::max(a.size(), b.size()));
  for (size_t c = 0; c < result.size(); ++c)
    result[c] = evaluate_function(function, ir::get_channel_value(a, c), ir::get_channel_value(b, c));
  if (source::is_uniform(result)) result.resize(1);
  return result;
}

RuleResult simplify_arithmetic(Network& network, Id id) {
  using enum Function;
  const ir::Node& node = network[id];
  const Values* constant = network.get_constant_operand(id);
  if (constant == nullptr) return std::nullopt;
  const Id input = node.inputs[0];
  if (node.is(kSubtract))
    return replace_with_constant_op(network, id, kAdd, input, combine_constants(kSubtract, {0}, *constant));
  if (node.is(kDivide) && !node.is_exact)
    return replace_with_constant_op(network, id, kMultiply, input, combine_constants(kDivide, {1}, *constant));
  if (node.is(kPRelu) && *constant == Values{0}) return replace_with_constant_op(network, id, kMax, input, {0});
  if (!node.is(kAdd) && !node.is(kMultiply)) return std::nullopt;
  const Function function = node.is(kAdd) ? kAdd : kMultiply;
  if (*constant == Values{function == kAdd ? 0.0 : 1.0}) return input;

  const ir::Node& producer = network[input];
  const Values* producer_constant = network.get_constant_operand(input);
  if (node.is_exact || producer.use_count != 1 || producer_constant == nullptr) return std::nullopt;
  const Values merged_constant = combine_constants(function, *producer_constant, *constant);
  if (producer.is(function))
    return replace_with_constant_op(network, id, function, producer.inputs[0], merged_constant);
  // (x + a) * b becomes x * b + a * b, so that b can merge with the factor that produces x.
  if (producer.is(kAdd) && network[producer.inputs[0]].is(kMultiply) &&
      network.get_constant_operand(producer.inputs[0]) != nullptr) {
    replace_with_constant_op(network, input, kMultiply, producer.inputs[0], *constant);
    return replace_with_constant_op(network, id, kAdd, input, merged_constant);
  }
  return std::nullopt;
}

}  // namespace octavo::passes
