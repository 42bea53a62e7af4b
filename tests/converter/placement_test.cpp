// Spatial concatenation and slice assignment, pooling over channels, and inputs with a dynamic channel count.
#include <cmath>

#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

const Shape kSingleChannelShape{1, 1, kDynamic, kDynamic};

Name slice_columns(Model& model, const Name& input, int64_t start, int64_t end) {
  return model.add_node("Slice", {input, model.add_ints({start}), model.add_ints({end}), model.add_ints({3})});
}

TEST_CASE("Pad wraps around, after any crop") {
  Model model(kSingleChannelShape);
  const auto evaluate_pad = [&](const Shape& pads) {
    return evaluate_row(model, model.add_node("Pad", {model.x, model.add_ints(pads)}, {{"mode", "wrap"}}),
                        {1, 2, 3, 4});
  };
  CHECK(evaluate_pad({0, 0, 1, 2, 0, 0, 0, 1}) == Values{3, 4, 1, 2, 3, 4, 1, 3, 4, 1, 2, 3, 4, 1});
  CHECK(evaluate_pad({0, 0, 0, -1, 0, 0, 0, 2}) == Values{2, 3, 4, 2, 3});
  const Name pad_output =
      model.add_node("Pad", {model.x, model.add_ints({0, 0, 0, 1, 0, 0, 0, 0})}, {{"mode", "wrap"}});
  CHECK(evaluate_row(model, model.add_node("Equal", {pad_output, pad_output}), {1, NAN}) == Values{0, 1, 0});
  CHECK_THROWS(evaluate_pad({0, 0, 0, 5, 0, 0, 0, 0}));
}

TEST_CASE("Concat along the width accepts tensors and constants") {
  Model model({1, 1, 2, 3});
  const Name border = model.add_constant({DataType::kFloat32, {1, 1, 2, 1}, {9, 9}});
  const Name concat_output = model.add_concat({slice_columns(model, model.x, -2, INT32_MAX), border, model.x}, 3);
  CHECK(run_reference(model.convert({concat_output}), {{DataType::kFloat32, {1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}}})[0]
            .values == Values{2, 3, 9, 1, 2, 3, 5, 6, 9, 4, 5, 6});
}

TEST_CASE("a convolution after circular padding stays in int8") {
  Model model;
  const Name pads = model.add_ints({0, 0, 1, 1, 0, 0, 1, 1});
  model.options.require_int8 = true;
  CHECK(model.get_error_message({model.add_conv(
            model.add_node("Pad", {model.add_quantizer(model.x, 0.01F), pads}, {{"mode", "wrap"}}), 4, 4)}) == "");
}

TEST_CASE("ScatterND assigns to a slice of the columns") {
  Model model({1, 1, 1, 6});
  const Constant indices{DataType::kInt64, {1, 1, 1, 2, 4}, {0, 0, 0, 1, 0, 0, 0, 4}};
  for (const Name& updates : {model.add_node("Neg", {slice_columns(model, model.x, 0, 2)}),
                              model.add_constant({DataType::kFloat32, {1, 1, 1, 2}, {-1, -2}})}) {
    CHECK(evaluate_row(model, model.add_node("ScatterND", {model.x, model.add_constant(indices), updates}),
                       {1, 2, 3, 4, 5, 6}) == Values{1, -1, 3, 4, -2, 6});
  }
}

TEST_CASE("pooling along the channel axis is supported") {
  Model model;
  const Name pixels = model.add_transpose(model.add_node("Reshape", {model.x, model.add_ints({1, 4, -1})}), {0, 2, 1});
  const auto evaluate_pool = [&](const char* op, const Attributes& attributes) {
    return run_reference(model.convert({model.add_node(op, {pixels}, attributes)}),
                         {{DataType::kFloat32, {1, 4, 1, 1}, {1, 5, 3, 7}}})[0]
        .values;
  };
  CHECK(evaluate_pool("MaxPool", {{"kernel_shape", Shape{2}}, {"strides", Shape{2}}}) == Values{5, 7});
  CHECK(evaluate_pool("AveragePool", {{"kernel_shape", Shape{3}}, {"pads", Shape{1, 1}}}) == Values{3, 3, 5, 5});
  CHECK(evaluate_pool("GlobalAveragePool", {}) == Values{4});
}

TEST_CASE("the channel counts of state inputs are inferred from their consumers") {
  Model model;
  for (const char* name : {"first", "second"}) {
    model.graph.inputs.push_back({name, DataType::kFloat32, {1, kDynamic, kDynamic, kDynamic}});
  }
  const Name features = model.add_node("MaxPool", {model.add_conv(model.x, 4, 6)},
                                       {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  const Name sum =
      model.add_node("Add", {features, model.add_node("Expand", {"first", model.add_node("Shape", {features})})});
  const format::Graph graph = model.convert({model.add_conv(model.add_concat({sum, "second"}), 11, 3)});
  const auto run_with_state_shape = [&](const Shape& state_shape) {
    return run_reference(graph, {model.make_noise({1, 4, 6, 8}), model.make_noise(state_shape),
                                 model.make_noise({1, 5, 3, 4})})[0]
        .shape;
  };
  CHECK(run_with_state_shape({1, 6, 3, 4}) == Shape{1, 3, 3, 4});
  CHECK(run_with_state_shape({1, 6, 1, 1}) == Shape{1, 3, 3, 4});
  CHECK_THROWS(run_with_state_shape({1, 6, 2, 4}));
  CHECK(model.get_error_message({model.add_concat({sum, "second"})}) ==
        doctest::Contains("'second' has a dynamic channel count"));
}

}  // namespace
}  // namespace octavo::testing
