// Compares reductions, normalizations and adaptive pools with float64 reference implementations.
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

using Values = std::vector<double>;

const Shape kShape{2, 6, 5, 7};

double compute_mean(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Calls `transform` on each group of elements that differ only along `axes`. It may reduce the group to one value.
Constant apply_over_axes(const Constant& input, const Shape& axes, const std::function<void(Values&)>& transform) {
  Shape reduced_shape = input.shape;
  for (const int64_t axis : axes) reduced_shape[axis] = 1;
  source::ArrayAllocator arrays(1 << 20);
  const Values group_indices = arrays.expand(arrays.make_iota(reduced_shape), input.shape).values;
  std::map<double, Values> group_values;
  for (size_t i = 0; i < group_indices.size(); ++i) group_values[group_indices[i]].push_back(input.values[i]);
  Constant result{DataType::kFloat32, reduced_shape};
  for (auto& [group, values] : group_values) {
    transform(values);
    result.values.push_back(values[0]);
  }
  if (group_values.begin()->second.size() == 1) return result;
  result = input;
  for (size_t i = group_indices.size(); i-- > 0; group_values[group_indices[i]].pop_back()) {
    result.values[i] = group_values[group_indices[i]].back();
  }
  return result;
}

void normalize_values(Values& values) {
  const double mean = compute_mean(values);
  Values squares;
  for (double& value : values) {
    value -= mean;
    squares.push_back(value * value);
  }
  for (double& value : values) value /= std::sqrt(compute_mean(squares) + 1e-5);
}

struct DynamicSizeModel : Model {
  DynamicSizeModel() : Model({kDynamic, 6, kDynamic, kDynamic}) {}
  Constant input = make_noise(kShape);
  Constant evaluate_output(const Name& y) { return run_reference(convert({y}), {input})[0]; }
};

TEST_CASE("each reduction supports any subset of the C, H and W axes at a dynamic size") {
  const std::map<std::string, std::function<double(const Values&)>> reductions{
      {"ReduceMean", compute_mean},
      {"ReduceSum", [](const Values& values) { return std::accumulate(values.begin(), values.end(), 0.0); }},
      {"ReduceMax", [](const Values& values) { return *std::max_element(values.begin(), values.end()); }},
      {"ReduceMin", [](const Values& values) { return *std::min_element(values.begin(), values.end()); }},
      {"ReduceL2", [](const Values& values) {
         return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
       }}};
  for (const auto& reduction : reductions) {
    for (const Shape& axes : std::vector<Shape>{{1}, {2}, {3}, {1, 2}, {1, 3}, {2, 3}, {1, 2, 3}}) {
      INFO(reduction.first, " ", source::to_text(axes));
      DynamicSizeModel model;
      const Constant expected =
          apply_over_axes(model.input, axes, [&](Values& values) { values = {reduction.second(values)}; });
      CHECK(
          is_close(model.evaluate_output(model.add_node(reduction.first, {model.x, model.add_ints(axes)})), expected));
    }
  }
}

TEST_CASE("ArgMax and ArgMin select the first or last of tied values, over channels, pixels or both") {
  for (int mode = 0; mode < 2 * 2 * 4; ++mode) {
    CAPTURE(mode);
    const int64_t select_last_index = mode % 2;
    const double sign = mode / 2 % 2 == 0 ? 1 : -1;
    const bool is_flattened = mode / 4 == 0;
    const int64_t axis = is_flattened ? 1 : mode / 4;
    DynamicSizeModel model;
    for (double& value : model.input.values) value = std::round(3 * value);
    Constant search_input = model.input;
    if (is_flattened) search_input.shape = {2, 6 * 5 * 7};
    const Constant expected = apply_over_axes(search_input, {axis}, [&](Values& values) {
      for (double& value : values) value *= sign;
      const auto index = select_last_index != 0 ? values.rend() - std::max_element(values.rbegin(), values.rend()) - 1
                                                : std::max_element(values.begin(), values.end()) - values.begin();
      values = {static_cast<double>(index)};
    });
    const Name y =
        model.add_node(sign > 0 ? "ArgMax" : "ArgMin", {is_flattened ? model.add_node("Flatten", {model.x}) : model.x},
                       {{"axis", axis}, {"select_last_index", select_last_index}});
    CHECK(model.evaluate_output(y) == expected);
  }
}

TEST_CASE_FIXTURE(DynamicSizeModel, "norms") {
  const Name ones = add_floats(Values(6, 1));
  const Name zeros = add_floats(Values(6, 0));
  SUBCASE("layer norm over channels is one layer") {
    const Name y = add_transpose(add_node("LayerNormalization", {add_transpose(x, {0, 2, 3, 1}), ones}), {0, 3, 1, 2});
    CHECK(is_close(evaluate_output(y), apply_over_axes(input, {1}, normalize_values)));
    CHECK(describe_graph(convert({y})) == "NormalizeChannels Store:f");
  }
  SUBCASE("layer norm over the entire feature map") {
    const Name y = add_node("LayerNormalization", {x, add_scalar(1)}, {{"axis", int64_t{1}}});
    CHECK(is_close(evaluate_output(y), apply_over_axes(input, {1, 2, 3}, normalize_values)));
  }
  SUBCASE("instance norm of values whose squares are far beyond 2^30") {
    for (double& value : input.values) value *= 0x1p24;
    CHECK(is_close(evaluate_output(add_node("InstanceNormalization", {x, ones, zeros})),
                   apply_over_axes(input, {2, 3}, normalize_values)));
  }
  SUBCASE("instance norm far from zero, where the mean of the squares would cancel") {
    for (double& value : input.values) value = static_cast<float>(value + 1000);
    CHECK(is_close(evaluate_output(add_node("InstanceNormalization", {x, ones, zeros})),
                   apply_over_axes(input, {2, 3}, normalize_values), 1e-4));
  }
  SUBCASE("group norm, as an operator and as PyTorch exports it") {
    Constant grouped_input = input;
    grouped_input.shape = {2, 2, 3 * 5 * 7};
    Constant expected = apply_over_axes(grouped_input, {2}, normalize_values);
    expected.shape = kShape;
    const Name flat_output = add_node("InstanceNormalization", {add_node("Reshape", {x, add_ints({0, 2, -1})}),
                                                                add_floats({1, 1}), add_floats({0, 0})});
    CHECK(is_close(evaluate_output(add_node("Reshape", {flat_output, add_node("Shape", {x})})), expected));
    for (size_t i = 0; i < expected.values.size(); ++i) expected.values[i] *= static_cast<double>(i / 35 % 6);
    const Name gain = add_floats({0, 1, 2, 3, 4, 5});
    CHECK(is_close(evaluate_output(add_node("GroupNormalization", {x, gain, zeros}, {{"num_groups", int64_t{2}}})),
                   expected));
  }
}

TEST_CASE_FIXTURE(DynamicSizeModel, "Softmax and LogSoftmax over the width match their definitions") {
  Constant expected = apply_over_axes(input, {3}, [](Values& values) {
    for (double& value : values) value = std::exp(value);
    const double sum = std::accumulate(values.begin(), values.end(), 0.0);
    for (double& value : values) value /= sum;
  });
  CHECK(is_close(evaluate_output(add_node("Softmax", {x})), expected));
  for (double& value : expected.values) value = std::log(value);
  CHECK(is_close(evaluate_output(add_node("LogSoftmax", {x})), expected));
}

TEST_CASE("adaptive pools use PyTorch's overlapping bins, for static and dynamic output sizes") {
  const Constant row{DataType::kFloat32, {1, 1, 2, 7}, {1, 2, 4, 8, 16, 32, 64, 1, 2, 4, 8, 16, 32, 64}};
  for (const bool is_dynamic : {false, true}) {
    Model model({1, 1, kDynamic, kDynamic});
    const Name input_size =
        model.add_node("Slice", {model.add_node("Shape", {model.x}), model.add_ints({2}), model.add_ints({4})});
    const Name size = is_dynamic ? model.add_node("Div", {input_size, model.add_ints({2, 2})}) : model.add_ints({1, 3});
    const format::Graph graph = model.convert(
        {model.add_node("AdaptiveAveragePool", {model.x, size}), model.add_node("AdaptiveMaxPool", {model.x, size})});
    CHECK(describe_graph(graph).starts_with(is_dynamic ? "AdaptivePool" : "CellPool"));
    const std::vector<Constant> results = run_reference(graph, {row});
    CHECK(is_close(results[0], {DataType::kFloat32, {1, 1, 1, 3}, {7 / 3.0, 28 / 3.0, 112 / 3.0}}));
    CHECK(is_close(results[1], {DataType::kFloat32, {1, 1, 1, 3}, {4, 16, 64}}));
  }
}

}  // namespace
}  // namespace octavo::testing
