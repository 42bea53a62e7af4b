// The decompositions in which exporters write layers, integer arithmetic and quantizers.
#include <algorithm>
#include <cmath>

#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

using doctest::Contains;
using enum DataType;

Constant make_pixel(const Values& channels) { return {kFloat32, {1, std::ssize(channels), 1, 1}, channels}; }

bool are_all_layers_int8(const Model& model) {
  return std::all_of(model.report.layers.begin(), model.report.layers.end(),
                     [](const auto& layer) { return layer.is_int8; });
}

TEST_CASE("integers wrap around when they are cast") {
  Model model({1, 1, kDynamic, kDynamic}, kUint8);
  CHECK(evaluate_row(model, model.add_cast(model.x, kInt8), {0, 127, 128, 255}) == Values{0, 127, -128, -1});
  const Name doubled_input = model.add_node("Mul", {model.add_cast(model.x, kInt32), model.add_scalar(-2, kInt32)});
  CHECK(evaluate_row(model, model.add_cast(doubled_input, kUint8), {0, 1, 200}) == Values{0, 254, 112});
  const Name constant = model.add_cast(model.add_cast(model.add_scalar(300, kInt64), kUint8), kFloat32);
  CHECK(evaluate_row(model, model.add_node("Add", {model.add_cast(model.x, kFloat32), constant}), {0}) == Values{44});
}

TEST_CASE("Cast truncates floats toward zero, and boolean Add saturates at 1") {
  Model model({1, 1, kDynamic, kDynamic});
  CHECK(evaluate_row(model, model.add_cast(model.x, kInt32), {-2.5, -0.5, 1.5, 300.9}) == Values{-2, 0, 1, 300});
  const Name is_positive = model.add_node("Greater", {model.x, model.add_scalar(0)});
  const Name exceeds_five = model.add_node("Greater", {model.x, model.add_scalar(5)});
  CHECK(evaluate_row(model, model.add_node("Add", {is_positive, exceeds_five}), {-1, 1, 9}) == Values{0, 1, 1});
  CHECK(evaluate_row(
            model,
            model.add_node("Add", {model.add_cast(is_positive, kFloat32), model.add_cast(exceeds_five, kFloat32)}),
            {-1, 1, 9}) == Values{0, 1, 2});
}

TEST_CASE("a zero point per channel is added after rounding") {
  Model model({1, 2, kDynamic, kDynamic});
  const Name y = model.add_node("QuantizeLinear",
                                {model.x, model.add_floats({0.5, 0.5}), model.add_constant({kUint8, {2}, {1, 2}})});
  CHECK(run_reference(model.convert({y}), {make_pixel({0.25, 0.25})})[0].values == Values{1, 2});
}

TEST_CASE("SpaceToDepth's mode and Swish's beta are applied") {
  Model model({1, 2, kDynamic, kDynamic});
  const Name blocks = model.add_node("SpaceToDepth", {model.x}, {{"blocksize", int64_t{2}}, {"mode", "CRD"}});
  const Values input_values{0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(run_reference(model.convert({blocks}), {{kFloat32, {1, 2, 2, 2}, input_values}})[0].values == input_values);
  const Constant expected = make_pixel({0, 1 / (1 + std::exp(-3))});
  CHECK(is_close(
      run_reference(model.convert({model.add_node("Swish", {model.x}, {{"beta", 3.0}})}), {make_pixel({0, 1})})[0],
      expected));
  CHECK(is_close(
      run_reference(model.convert({model.add_node("Swish", {model.x, model.add_scalar(3)})}), {make_pixel({0, 1})})[0],
      expected));
}

TEST_CASE_FIXTURE(Model, "the result is independent of node order") {
  const Name y = add_conv(add_quantizer(add_node("Relu", {x}), 0.01F), 4, 4);
  const format::Graph sorted = convert({y});
  std::reverse(graph.nodes.begin(), graph.nodes.end());
  CHECK(convert({y}) == sorted);
}

TEST_CASE("ScatterND assigns to a channel slice") {
  Model model({kDynamic, 4, kDynamic, kDynamic});
  const Name zero = model.add_scalar(0, kInt64);
  const Name one = model.add_scalar(1, kInt64);
  const Name updates = model.add_node(
      "Neg", {model.add_node("Slice", {model.x, model.add_ints({0}), model.add_ints({2}), model.add_ints({1})})});
  // The TorchScript exporter's decomposition of x[:, 1:3, :, :] = updates.
  std::vector<Name> columns;
  for (int64_t axis = 0; axis < 4; ++axis) {
    const Name axis_size =
        model.add_node("Gather", {model.add_node("Shape", {model.x}), model.add_scalar(axis, kInt64)});
    const Name axis_indices = model.add_node("Range", {zero, axis_size, one});
    Shape index_shape(4 - axis, 1);
    index_shape[0] = -1;
    const Name index = model.add_node(
        "Reshape",
        {axis == 1 ? model.add_node("Slice", {axis_indices, model.add_ints({1}), model.add_ints({3})}) : axis_indices,
         model.add_ints(index_shape)});
    columns.push_back(model.add_node(
        "Unsqueeze", {model.add_node("Expand", {index, model.add_node("Shape", {updates})}), model.add_ints({-1})}));
  }
  const format::Graph graph =
      model.convert({model.add_node("ScatterND", {model.x, model.add_concat(columns, -1), updates})});
  CHECK(run_reference(graph, {{kFloat32, {2, 4, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8}}})[0].values ==
        Values{1, -1, -2, 4, 5, -5, -6, 8});
  std::swap(columns[2], columns[3]);
  CHECK(model.get_error_message({model.add_node("ScatterND", {model.x, model.add_concat(columns, -1), updates})}) ==
        Contains("can assign only"));

  Model static_model({1, 2, 1, 2});
  const Name indices = static_model.add_constant({kInt64, {1, 1, 1, 2, 4}, {0, 1, 0, 0, 0, 1, 0, 1}});
  const Name y = static_model.add_node(
      "ScatterND", {static_model.x, indices, static_model.add_constant({kFloat32, {1, 1, 1, 2}, {9, 9}})});
  CHECK(run_reference(static_model.convert({y}), {{kFloat32, {1, 2, 1, 3}, {1, 2, 3, 4, 5, 6}}})[0].values ==
        Values{1, 2, 3, 9, 9, 9});
}

TEST_CASE("GatherND and ScatterElements index channels, as exported by PyTorch dynamo") {
  Model model({kDynamic, 3, kDynamic, kDynamic});
  const Name gathered_channels = model.add_node(
      "GatherND", {model.add_transpose(model.x, {1, 0, 2, 3}), model.add_constant({kInt64, {2, 1}, {2, 0}})});
  const Name gather_output = model.add_transpose(gathered_channels, {1, 0, 2, 3});
  CHECK(run_reference(model.convert({gather_output}), {make_pixel({1, 2, 3})})[0].values == Values{3, 1});
  const Name indices = model.add_node(
      "Expand", {model.add_constant({kInt64, {2, 1, 1}, {1, -1}}), model.add_node("Shape", {gather_output})});
  const Name scatter_output =
      model.add_node("ScatterElements", {model.x, indices, gather_output}, {{"axis", int64_t{1}}});
  CHECK(run_reference(model.convert({scatter_output}), {make_pixel({1, 2, 3})})[0].values == Values{1, 3, 1});
}

TEST_CASE("a flattened head supports Slice and per-position constants") {
  Model model({1, 2, 2, 2});
  const Constant input{kFloat32, {1, 2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8}};
  const Name flat_head = model.add_node("Reshape", {model.x, model.add_ints({1, 2, -1})});
  const auto evaluate_output = [&](const Name& y) { return run_reference(model.convert({y}), {input})[0].values; };
  CHECK(evaluate_output(model.add_node("Slice", {flat_head, model.add_ints({1}), model.add_ints({-1}),
                                                 model.add_ints({2})})) == Values{2, 3, 6, 7});
  CHECK(evaluate_output(model.add_node("Mul", {flat_head, model.add_floats({1, 10, 100, 0})})) ==
        Values{1, 20, 300, 0, 5, 60, 700, 0});
  const Name conv_output = model.add_node("Conv", {model.add_node("Reshape", {flat_head, model.add_ints({1, 1, 2, 4})}),
                                                   model.add_constant(make_pixel({1}))});
  const Name rows = model.add_node("Reshape", {conv_output, model.add_ints({1, 2, 4})});
  const auto add_row_slice = [&](int64_t index) {
    return model.add_node("Slice", {rows, model.add_ints({index}), model.add_ints({index + 1}), model.add_ints({1})});
  };
  CHECK(evaluate_output(model.add_node("Add", {add_row_slice(0), add_row_slice(1)})) == Values{6, 8, 10, 12});
  CHECK(evaluate_output(model.add_floats({3, 1, 4})) == Values{3, 1, 4});
}

TEST_CASE("a head's anchors and strides may be computed from its size") {
  Model model({kDynamic, 1, kDynamic, kDynamic});
  const Name flat_head = model.add_node("Reshape", {model.x, model.add_ints({0, 1, -1})});
  const Name position_count =
      model.add_node("Gather", {model.add_node("Shape", {flat_head}), model.add_scalar(2, kInt64)});
  const Name anchors = model.add_cast(
      model.add_node("Range", {model.add_scalar(0, kInt64), position_count, model.add_scalar(1, kInt64)}), kFloat32);
  const Name strides = model.add_node("Expand", {model.add_scalar(8), model.add_node("Shape", {anchors})});
  const Constant input{kFloat32, {1, 1, 2, 2}, {10, 20, 30, 40}};
  CHECK(run_reference(model.convert({model.add_node("Add", {flat_head, anchors})}), {input})[0].values ==
        Values{10, 21, 32, 43});
  const Name sum =
      model.add_node("Add", {model.add_concat({flat_head, flat_head}, 2), model.add_concat({anchors, strides}, 0)});
  CHECK(run_reference(model.convert({sum}), {input})[0].values == Values{10, 21, 32, 43, 18, 28, 38, 48});
}

TEST_CASE("groups of channels that are folded into the batch are sampled with their own grids") {
  Model model({kDynamic, 2, kDynamic, kDynamic});
  const Name shape = model.add_node("Shape", {model.x});
  const Name batch = model.add_node("Slice", {shape, model.add_ints({0}), model.add_ints({1})});
  const Name size = model.add_node("Slice", {shape, model.add_ints({2}), model.add_ints({4})});
  const Name folded_batch = model.add_node("Mul", {batch, model.add_ints({2})});
  const Name corners = model.add_constant({kFloat32, {1, 2, 1, 1, 2}, {-1, -1, 1, 1}});
  const Name grids =
      model.add_node("Expand", {corners, model.add_concat({batch, model.add_ints({2}), size, model.add_ints({2})}, 0)});
  const Name sampled_output = model.add_node(
      "GridSample",
      {model.add_node("Reshape", {model.x, model.add_concat({folded_batch, model.add_ints({1}), size}, 0)}),
       model.add_node("Reshape", {grids, model.add_concat({folded_batch, size, model.add_ints({2})}, 0)})},
      {{"align_corners", int64_t{1}}});
  const format::Graph graph = model.convert({model.add_node("Reshape", {sampled_output, shape})});
  CHECK(run_reference(graph, {{kFloat32, {1, 2, 1, 3}, {1, 2, 3, 4, 5, 6}}})[0].values == Values{1, 1, 1, 6, 6, 6});
}

TEST_CASE("non-image inputs are supported") {
  SUBCASE("a scalar input is broadcast over the batch") {
    Model model({kDynamic, 1, kDynamic, kDynamic});
    model.graph.inputs.push_back({"strength", kFloat32, {}});
    const Name plane = model.add_node("Expand", {"strength", model.add_node("Shape", {model.x})});
    const format::Graph graph =
        model.convert({model.add_concat({model.add_node("Mul", {model.x, "strength"}), plane})});
    CHECK(run_reference(graph, {{kFloat32, {2, 1, 1, 2}, {1, 2, 3, 4}}, {kFloat32, {}, {5}}})[0].values ==
          Values{5, 10, 5, 5, 15, 20, 5, 5});
  }
  SUBCASE("a latent vector is reshaped to a feature map") {
    Model model({kDynamic, 4});
    const Name image = model.add_node("Conv", {model.add_node("Reshape", {model.x, model.add_ints({-1, 1, 2, 2})}),
                                               model.add_constant(make_pixel({2}))});
    CHECK(run_reference(model.convert({image}), {{kFloat32, {1, 4}, {1, 2, 3, 4}}})[0] ==
          Constant{kFloat32, {1, 1, 2, 2}, {2, 4, 6, 8}});
  }
}

TEST_CASE_FIXTURE(Model, "a decomposed quantizer converts to int8") {
  options = {.require_int8 = true};
  const Name scale = add_scalar(0.0078125);
  const auto add_clip = [&](const Name& value, double min, double max) {
    return add_node("Clip", {value, add_scalar(min), add_scalar(max)});
  };
  const Name scaled_input = add_node("Div", {x, scale});
  Name levels;
  double min = -128;
  SUBCASE("clamp, round") { levels = add_node("Round", {add_clip(scaled_input, -128, 127)}); }
  SUBCASE("with a straight-through estimator") {
    levels = add_clip(
        add_node("Add", {add_node("Sub", {add_node("Round", {scaled_input}), scaled_input}), scaled_input}), -128, 127);
  }
  SUBCASE("with a zero point") {
    levels = add_node(
        "Sub", {add_clip(add_node("Add", {add_node("Round", {scaled_input}), add_scalar(3)}), 0, 130), add_scalar(3)});
    min = -3;
  }
  SUBCASE("clamp, scale, floor") {
    levels = add_node(
        "Floor",
        {add_node("Add", {add_node("Mul", {add_clip(x, -1, 127 / 128.0), add_scalar(128)}), add_scalar(0.5)})});
  }
  Constant weights = make_noise({4, 4, 3, 3}, -127, 127);
  for (double& weight : weights.values) weight = static_cast<float>(std::round(weight)) * 0.003F;
  const Name decomposed_output = add_node("Conv", {add_node("Mul", {levels, scale}), add_constant(weights)});
  const Name qdq_output =
      add_node("Conv", {add_quantizer(add_clip(x, min / 128, 1), 0.0078125F), add_constant(weights)});
  const Constant input = make_noise({1, 4, 5, 6}, -2, 2);
  CHECK(is_close(run_reference(convert({decomposed_output}), {input})[0],
                 run_reference(convert({qdq_output}), {input})[0]));
}

TEST_CASE_FIXTURE(Model, "unquantized tensors remain float") {
  convert({add_node("Conv", {add_quantizer(x, 0.01F), add_constant(make_noise({4, 4, 1, 1}))})});
  CHECK(!are_all_layers_int8(*this));
  // Rounding the output to 8-bit pixel values does not count as a quantizer.
  options.allow_unquantized = false;
  const Name levels = add_node("Round", {add_node("Clip", {add_conv(x, 4, 4), add_scalar(0), add_scalar(255)})});
  CHECK(get_error_message({add_node("Div", {levels, add_scalar(255)})}) == Contains("never quantized"));
}

TEST_CASE("ConvInteger is int8 if its scale is a constant, and can be restored to float otherwise") {
  Model model({1, 2, kDynamic, kDynamic});
  const Name weights = model.add_constant({kUint8, {1, 2, 1, 1}, {130, 125}});
  const auto add_conv_integer = [&](const Name& quantized_input, const Name& scale, const Name& zero_point) {
    const Name accumulators =
        model.add_node("ConvInteger", {quantized_input, weights, zero_point, model.add_scalar(128, kUint8)});
    return model.add_node(
        "Mul", {model.add_cast(accumulators, kFloat32), model.add_node("Mul", {scale, model.add_scalar(0.25)})});
  };
  const Name static_scale = model.add_scalar(0.5);
  const Name static_zero_point = model.add_scalar(10, kUint8);
  const Name static_output = add_conv_integer(
      model.add_node("QuantizeLinear", {model.x, static_scale, static_zero_point}), static_scale, static_zero_point);
  CHECK(run_reference(model.convert({static_output}), {make_pixel({4.1, -2})})[0].values == Values{3.5});
  CHECK(describe_graph(model.convert({static_output})) == "Pointwise Divide Store | Conv Store:f");
  CHECK(are_all_layers_int8(model));

  model.graph.nodes.push_back({"DynamicQuantizeLinear", "", {model.x}, {"quantized", "scale", "zero_point"}});
  const Name dynamic_output = add_conv_integer("quantized", "scale", "zero_point");
  CHECK(model.get_error_message({dynamic_output}) == Contains("--calibrate"));
  model.options.restore_float_weights = true;
  CHECK(run_reference(model.convert({dynamic_output}), {make_pixel({4.125, -2})})[0].values == Values{3.5625});
}

TEST_CASE("FusedConv adds its residual before its activation") {
  Model model({1, 1, kDynamic, kDynamic});
  const Name y = model.add_node("FusedConv", {model.x, model.add_constant(make_pixel({-3})), "", model.x},
                                {{"activation", "LeakyRelu"}, {"activation_params", Values{0.5}}});
  CHECK(evaluate_row(model, y, {-1, 4}) == Values{2, -4});
}

TEST_CASE("half precision is computed in float32") {
  Model model({1, 1, kDynamic, kDynamic}, kFloat16);
  const Name y = model.add_node("Conv", {model.x, model.add_constant({kFloat16, {1, 1, 1, 1}, {0.5}})});
  CHECK(evaluate_row(model, model.add_cast(model.add_cast(y, kFloat32), kFloat16), {4099}) == Values{2049.5});
}

}  // namespace
}  // namespace octavo::testing
