// Computations on the input size and batch size are either correct for every size or rejected.
#include "format/error.h"
#include "format/shapes.h"
#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

using doctest::Contains;
using Size = format::PerAxis<int32_t>;

Name add_axis_size(Model& model, const Name& tensor, int64_t axis) {
  return model.add_node("Gather", {model.add_node("Shape", {tensor}), model.add_ints({axis})});
}

Values make_iota(size_t value_count) {
  return source::ArrayAllocator(1 << 20).make_iota({static_cast<int64_t>(value_count)}).values;
}

TEST_CASE("a crop that is an identity at the declared size keeps the size dynamic") {
  for (const int64_t stride : {1, 2}) {
    Model model({1, 1, 1, 4});
    const Name crop_output = model.add_node(
        "Slice", {model.x, model.add_ints({0}), model.add_ints({4}), model.add_ints({3}), model.add_ints({stride})});
    CHECK(evaluate_row(model, model.add_node("Neg", {crop_output}), make_iota(10)).size() == 10 / stride);
  }
}

TEST_CASE("a size comparison is evaluated at run time") {
  Model model({kDynamic, 1, kDynamic, kDynamic});
  const Name width = add_axis_size(model, model.x, 3);
  const Name remainder = model.add_node("Mod", {width, model.add_ints({8})});
  Name is_unaligned;
  SUBCASE("Equal") {
    is_unaligned = model.add_node("Not", {model.add_node("Equal", {remainder, model.add_ints({0})})});
  }
  SUBCASE("Greater") { is_unaligned = model.add_node("Greater", {remainder, model.add_ints({0})}); }
  SUBCASE("Cast") { is_unaligned = model.add_cast(remainder, DataType::kBool); }
  const Name block_count = model.add_node(
      "Add", {model.add_node("Div", {width, model.add_ints({8})}), model.add_cast(is_unaligned, DataType::kInt64)});
  const Name pad_size = model.add_node("Sub", {model.add_node("Mul", {block_count, model.add_ints({8})}), width});
  const Name pad_output =
      model.add_node("Pad", {model.x, model.add_concat({model.add_ints(Shape(7, 0)), pad_size}, 0)});
  CHECK(evaluate_row(model, pad_output, make_iota(11)).size() == 16);
  CHECK(evaluate_row(model, pad_output, make_iota(8)).size() == 8);
}

TEST_CASE("repeated size guards produce one condition") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name remainder = model.add_node("Mod", {add_axis_size(model, model.x, 3), model.add_ints({7})});
  Name guarded_input = model.x;
  for (int i = 0; i < 3; ++i) {
    guarded_input = model.add_node("RequireSize", {guarded_input, remainder, model.add_ints({0})},
                                   {{"reason", "the width must be a multiple of 7"}});
  }
  const format::Graph graph = model.convert({model.add_node("Neg", {guarded_input})});
  CHECK(graph.conditions.size() == 1);
  CHECK(run_reference(graph, {model.make_noise({1, 1, 2, 7})})[0].shape == Shape{1, 1, 2, 7});
  CHECK_THROWS_WITH_AS(run_reference(graph, {model.make_noise({1, 1, 2, 8})}), Contains("a multiple of 7"), Error);
}

TEST_CASE("an assumption derived from the example sizes is checked at run time") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name height = add_axis_size(model, model.x, 2);
  const Name width = add_axis_size(model, model.x, 3);
  const Name sorted_shape = model.add_concat(
      {model.add_ints({1, 1}), model.add_node("Min", {height, width}), model.add_node("Max", {height, width})}, 0);
  const format::Graph graph = model.convert({model.add_node("Reshape", {model.x, sorted_shape})});
  CHECK(run_reference(graph, {model.make_noise({1, 1, 2, 3})})[0].shape == Shape{1, 1, 2, 3});
  CHECK_THROWS_WITH_AS(run_reference(graph, {model.make_noise({1, 1, 3, 2})}), Contains("(Reshape)"), Error);

  // This crop is one pixel wide at both example sizes.
  const Name end = model.add_node("Add", {model.add_node("Mod", {width, model.add_ints({8})}), model.add_ints({1})});
  CHECK(evaluate_row(model, model.add_node("Slice", {model.x, model.add_ints({0}), end, model.add_ints({3})}),
                     make_iota(10)) == Values{0, 1, 2});
}

TEST_CASE("a model that depends on a dynamic batch size is rejected") {
  Model model({kDynamic, 1, kDynamic, kDynamic});
  const Name batch_size = add_axis_size(model, model.x, 0);
  const Name indices = model.add_node(
      "Range", {model.add_scalar(0, DataType::kInt64), batch_size, model.add_scalar(1, DataType::kInt64)});
  for (const Name& output :
       {model.add_node("Slice", {model.x, model.add_ints({0}), model.add_ints({1}), model.add_ints({0})}),
        model.add_node("Div", {model.x, model.add_cast(batch_size, DataType::kFloat32)}),
        model.add_node("Expand", {model.x, model.add_ints({2, 1, 1, 1})}),
        model.add_node("Pad", {model.x, model.add_concat({model.add_ints(Shape(7, 0)), batch_size}, 0)}),
        model.add_node("Add", {model.x, model.add_node("Reshape", {model.add_cast(indices, DataType::kFloat32),
                                                                   model.add_ints({-1, 1, 1, 1})})})}) {
    CHECK(model.get_error_message({output}) == Contains("batch"));
  }
  CHECK(model.convert({model.add_node("Slice", {model.x, model.add_ints({0}), batch_size, model.add_ints({0})})})
            .fixed_batch == 0);
}

TEST_CASE("a model that uses its static batch size is specialized to it") {
  Model model({2, 1, kDynamic, kDynamic});
  const format::Graph graph = model.convert(
      {model.add_node("Div", {model.x, model.add_cast(add_axis_size(model, model.x, 0), DataType::kFloat32)})});
  CHECK(graph.fixed_batch == 2);
  CHECK(run_reference(graph, {{DataType::kFloat32, {2, 1, 1, 1}, {2, 6}}})[0].values == Values{1, 3});
  model.graph.inputs[0].shape[0] = kDynamic;
  CHECK(model.convert({model.add_node("Reshape", {model.x, model.add_ints({1, -1})})}).fixed_batch == 1);
}

TEST_CASE("pixels may be folded into the batch for a dense layer") {
  Model model({kDynamic, kDynamic, kDynamic, 2});
  const Name shape = model.add_node("Shape", {model.x});
  const Name row_count = model.add_node(
      "Mul", {add_axis_size(model, model.x, 1),
              model.add_node("Mul", {add_axis_size(model, model.x, 2), add_axis_size(model, model.x, 0)})});
  const Name swap_matrix = model.add_constant({DataType::kFloat32, {2, 2}, {0, 1, 1, 0}});
  const Name product = model.add_node(
      "MatMul",
      {model.add_node("Reshape", {model.x, model.add_concat({row_count, model.add_ints({2})}, 0)}), swap_matrix});
  const format::Graph graph = model.convert({model.add_node("Reshape", {product, shape})});
  CHECK(run_reference(graph, {{DataType::kFloat32, {2, 1, 2, 2}, make_iota(8)}})[0].values ==
        Values{1, 0, 3, 2, 5, 4, 7, 6});
}

TEST_CASE("ConstantOfShape broadcasts to its shape") {
  Model model({kDynamic, 1, kDynamic, kDynamic});
  const Name filled_tensor = model.add_node("ConstantOfShape", {model.add_node("Shape", {model.x})},
                                            {{"value", Constant{DataType::kFloat32, {1}, {2}}}});
  CHECK(evaluate_row(model, model.add_node("Mul", {filled_tensor, model.add_node("GlobalMaxPool", {model.x})}),
                     {1, 3, 2}) == Values{6, 6, 6});
  CHECK(evaluate_row(model, model.add_concat({model.x, filled_tensor}), {1, 3}) == Values{1, 3, 2, 2});
  CHECK(describe_graph(model.convert({model.add_node("Add", {model.x, filled_tensor})})) == "Pointwise Add Store:f");

  Model large_model({1, 1, 1200, 1000});
  const Name zeros = large_model.add_node("ConstantOfShape", {large_model.add_ints({1, 1, 1200, 1000})});
  const format::Graph graph = large_model.convert(
      {large_model.add_node("Add", {large_model.add_node("GlobalMaxPool", {large_model.x}), zeros})});
  CHECK(format::infer_sizes(graph, std::vector<Size>{{1200, 1000}})[graph.outputs[0].tensor] == Size{1200, 1000});
}

TEST_CASE("sizes and coordinates can be elementwise operands") {
  Model model({kDynamic, 1, kDynamic, kDynamic});
  const Name width = model.add_cast(add_axis_size(model, model.x, 3), DataType::kFloat32);
  const Name positions = model.add_node("Range", {model.add_scalar(0), width, model.add_scalar(1)});
  const Name y = model.add_node("Add", {model.add_node("Div", {model.x, width}), positions});
  CHECK(evaluate_row(model, y, {4, 4, 8, 8}) == Values{1, 2, 4, 5});
  CHECK(evaluate_row(model, y, {4, 4}) == Values{2, 3});
}

TEST_CASE("Resize matches each framework's sample positions and output size") {
  Model model({1, 1, kDynamic, kDynamic});
  const auto add_nearest_resize = [&](const char* rule, const Name& scales, const Name& sizes) {
    const Attributes attributes{
        {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}, {"rule", rule}};
    return model.add_node("Resize", {model.x, "", scales, sizes}, attributes);
  };
  const Name target_size = model.add_ints({1, 1, 1, 16});
  CHECK(evaluate_row(model, add_nearest_resize("onnx", "", target_size), make_iota(14))[8] == 6);
  CHECK(evaluate_row(model, add_nearest_resize("pytorch", "", target_size), make_iota(14))[8] == 7);
  CHECK(evaluate_row(model, add_nearest_resize("tflite", "", target_size), make_iota(14))[8] == 7);
  // 90 * 0.7 is just below 63 in double, and 63 in float32.
  CHECK(evaluate_row(model,
                     add_nearest_resize("pytorch", model.add_constant({DataType::kFloat64, {4}, {1, 1, 1, 0.7}}), ""),
                     make_iota(90))
            .size() == 62);
  CHECK(evaluate_row(model, add_nearest_resize("onnx", model.add_floats({1, 1, 1, 0.7F}), ""), make_iota(90)).size() ==
        63);
}

TEST_CASE("opset 10 rounds each axis of a resize by its own scale") {
  Model model({1, 1, kDynamic, kDynamic});
  model.graph.opset = 10;
  const format::Graph graph = model.convert({model.add_node("Resize", {model.x, model.add_floats({1, 1, 0.75, 1.5})})});
  CHECK(run_reference(graph, {{DataType::kFloat32, {1, 1, 4, 2}, make_iota(8)}})[0].values ==
        Values{0, 0, 1, 4, 4, 5, 6, 6, 7});
}

TEST_CASE("constant shapes in the graph determine the size of dynamic input axes") {
  Model model;
  const Name pool_output =
      model.add_node("MaxPool", {model.x}, {{"kernel_shape", Shape{2, 2}}, {"strides", Shape{2, 2}}});
  SUBCASE("a shuffle accepts any size") {
    const Name transposed_blocks = model.add_transpose(
        model.add_node("Reshape", {pool_output, model.add_ints({1, 1, 2, 2, 6, 10})}), {0, 1, 4, 2, 5, 3});
    const format::Graph graph =
        model.convert({model.add_node("Reshape", {transposed_blocks, model.add_ints({1, 1, 12, 20})})});
    CHECK(run_reference(graph, {model.make_noise({1, 4, 8, 4})})[0].shape == Shape{1, 1, 8, 4});
  }
  SUBCASE("a per-pixel constant requires its size") {
    CHECK(model.convert({model.add_node("Add", {pool_output, model.add_constant(model.make_noise({6, 10}))})})
              .inputs[0]
              .fixed_size == Size{12, 20});
  }
  SUBCASE("a flattened feature map requires --size") {
    const Name dense_output = model.add_node(
        "MatMul", {model.add_node("Flatten", {pool_output}), model.add_constant(model.make_noise({240, 3}))});
    CHECK(model.get_error_message({dense_output}) == Contains("--size WxH"));
    model.options.size = {12, 20};
    CHECK(model.convert({dense_output}).inputs[0].fixed_size == Size{12, 20});
    CHECK(model.convert({pool_output}).inputs[0].fixed_size == Size{});
    model.graph.inputs[0].shape = {1, 4, 20, 12};
    CHECK(model.get_error_message({dense_output}) == Contains("exported for 12x20"));
  }
}

TEST_CASE("the declared size is specialized where a size expression is unsupported") {
  Model model({1, 1, 1, 3});
  const Name table =
      model.add_node("Slice", {model.add_floats({5, 6, 7, 8}), model.add_ints({0}), add_axis_size(model, model.x, 3)});
  const Name y = model.add_node("Add", {model.x, table});
  CHECK(evaluate_row(model, y, {1, 1, 1}) == Values{6, 7, 8});
  CHECK(model.convert({y}).inputs[0].fixed_size == Size{1, 3});
}

TEST_CASE("a static height with a dynamic width is preserved") {
  Model model({1, 1, 4, kDynamic});
  CHECK(model.convert({model.add_node("Relu", {model.x})}).inputs[0].fixed_size == Size{4, 0});
}

}  // namespace
}  // namespace octavo::testing
