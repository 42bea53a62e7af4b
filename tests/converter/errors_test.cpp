// A model that cannot be converted gets an error message with the node, the cause and the remedy.
#include <cmath>

#include "converter/aimet.h"
#include "format/error.h"
#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

using doctest::Contains;

TEST_CASE_FIXTURE(Model, "all unsupported nodes are listed at once, except dead nodes") {
  add_node("TopK", {x});
  const Name sine = add_node("Sin", {x});
  const Name flip_output = add_node("Slice", {x, add_ints({-1}), add_ints({-1000}), add_ints({3}), add_ints({-1})});
  const doctest::String message = get_error_message({add_node("Trilu", {add_node("Relu", {sine}), flip_output})});
  for (const char* fragment : {"'Sin1' (Sin)", "(Trilu)", "'Slice2' (Slice): steps is -1"}) {
    CHECK(message == Contains(fragment));
  }
  CHECK(message != Contains("Relu"));
  CHECK(message != Contains("TopK"));
}

TEST_CASE_FIXTURE(Model, "the error suggests --outputs tensors at which to truncate the graph") {
  graph.inputs.push_back({"threshold", DataType::kFloat32, {1}});
  const Name scores = add_conv(x, 4, 2);
  const Name boxes = add_conv(x, 4, 4);
  const Name nms_output = add_node("NonMaxSuppression", {boxes, add_node("Sin", {scores}), "threshold"});
  CHECK(get_error_message({nms_output}) == Contains(("--outputs '" + scores + "' '" + boxes + "'").c_str()));
  options.outputs = {scores, boxes};
  const format::Graph truncated_graph = convert({nms_output});
  CHECK(truncated_graph.inputs.size() == 1);
  CHECK(truncated_graph.outputs.at(1).name == boxes);
  options.outputs = {"nowhere"};
  CHECK(get_error_message({nms_output}) == Contains("no tensor 'nowhere'"));
}

TEST_CASE_FIXTURE(Model, "unknown attributes and extra inputs are rejected") {
  const Name quantized_input = add_node("QuantizeLinear", {x, add_scalar(0.5)});
  const Name zero_point = add_scalar(0, DataType::kUint8);
  const std::vector<std::pair<std::string, std::vector<Name>>> nodes{
      {"Relu", {x}},
      {"Add", {x, x}},
      {"Conv", {x, add_weights({4, 4, 1, 1}), add_floats({1, 2, 3, 4})}},
      {"GlobalAveragePool", {x}},
      {"Transpose", {add_floats({1, 2})}},
      {"QLinearSigmoid", {quantized_input, add_scalar(0.5), zero_point, add_scalar(0.5), zero_point}}};
  for (auto [op_type, inputs] : nodes) {
    CHECK(get_error_message({add_node(op_type, inputs)}) == "");
    CHECK(get_error_message({add_node(op_type, inputs, {{"novel", int64_t{0}}})}) == Contains("attribute 'novel'"));
    inputs.push_back(add_scalar(1));
    CHECK(get_error_message({add_node(op_type, inputs)}) == Contains(("input '" + inputs.back() + "'").c_str()));
  }
  CHECK(get_error_message({add_node("Gelu", {x}, {{"approximate", "sigmoid"}})}) ==
        Contains("'sigmoid' is not supported"));
  CHECK(get_error_message({add_node("DepthToSpace", {x}, {{"blocksize", int64_t{2}}, {"mode", "RDC"}})}) ==
        Contains("'RDC'"));
}

TEST_CASE_FIXTURE(Model, "messages name element types and source layers") {
  CHECK(get_error_message({add_node("QuantizeLinear", {x, add_scalar(0.5), add_scalar(0, DataType::kInt16)})}) ==
        Contains("has type int16"));
  const Name y = add_node("CumSum", {x});
  graph.nodes.back().description = "layer 'body.3' (cumsum)";
  CHECK(get_error_message({y}) == Contains("layer 'body.3' (cumsum): this operator"));
}

TEST_CASE_FIXTURE(Model, "control characters in names are escaped") {
  const Name y = add_node("Bad\x1b[2J", {x});
  graph.nodes[0].name = "two\nlines\xff";
  CHECK(std::string(get_error_message({y}).c_str()).find_first_of("\x1b\n\xff") == std::string::npos);
}

TEST_CASE_FIXTURE(Model, "missing, untrained and dynamic quantization are rejected") {
  options.allow_unquantized = false;
  CHECK(get_error_message({add_conv(x, 4, 4)}) == Contains("never quantized"));
  CHECK(get_error_message({add_quantizer(add_conv(add_quantizer(x, 1, 0), 4, 4), 1, 0)}) ==
        Contains("observers never ran"));
  CHECK(get_error_message({add_quantizer(add_conv(add_quantizer(x, 1, 0), 4, 4), 0.3F, 0)}) == "");
  CHECK(get_error_message({add_quantizer(x, NAN)}) == Contains("NaN"));
  CHECK(get_error_message({add_quantizer(x, 0)}) == Contains("never saw data"));
  CHECK(get_error_message({add_node("DynamicQuantizeLinear", {x})}) == Contains("dynamically quantized"));
  CHECK(get_error_message({add_node("QuantizeLinear", {x, add_node("ReduceMax", {x})})}) ==
        Contains("dynamic quantization"));
}

TEST_CASE_FIXTURE(Model, "require_int8 names each float convolution") {
  options.require_int8 = true;
  const Name first_conv = add_conv(add_quantizer(x, 0.01F), 4, 4);
  CHECK(get_error_message({first_conv}) == "");
  const Name second_conv = add_conv(first_conv, 4, 4);
  CHECK(get_error_message({second_conv}) == Contains(("'" + second_conv + "': its input is not quantized").c_str()));
}

TEST_CASE_FIXTURE(Model, "malformed graphs are rejected") {
  CHECK(get_error_message({"nowhere"}) == Contains("no node produces"));
  CHECK(get_error_message({add_conv(x, 3, 4)}) == Contains("require 3 input channels, but the input has 4"));
  CHECK(get_error_message({add_node("Conv", {x})}) == Contains("required input 1 is missing"));
  CHECK(get_error_message({add_transpose(x, {0, 1, 1, 2})}) == Contains("not a permutation"));
  CHECK(get_error_message({add_node("Gather", {x, add_ints({4})}, {{"axis", int64_t{1}}})}) ==
        Contains("out of range"));
  CHECK(get_error_message({add_node("MaxPool", {x}, {{"kernel_shape", "3"}})}) == Contains("wrong type"));
  graph.nodes.push_back({"Relu", "", {"circle"}, {"circle"}});
  CHECK(get_error_message({"circle"}) == Contains("its own result"));
  CHECK(get_error_message({add_node("Relu", {"Relu99"})}) == Contains("which no node produces"));
}

TEST_CASE_FIXTURE(Model, "unrepresentable layouts and batch operations are rejected") {
  CHECK(get_error_message({add_conv(x, 4, 4), add_conv(add_transpose(x, {0, 1, 3, 2}), 4, 4)}) ==
        Contains("swaps the height and width"));
  CHECK(get_error_message({add_conv(add_transpose(x, {0, 1, 3, 2}), 4, 4)}) == Contains("4 channels, width, height]"));
  CHECK(get_error_message({add_conv(add_concat({x, x}, 0), 4, 4)}) == Contains("batch"));
  const Name rank5 = add_node("Unsqueeze", {x, add_ints({1})});
  CHECK(get_error_message({add_concat({rank5, rank5}, 4)}) == Contains("4 dimensions"));
}

TEST_CASE_FIXTURE(Model, "constant folding has a memory limit") {
  const auto get_folding_error = [&](const Name& huge_constant) {
    return get_error_message({add_node("Add", {x, add_node("ReduceMax", {huge_constant})})});
  };
  CHECK(get_folding_error(add_node("Expand", {add_floats({1, 2}), add_ints({1 << 20, 1 << 20, 2})})) ==
        Contains("limit"));
  CHECK(get_folding_error(add_node("Tile", {add_floats({1, 2}), add_ints({int64_t{1} << 40})})) == Contains("limit"));
  CHECK(get_folding_error(add_node("Range", {add_scalar(0), add_scalar(1e15), add_scalar(1)})) == Contains("limit"));
  Name doubled_constant = add_floats({1, 2});
  Name size = add_node("Shape", {x});
  Name feature_map = x;
  for (int i = 0; i < 60; ++i) {
    doubled_constant = add_concat({doubled_constant, doubled_constant}, 0);
    size = add_node("Add", {size, size});
    feature_map = add_concat({feature_map, feature_map});
  }
  CHECK(get_folding_error(doubled_constant) == Contains("limit"));
  CHECK(get_error_message({add_node("Reshape", {x, size})}) == Contains("limit"));
  CHECK(get_error_message({feature_map}) == Contains("limits"));
}

TEST_CASE_FIXTURE(Model, "corrupt or mismatched encodings are rejected") {
  add_node("Relu", {x});
  const auto apply_json = [&](const std::string& json) { converter::apply_encodings(graph, json, report); };
  CHECK_THROWS_WITH_AS(apply_json("{\"encodings\": ["), Contains("not valid AIMET JSON"), Error);
  CHECK_THROWS_WITH_AS(apply_json(std::string(100000, '[')), Contains("nests deeper"), Error);
  CHECK_THROWS_WITH_AS(apply_json(R"({"encodings": [{"name": "other", "output_dtype": "int8", "y_scale": 1}]})"),
                       Contains("no encoding names a tensor"), Error);
}

}  // namespace
}  // namespace octavo::testing
