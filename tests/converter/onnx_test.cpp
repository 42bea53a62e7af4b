// The ONNX importer, and the ONNX operator conformance tests.
#include <onnx/onnx_pb.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include "converter/lift/operators.h"
#include "format/error.h"
#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

using doctest::Contains;

source::Graph import_proto(const onnx::ModelProto& model) {
  const std::string bytes = model.SerializeAsString();
  return converter::import_model({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
}

onnx::ModelProto make_empty_model() {
  onnx::ModelProto model;
  model.add_opset_import()->set_version(21);
  model.mutable_graph()->set_name("test");
  return model;
}

Constant read_tensor(onnx::TensorProto tensor) {
  onnx::ModelProto model = make_empty_model();
  tensor.set_name("t");
  *model.mutable_graph()->add_initializer() = tensor;
  return import_proto(model).constants.at("t");
}

std::vector<double> read_raw_tensor(int type, int64_t element_count, const std::string& bytes) {
  onnx::TensorProto tensor;
  tensor.set_data_type(type);
  tensor.add_dims(element_count);
  tensor.set_raw_data(bytes);
  return read_tensor(tensor).values;
}

TEST_CASE("data types newer than the schema are read") {
  CHECK(read_raw_tensor(22, 3, "\x8f\x07") == std::vector<double>{-1, -8, 7});
  CHECK(read_raw_tensor(21, 2, "\x8f") == std::vector<double>{15, 8});
  CHECK(read_raw_tensor(10, 2, {"\x00\xbe\x01\x00", 4}) == std::vector<double>{-1.5, 0x1p-24});
  CHECK(read_raw_tensor(16, 1, "\xc0\x3f") == std::vector<double>{1.5});
  CHECK_THROWS_WITH_AS(read_raw_tensor(17, 1, "a"), Contains("8-bit integers"), Error);
  CHECK_THROWS_WITH_AS(read_raw_tensor(1, 2, "abcd"), Contains("1 values for the shape [2]"), Error);
  CHECK_THROWS_WITH_AS(read_raw_tensor(1, int64_t{1} << 40, ""), Contains("limit"), Error);
}

TEST_CASE("a model's functions are inlined, within a limit") {
  onnx::ModelProto model = make_empty_model();
  const auto initialize_node = [](onnx::NodeProto* node, const char* domain, const char* op, const char* input,
                                  const char* output) {
    node->set_domain(domain);
    node->set_op_type(op);
    node->add_input(input);
    node->add_output(output);
    node->add_attribute()->set_name("alpha");
    return node->mutable_attribute(0);
  };
  onnx::FunctionProto* function = model.add_functions();
  function->set_domain("local");
  function->set_name("Leak");
  function->add_input("in");
  function->add_output("out");
  initialize_node(function->add_node(), "", "LeakyRelu", "in", "out")->set_ref_attr_name("alpha");
  onnx::AttributeProto* alpha = initialize_node(model.mutable_graph()->add_node(), "local", "Leak", "x", "y");
  alpha->set_type(onnx::AttributeProto::FLOAT);
  alpha->set_f(0.25F);
  const source::Node node = import_proto(model).nodes.at(0);
  CHECK(node.op + node.inputs[0] + node.outputs[0] == "LeakyReluxy");
  CHECK(std::get<double>(node.attributes.at("alpha")) == 0.25);

  initialize_node(function->add_node(), "local", "Leak", "in", "again");
  CHECK_THROWS_WITH_AS(import_proto(model), Contains("nest deeper"), Error);
}

// Sets a field that the installed schema may lack.
void append_field(google::protobuf::MessageLite& message, int field_number, const std::string& payload) {
  const std::string header{static_cast<char>(field_number << 3 | 2), static_cast<char>(payload.size())};
  REQUIRE(message.MergeFromString(header + payload));
}

TEST_CASE("a function call resolves its overload and that overload's default attributes") {
  onnx::ModelProto model = make_empty_model();
  for (const float slope : {0.25F, 0.5F, 0.75F}) {
    onnx::FunctionProto& function = *model.add_functions();
    function.set_name("Leak");
    onnx::NodeProto& body = *function.add_node();
    body.set_op_type("LeakyRelu");
    body.add_attribute()->set_name("alpha");
    body.mutable_attribute(0)->set_ref_attr_name("slope");
    onnx::AttributeProto default_attribute;
    default_attribute.set_name("slope");
    default_attribute.set_type(onnx::AttributeProto::FLOAT);
    default_attribute.set_f(slope);
    append_field(function, 11, default_attribute.SerializeAsString());
    append_field(function, 13, slope == 0.5F ? "half" : std::to_string(slope));
  }
  onnx::NodeProto& call = *model.mutable_graph()->add_node();
  call.set_op_type("Leak");
  CHECK_THROWS_WITH_AS(import_proto(model), Contains("missing overload"), Error);
  append_field(call, 8, "half");
  CHECK(std::get<double>(import_proto(model).nodes.at(0).attributes.at("alpha")) == 0.5);
}

TEST_CASE("an opset above the supported maximum is rejected") {
  onnx::ModelProto model = make_empty_model();
  model.mutable_opset_import(0)->set_version(99);
  CHECK_THROWS_WITH_AS(import_proto(model), Contains("opset 99"), Error);
}

#ifdef ONNX_TEST_DATA

namespace fs = std::filesystem;

template <class Message>
Message parse_message(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  Message message;
  if (!message.ParseFromIstream(&file)) throw Error(ErrorKind::kUnsupported, "not a tensor");
  return message;
}

// The conformance tests pass every operand at run time and rarely use rank 4. This keeps the first operand (or all
// operands of a Concat) as a feature map and makes the others constants. An operand that is not a feature map is
// reshaped from the channels of a 1x1 input.
std::vector<Constant> adapt_inputs(source::Graph& graph, const fs::path& data_directory, bool has_axes) {
  const bool all_are_feature_maps = graph.nodes[0].op == "Concat";
  std::vector<Constant> feature_maps;
  int index = 0;
  for (const source::Input& input : std::exchange(graph.inputs, {})) {
    Constant value =
        read_tensor(parse_message<onnx::TensorProto>(data_directory / ("input_" + std::to_string(index++) + ".pb")));
    if (!feature_maps.empty() && !all_are_feature_maps) {
      graph.constants[input.name] = value;
      continue;
    }
    if (value.values.empty() || (has_axes && value.shape.empty())) {
      throw Error(ErrorKind::kUnsupported, "no feature map");
    }
    std::string name = input.name;
    if (value.shape.size() != 4 || !has_axes) {
      Shape shape = value.shape;
      if (!has_axes) shape.insert(shape.begin(), 1);
      value.shape = {shape[0], std::ssize(value.values) / shape[0], 1, 1};
      name += "_pixel";
      graph.constants[name + "_shape"] = {DataType::kInt64, {std::ssize(shape)}, {shape.begin(), shape.end()}};
      graph.nodes.insert(graph.nodes.begin(), {"Reshape", "", {name, name + "_shape"}, {input.name}});
    }
    graph.inputs.push_back({name, value.type, value.shape});
    feature_maps.push_back(value);
  }
  return feature_maps;
}

// Whether the operator is anything but element-wise.
bool needs_axes(const std::string& op) {
  const lift::OperatorProperties& properties = lift::get_operator_properties(op);
  return properties.is_layer || properties.is_channels_first || properties.changes_dimensions ||
         properties.changes_channels || op == "Transpose" || op == "Shape" || op == "Size" || op == "Range" ||
         op == "ReduceProd";
}

// Returns whether the outputs match. Throws an Error if the test case is unsupported.
bool run_operator_test(const fs::path& directory, std::string& op) {
  source::Graph graph = import_proto(parse_message<onnx::ModelProto>(directory / "model.onnx"));
  if (graph.nodes.size() != 1 || graph.inputs.empty()) throw Error(ErrorKind::kUnsupported, "not one operator");
  op = graph.nodes[0].op;
  const bool has_axes =
      op.ends_with("izeLinear") ? directory.string().find("axis") != std::string::npos : needs_axes(op);
  const fs::path data_directory = directory / "test_data_set_0";
  const std::vector<Constant> feature_maps = adapt_inputs(graph, data_directory, has_axes);
  converter::Report report;
  const std::vector<Constant> actual =
      run_reference(converter::convert(graph, {.allow_unquantized = true}, report), feature_maps);
  for (size_t i = 0; i < actual.size(); ++i) {
    Constant expected =
        read_tensor(parse_message<onnx::TensorProto>(data_directory / ("output_" + std::to_string(i) + ".pb")));
    if (!has_axes) expected.shape.insert(expected.shape.begin(), 1);
    // Half precision is computed in float32 and not rounded back.
    const double tolerance = expected.type == DataType::kFloat16    ? 1e-3
                             : expected.type == DataType::kBfloat16 ? 1e-2
                                                                    : 1e-5;
    if (!is_close(actual[i], expected, tolerance)) return false;
  }
  return true;
}

TEST_CASE("ONNX's operator tests pass or are rejected") {
  const std::set<std::string> excluded_tests = {
      // These expect bfloat16's bit patterns as uint16.
      "test_cast_FLOAT_to_BFLOAT16", "test_castlike_FLOAT_to_BFLOAT16_expanded",
      // Its float64 values exceed the range of float32.
      "test_operator_addconstant",
      // These apply align_corners to a fractional output size. PyTorch and ONNX Runtime use the integer size.
      "test_resize_downsample_scales_linear_align_corners", "test_resize_downsample_scales_cubic_align_corners"};
  std::set<std::string> operators;
  int executed_count = 0;
  for (const char* suite : {"node", "pytorch-converted", "pytorch-operator"}) {
    for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(ONNX_TEST_DATA) / suite)) {
      const std::string name = entry.path().filename().string();
      if (excluded_tests.contains(name)) continue;
      std::string op;
      try {
        const bool is_correct = run_operator_test(entry.path(), op);
        CHECK_MESSAGE(is_correct, name);
        operators.insert(op);
        ++executed_count;
      } catch (const Error&) {
        continue;
      }
    }
  }
  // The counts for ONNX 1.12's tests. They detect a regression that rejects more cases.
  CHECK(executed_count >= 462);
  CHECK(operators.size() >= 94);
}

#endif

}  // namespace
}  // namespace octavo::testing
