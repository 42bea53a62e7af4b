// The inputs of discontinuous operators must be bit-identical to those in the source framework.
#include <cmath>
#include <functional>

#include "tests/converter/model.h"

namespace octavo::testing {
namespace {

const Shape kOneChannel{1, 1, kDynamic, kDynamic};

// function(0), function(1), ...
Values tabulate_function(int value_count, const std::function<double(float)>& function = std::identity()) {
  Values values(value_count);
  for (int i = 0; i < value_count; ++i) values[i] = function(static_cast<float>(i));
  return values;
}

TEST_CASE("Floor and Cast recover each 8-bit level from level / 255") {
  Model model(kOneChannel);
  const Name scaled_input = model.add_node("Mul", {model.x, model.add_scalar(255)});
  const Values input = tabulate_function(256, [](float level) { return level / 255; });
  CHECK(evaluate_row(model, model.add_node("Floor", {scaled_input}), input) == tabulate_function(256));
  CHECK(evaluate_row(model, model.add_node("Ceil", {scaled_input}), input) == tabulate_function(256));
  CHECK(evaluate_row(model, model.add_cast(scaled_input, DataType::kInt32), input) == tabulate_function(256));
  CHECK(evaluate_row(model, model.add_cast(scaled_input, DataType::kUint8), input) == tabulate_function(256));
}

TEST_CASE("a division before Floor is not a multiplication by the reciprocal") {
  Model model(kOneChannel);
  const Values expected = tabulate_function(256, [](float index) { return std::floor(index / 41); });
  // `levels` matches the pattern of a decomposed quantizer.
  const Name levels =
      model.add_node("Clip", {model.add_node("Round", {model.x}), model.add_scalar(0), model.add_scalar(255)});
  for (const Name& index : {model.x, levels, model.add_quantizer(model.x, 1, 0)}) {
    CHECK(evaluate_row(model, model.add_node("Floor", {model.add_node("Div", {index, model.add_scalar(41)})}),
                       tabulate_function(256)) == expected);
  }
}

TEST_CASE("integer Div, Mod and Mul are exact") {
  Model model(kOneChannel);
  const Name integers = model.add_cast(model.x, DataType::kInt64);
  const auto add_integer_op = [&](const char* op, const Name& input, double operand) {
    return model.add_node(op, {input, model.add_scalar(operand, DataType::kInt64)});
  };
  CHECK(evaluate_row(model, add_integer_op("Div", integers, 41), {-42, -40, 40, 41, 82}) == Values{-1, 0, 0, 1, 2});
  CHECK(evaluate_row(model, add_integer_op("Mod", integers, 41), {-42, -40, 40, 41, 82}) == Values{40, 1, 40, 0, 0});
  CHECK(evaluate_row(model, add_integer_op("Add", add_integer_op("Mul", integers, 41), 1), tabulate_function(256)) ==
        tabulate_function(256, [](float index) { return index * 41 + 1; }));
}

TEST_CASE("Mod of floats is exact where the quotient rounds up to an integer") {
  Model model(kOneChannel);
  const Name remainder = model.add_node("Mod", {model.x, model.add_scalar(0.1F)}, {{"fmod", int64_t{1}}});
  CHECK(evaluate_row(model, remainder, tabulate_function(64)) ==
        tabulate_function(64, [](float value) { return std::fmod(value, 0.1F); }));
}

TEST_CASE("Round and Floor are exact from 2^22 up") {
  Model model(kOneChannel);
  const Values input{4194305, 5000001.5, -5000000.5, 16777215, -9000001, 0x1p40, HUGE_VAL};
  CHECK(evaluate_row(model, model.add_node("Round", {model.x}), input) ==
        Values{4194305, 5000002, -5000000, 16777215, -9000001, 0x1p40, HUGE_VAL});
  CHECK(evaluate_row(model, model.add_node("Floor", {model.x}), input) ==
        Values{4194305, 5000001, -5000001, 16777215, -9000001, 0x1p40, HUGE_VAL});
}

TEST_CASE("a sum of integers over pixels is an integer") {
  Model model(kOneChannel);
  const Name sum = model.add_node("ReduceSum", {model.x, model.add_ints({2, 3})});
  for (int one_count = 1; one_count <= 41; ++one_count) {
    const Values mask =
        tabulate_function(41, [&](float index) { return index < static_cast<float>(one_count) ? 1 : 0; });
    CHECK(evaluate_row(model, sum, mask) == Values{static_cast<double>(one_count)});
  }
}

TEST_CASE("every comparison with NaN is false") {
  Model model(kOneChannel);
  const auto evaluate_comparison = [&](const char* op) {
    return evaluate_row(model, model.add_node(op, {model.x, model.add_scalar(1)}), {NAN, 0, 1, 2});
  };
  CHECK(evaluate_comparison("GreaterOrEqual") == Values{0, 0, 1, 1});
  CHECK(evaluate_comparison("LessOrEqual") == Values{0, 1, 1, 0});
  CHECK(evaluate_row(model, model.add_node("ThresholdedRelu", {model.x}), {NAN, -HUGE_VAL, 2}) == Values{0, 0, 2});
}

TEST_CASE("a lookup table compares with a dequantized constant in float32") {
  Model model(kOneChannel);
  const Name level =
      model.add_node("DequantizeLinear", {model.add_scalar(3, DataType::kUint8), model.add_scalar(0.1F)});
  const Name is_level = model.add_node("Equal", {model.add_quantizer(model.x, 0.1F, 0), level});
  CHECK(evaluate_row(model, model.add_quantizer(model.add_cast(is_level, DataType::kFloat32), 0.5F, 0),
                     {0.2, 0.3, 0.4}) == Values{0, 1, 0});
}

TEST_CASE("GridSample rounds before it reflects in ONNX, and afterwards in PyTorch") {
  Model model(kOneChannel);
  const Name grid = model.add_constant({DataType::kFloat32, {1, 1, 4, 2}, {-1.25, 0, 1.25, 0, 1.5, 0, -1.5, 0}});
  const auto evaluate_grid_sample = [&](const char* rule) {
    const Attributes attributes{{"mode", "nearest"}, {"padding_mode", "reflection"}, {"rule", rule}};
    return evaluate_row(model, model.add_node("GridSample", {model.x, grid}, attributes), tabulate_function(8));
  };
  CHECK(evaluate_grid_sample("onnx") == Values{1, 7, 5, 1});
  CHECK(evaluate_grid_sample("pytorch") == Values{0, 6, 6, 2});
}

TEST_CASE("Pow matches std::pow for zero, negative bases and integer operands") {
  Model model(kOneChannel);
  CHECK(evaluate_row(model, model.add_node("Pow", {model.x, model.x}), {0, 1, 2, 3, 5, -1, -2}) ==
        Values{1, 1, 4, 27, 3125, -1, 0.25});
  CHECK(std::isnan(evaluate_row(model, model.add_node("Pow", {model.x, model.x}), {-0.5})[0]));
  CHECK(evaluate_row(model, model.add_node("Pow", {model.add_scalar(2), model.x}), tabulate_function(16)) ==
        tabulate_function(16, [](float exponent) { return std::exp2(exponent); }));
  CHECK(evaluate_row(model, model.add_node("Pow", {model.x, model.add_scalar(0.45)}), {0, 1}) == Values{0, 1});
  CHECK(evaluate_row(model, model.add_node("Pow", {model.x, model.add_scalar(11)}), {-2, 3}) == Values{-2048, 177147});
}

}  // namespace
}  // namespace octavo::testing
