// Builds small source graphs, converts them and runs them on the reference interpreter.
#pragma once

#include <doctest/doctest.h>

#include <random>

#include "converter/convert.h"
#include "converter/source/arrays.h"

namespace octavo::testing {

using source::Constant;
using source::DataType;
using source::kDynamic;
using source::Shape;
using Name = std::string;
using Values = std::vector<double>;
using Attributes = std::map<std::string, source::Attribute>;

class Model {
 public:
  explicit Model(const Shape& input_shape = {1, 4, kDynamic, kDynamic}, DataType type = DataType::kFloat32);

  source::Graph graph;
  converter::Options options{.allow_unquantized = true};
  converter::Report report;
  const Name x = "x";

  Name add_node(const std::string& op_type, const std::vector<Name>& inputs, const Attributes& attributes = {});
  Name add_constant(const Constant& value);
  Name add_scalar(double value, DataType type = DataType::kFloat32) { return add_constant({type, {}, {value}}); }
  Name add_ints(const Shape& values);
  Name add_floats(const std::vector<double>& values);
  Constant make_noise(const Shape& shape, double min = -1, double max = 1);

  // QuantizeLinear to uint8, then DequantizeLinear.
  Name add_quantizer(const Name& input, float scale, int zero_point = 128);
  // Random int8 weights with one scale per entry of the axis.
  Name add_weights(const Shape& shape, int64_t axis = 0);
  Name add_conv(const Name& input, int64_t input_channel_count, int64_t output_channel_count, int64_t kernel_size = 3);
  Name add_transpose(const Name& input, const Shape& permutation) {
    return add_node("Transpose", {input}, {{"perm", permutation}});
  }
  Name add_concat(const std::vector<Name>& inputs, int64_t axis = 1) {
    return add_node("Concat", inputs, {{"axis", axis}});
  }
  Name add_cast(const Name& input, DataType type) {
    return add_node("Cast", {input}, {{"to", static_cast<int64_t>(type)}});
  }
  Name add_pixel_shuffle(const Name& input) {
    return add_node("DepthToSpace", {input}, {{"blocksize", int64_t{2}}, {"mode", "CRD"}});
  }

  format::Graph convert(const std::vector<Name>& outputs);
  // Returns the conversion's error message, or "" if it succeeds.
  doctest::String get_error_message(const std::vector<Name>& outputs);
  // Checks that the optimized and unoptimized graphs give the same result, and returns describe_graph() of the former.
  std::string check_optimization(const std::vector<Name>& outputs);

 private:
  std::mt19937 random_engine_{1};
};

// Lists each node's operator and epilogue instructions, as in "Pointwise Divide Store | Conv Max Store". "Store:f"
// stores floats.
std::string describe_graph(const format::Graph& graph);

// Arrays are in their ports' layouts, with the batch first.
std::vector<Constant> run_reference(const format::Graph& graph, const std::vector<Constant>& inputs);

// Converts a single-channel model and runs it on one row of values.
Values evaluate_row(Model& model, const Name& output, const Values& row);

// True if the shapes are equal and the values differ by at most tolerance * (1 + |expected|).
bool is_close(const Constant& actual, const Constant& expected, double tolerance = 1e-5);

}  // namespace octavo::testing
