// Lifting of layouts, sizes, reshapes and quantizer representations.
#include <algorithm>
#include <cmath>

#include "converter/aimet.h"
#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

Constant transpose_array(const Constant& array, const std::vector<size_t>& permutation) {
  return source::ArrayAllocator(1 << 20).transpose(array, permutation);
}

Constant reshape_array(Constant array, const Shape& shape) {
  array.shape = shape;
  return array;
}

TEST_CASE("channels-last Transposes are eliminated, including at the ports") {
  Model model({kDynamic, kDynamic, kDynamic, 4});
  const Name conv_output = model.add_transpose(
      model.add_conv(model.add_transpose(model.add_quantizer(model.x, 0.01F), {0, 3, 1, 2}), 4, 6), {0, 2, 3, 1});
  const Name biased_output =
      model.add_quantizer(model.add_node("Add", {conv_output, model.add_constant(model.make_noise({6}))}), 0.02F);
  const format::Graph graph = model.convert(
      {model.add_transpose(model.add_conv(model.add_transpose(biased_output, {0, 3, 1, 2}), 6, 3), {0, 2, 3, 1})});
  CHECK(describe_graph(graph) == "Pointwise Divide Store | Conv Store | Conv Store:f");
  CHECK(graph.inputs[0].layout == format::Layout::kChannelsLast);
  CHECK(run_reference(graph, {model.make_noise({2, 5, 7, 4})})[0].shape == Shape{2, 5, 7, 3});
}

TEST_CASE("shuffles decomposed into static Reshapes run at any size") {
  Model model({1, 4, 6, 10});
  const Constant input = model.make_noise({1, 4, 8, 4});
  const auto check_shuffle = [&](const Shape& split_shape, const Shape& permutation, const Shape& merged_shape,
                                 const Shape& resized_split_shape, const Shape& resized_merged_shape) {
    const format::Graph graph = model.convert({model.add_node(
        "Reshape", {model.add_transpose(model.add_node("Reshape", {model.x, model.add_ints(split_shape)}), permutation),
                    model.add_ints(merged_shape)})});
    CHECK(graph.inputs[0].fixed_size == format::PerAxis<int32_t>{});
    CHECK(is_close(run_reference(graph, {input})[0],
                   reshape_array(transpose_array(reshape_array(input, resized_split_shape),
                                                 {permutation.begin(), permutation.end()}),
                                 resized_merged_shape)));
  };
  check_shuffle({1, 1, 2, 2, 6, 10}, {0, 1, 4, 2, 5, 3}, {1, 1, 12, 20}, {1, 1, 2, 2, 8, 4}, {1, 1, 16, 8});
  check_shuffle({1, 4, 3, 2, 5, 2}, {0, 1, 3, 5, 2, 4}, {1, 16, 3, 5}, {1, 4, 4, 2, 2, 2}, {1, 16, 4, 2});
  check_shuffle({1, 2, 2, 6, 10}, {0, 2, 1, 3, 4}, {1, 4, 6, 10}, {1, 2, 2, 8, 4}, {1, 4, 8, 4});
  check_shuffle({1, 2, 2, 6, 10}, {0, 1, 3, 4, 2}, {1, 120, 2}, {1, 2, 2, 8, 4}, {1, 64, 2});
}

TEST_CASE("upsampling decomposed into Reshape, Tile and Reshape can be added to a skip connection") {
  Model model({1, 1, 2, 3});
  const Name tile_output = model.add_node(
      "Tile", {model.add_node("Reshape", {model.x, model.add_ints({1, 1, 2, 3, 1})}), model.add_ints({1, 1, 1, 1, 2})});
  const Name upsampled_output = model.add_node("Reshape", {tile_output, model.add_ints({1, 1, 2, 6})});
  const Name skip = model.add_node(
      "Pad",
      {model.x, model.add_concat({model.add_ints(Shape(7, 0)),
                                  model.add_node("Gather", {model.add_node("Shape", {model.x}), model.add_ints({3})})},
                                 0)});
  CHECK(evaluate_row(model, model.add_concat({upsampled_output, model.add_node("Add", {upsampled_output, skip})}),
                     {1, 5}) == Values{1, 1, 5, 5, 2, 6, 5, 5});
}

TEST_CASE("a node that requires the declared size specializes the model and is reported") {
  Model model({1, 4, 6, 10});
  const Name resize_output =
      model.add_node("Resize", {model.x, "", "", model.add_ints({1, 4, 12, 20})}, {{"mode", "linear"}});
  const Name dense_output =
      model.add_node("MatMul", {model.add_node("Flatten", {model.x}), model.add_constant(model.make_noise({240, 3}))});
  const Name crop_output =
      model.add_node("Slice", {model.x, model.add_ints({1}), model.add_ints({4}), model.add_ints({2})});
  const Name gate_output =
      model.add_node("Mul", {model.x, model.add_node("AveragePool", {model.x}, {{"kernel_shape", Shape{6, 10}}})});
  for (const Name& output : {resize_output, dense_output, crop_output, gate_output}) {
    CHECK(model.convert({output}).inputs[0].fixed_size == format::PerAxis<int32_t>{6, 10});
    CHECK(doctest::String(model.report.specialized_by.c_str()) == doctest::Contains(output.c_str()));
  }
  model.options.resize_by_factor = true;
  CHECK(run_reference(model.convert({resize_output}), {model.make_noise({1, 4, 3, 4})})[0].shape == Shape{1, 4, 6, 8});
}

TEST_CASE("sizes computed from Shape depend on the input size") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name width = model.add_node("Gather", {model.add_node("Shape", {model.x}), model.add_ints({3})});
  const Name pad_size = model.add_node("Mod", {model.add_node("Neg", {width}), model.add_ints({4})});
  const Name pad_output = model.add_node("Pad", {model.x, model.add_concat({model.add_ints(Shape(7, 0)), pad_size}, 0)},
                                         {{"mode", "edge"}});
  CHECK(evaluate_row(model, pad_output, {1, 2, 3, 4, 5}) == Values{1, 2, 3, 4, 5, 5, 5, 5});
  CHECK(evaluate_row(model, pad_output, {1, 2, 3, 4}) == Values{1, 2, 3, 4});
  const Name crop_output = model.add_node(
      "Slice", {pad_output, model.add_node("Div", {width, model.add_ints({2})}), width, model.add_ints({3})});
  CHECK(evaluate_row(model, crop_output, {1, 2, 3, 4, 5}) == Values{3, 4, 5});
}

TEST_CASE("MatMul of a flattened feature map applies one weight per element") {
  Model model({1, 2, 3, 4});
  const Constant matrix = model.make_noise({24, 1});
  const Constant input = model.make_noise({1, 2, 3, 4});
  const Name y = model.add_node("MatMul", {model.add_node("Flatten", {model.x}), model.add_constant(matrix)});
  double sum = 0;
  for (size_t i = 0; i < 24; ++i) sum += input.values[i] * matrix.values[i];
  CHECK(is_close(run_reference(model.convert({y}), {input})[0], {DataType::kFloat32, {1, 1}, {sum}}));
}

TEST_CASE("a detector's heads are concatenated in the source's order") {
  Model model({1, 2, kDynamic, kDynamic});
  const Name pooled_head = model.add_node("GlobalMaxPool", {model.x});
  const auto evaluate_concat = [&](const Shape& permutation, const Shape& shape, int64_t axis) {
    const auto add_flatten = [&](const Name& head) {
      return model.add_node("Reshape", {model.add_transpose(head, permutation), model.add_ints(shape)});
    };
    const Name y = model.add_concat({add_flatten(model.x), add_flatten(pooled_head)}, axis);
    return run_reference(model.convert({y}), {{DataType::kFloat32, {1, 2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}}})[0];
  };
  CHECK(evaluate_concat({0, 2, 3, 1}, {0, -1, 2}, 1) ==
        Constant{DataType::kFloat32, {1, 5, 2}, {1, 5, 2, 6, 3, 7, 4, 8, 4, 8}});
  CHECK(evaluate_concat({0, 1, 2, 3}, {0, 2, -1}, 2) ==
        Constant{DataType::kFloat32, {1, 2, 5}, {1, 2, 3, 4, 4, 5, 6, 7, 8, 8}});
  CHECK(evaluate_concat({0, 1, 2, 3}, {0, -1}, 1) ==
        Constant{DataType::kFloat32, {1, 10}, {1, 2, 3, 4, 5, 6, 7, 8, 4, 8}});
}

TEST_CASE("a head whose channels were convolved as rows can be concatenated along channels") {
  Model model({1, 2, kDynamic, kDynamic});
  const Name flat_head = model.add_node("Reshape", {model.x, model.add_ints({1, 2, -1})});
  const Name heads = model.add_concat({flat_head, flat_head}, 2);
  const Name conv_output = model.add_node("Conv", {model.add_node("Reshape", {heads, model.add_ints({1, 1, 2, -1})}),
                                                   model.add_constant({DataType::kFloat32, {1, 1, 1, 1}, {2}})});
  const Name y = model.add_concat({model.add_node("Reshape", {conv_output, model.add_ints({1, 2, -1})}), heads});
  CHECK(run_reference(model.convert({y}), {{DataType::kFloat32, {1, 2, 1, 1}, {1, 3}}})[0].values ==
        Values{2, 2, 6, 6, 1, 1, 3, 3});
}

TEST_CASE("decomposed Mish is supported") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name y = model.add_node("Mul", {model.x, model.add_node("Tanh", {model.add_node("Softplus", {model.x})})});
  CHECK(is_close({{}, {}, evaluate_row(model, y, {-100, 1, 100})},
                 {{}, {}, {0, std::tanh(std::log1p(std::exp(1))), 100}}));
}

TEST_CASE("integer inputs and outputs keep their types and parameters") {
  Model model({1, 1, kDynamic, kDynamic}, DataType::kInt8);
  const Name dequantized_input =
      model.add_node("DequantizeLinear", {model.x, model.add_scalar(0.5), model.add_scalar(-3, DataType::kInt8)});
  const Name y = model.add_node("QuantizeLinear",
                                {dequantized_input, model.add_scalar(1), model.add_scalar(100, DataType::kUint8)});
  CHECK(evaluate_row(model, y, {-128, -3, 0, 2, 127}) == Values{38, 100, 102, 102, 165});
  const format::Graph graph = model.convert({y});
  CHECK(graph.inputs[0].type == format::ElementType::kInt8);
  CHECK(graph.outputs[0].type == format::ElementType::kUint8);
  CHECK(graph.tensors[graph.inputs[0].tensor].scale == 0.5F);
  CHECK(graph.tensors[graph.inputs[0].tensor].zero_point == 125);
}

TEST_CASE("every quantizer representation is preserved") {
  Model model({1, 1, kDynamic, kDynamic});
  const Values row{-9, -0.75, -0.25, 0.3, 0.75, 300};
  const Name scale = model.add_scalar(0.5);
  SUBCASE("16 bits") {
    const Name zero_point = model.add_scalar(3, DataType::kUint16);
    const Name y = model.add_node("DequantizeLinear",
                                  {model.add_node("QuantizeLinear", {model.x, scale, zero_point}), scale, zero_point});
    CHECK(evaluate_row(model, y, row) == Values{-1.5, -1, 0, 0.5, 1, 300});
  }
  SUBCASE("4 bits") {
    const Name quantized_input = model.add_node("QuantizeLinear", {model.x, scale}, {{"output_dtype", int64_t{22}}});
    CHECK(evaluate_row(model, model.add_node("DequantizeLinear", {quantized_input, scale}), row) ==
          Values{-4, -1, 0, 0.5, 1, 3.5});
  }
  SUBCASE("QONNX with a narrow range") {
    const Name y =
        model.add_node("Quant", {model.x, scale, model.add_scalar(0), model.add_scalar(4)}, {{"narrow", int64_t{1}}});
    CHECK(evaluate_row(model, y, row) == Values{-3.5, -1, 0, 0.5, 1, 3.5});
  }
  SUBCASE("FakeQuantize whose levels exclude zero") {
    const Name min = model.add_scalar(-0.9);
    const Name max = model.add_scalar(1.1);
    const Name y = model.add_node("FakeQuantize", {model.x, min, max, min, max}, {{"levels", int64_t{3}}});
    CHECK(is_close({{}, {}, evaluate_row(model, y, row)}, {{}, {}, {-0.9, -0.9, 0.1, 0.1, 1.1, 1.1}}));
  }
  SUBCASE("a Cast to uint8 truncates") {
    CHECK(evaluate_row(model, model.add_node("Cast", {model.x}, {{"to", int64_t{2}}}), {0, 0.9, 3, 3.5, 254.99}) ==
          Values{0, 0, 3, 3, 254});
  }
}

TEST_CASE("scales per input channel stay int8 before a depthwise convolution") {
  Model model;
  const Name scales = model.add_constant(model.make_noise({4}, 0.01, 0.03));
  const Name zero_points = model.add_constant({DataType::kInt8, {4}, {0, 0, 0, 0}});
  const Name input = model.add_node(
      "DequantizeLinear", {model.add_node("QuantizeLinear", {model.x, scales, zero_points}), scales, zero_points});
  const Name y = model.add_node("Conv", {input, model.add_weights({8, 1, 3, 3})}, {{"group", int64_t{4}}});
  CHECK(model.check_optimization({y}) == "Pointwise Multiply Store | Conv Store:f");
  CHECK(model.report.layers[0].is_int8);
}

TEST_CASE("all AIMET encoding versions give the same result") {
  for (const char* json :
       {R"({"activation_encodings": {"x": [{"bitwidth": 4, "dtype": "int", "scale": 0.5, "offset": -8}], "y": []}})",
        R"({"activation_encodings": [{"name": "x", "bw": 4, "dtype": "INT", "scale": [0.5], "offset": [-8]}]})",
        R"({"encodings": [{"name": "x", "output_dtype": "int4", "y_scale": 0.5}]})"}) {
    Model model({1, 1, kDynamic, kDynamic});
    const Name y = model.add_node("Identity", {model.x});
    converter::apply_encodings(model.graph, json, model.report);
    CHECK(evaluate_row(model, y, {-9, 0.3, 9}) == Values{-4, 0.5, 3.5});
  }
}

}  // namespace
}  // namespace octavo::testing
