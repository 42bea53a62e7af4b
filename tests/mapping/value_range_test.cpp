// The converter infers a model's value ranges by running it on test images.
#include "converter/mapping/value_range.h"

#include <doctest/doctest.h>

#include <string>

namespace octavo::testing {
namespace {

using namespace format;
using doctest::Contains;
using enum InstructionKind;

Instruction make_instruction(InstructionKind kind, float constant) {
  return {kind, {Operand::Kind::kConstant, {constant}}};
}

const Instruction kAddInput{kAdd, {Operand::Kind::kTensor, {}, 0}};

// One 3x3 depthwise convolution that mixes each pixel with its neighborhood's mean, followed by `instructions`.
Graph make_filter(float center_weight, float mean_weight, std::vector<Instruction> instructions) {
  Graph graph{"", {{"x", Storage::kFloat, 3}, {"y", Storage::kFloat, 3}}};
  const WindowParams window{3, 1, 1, 1, 1};
  Conv conv{.out_channels = 3, .group_count = 3, .window = {window, window}, .scale = {1, 1, 1}, .bias = {0, 0, 0}};
  for (int i = 0; i < 27; ++i) conv.float_weights.push_back(mean_weight / 9 + (i % 9 == 4 ? center_weight : 0));
  instructions.push_back({.tensor = 1});
  graph.nodes = {{"", std::move(conv), {0}, std::move(instructions)}};
  graph.inputs = {{"x", 0}};
  graph.outputs = {{"y", 1}};
  return graph;
}

// Subtracts small differences from the local mean. Like a trained network, it has a bias, and fails beyond its range.
Graph make_denoiser(float black, float white) {
  const float threshold = (white - black) / 10;
  return make_filter(-1, 1,
                     {make_instruction(kMin, threshold), make_instruction(kMax, -threshold), kAddInput,
                      make_instruction(kAdd, threshold / 50), make_instruction(kMax, black - threshold),
                      make_instruction(kMin, white + threshold)});
}

doctest::String describe_ranges(Graph graph, std::optional<ValueInterval> array_interval = {}) {
  converter::Report report;
  record_image_mapping(mapping::decide_value_ranges(graph, array_interval, 1, report), graph);
  return describe_image_mapping(graph).c_str();
}

void check_ranges(const doctest::String& actual, const std::string& input, const std::string& output) {
  CHECK(actual == Contains(("'x' is RGB as " + input).c_str()));
  CHECK(actual == Contains(("'y' is RGB as " + output).c_str()));
}

TEST_CASE("a denoiser's range is inferred as the one in which it reduces the error") {
  check_ranges(describe_ranges(make_denoiser(0, 1)), "0..1 (inferred from test images)", "0..1 (inferred");
  check_ranges(describe_ranges(make_denoiser(-1, 1)), "-1..1 (inferred from test images)", "-1..1 (inferred");
  check_ranges(describe_ranges(make_denoiser(0, 255)), "0..255 (inferred from test images)", "0..255 (inferred");
}

TEST_CASE("a range-invariant model defaults to an assumed 0..1") {
  check_ranges(describe_ranges(make_filter(1, 0, {})), "0..1 (assumed)", "0..1 (assumed)");
  // In 0..255 this brightening would vanish, and the result would be closer to the input.
  check_ranges(describe_ranges(make_filter(
                   0.3F, 0, {make_instruction(kMin, 0.15F), kAddInput, make_instruction(kMultiply, 0.98F)})),
               "0..1 (assumed)", "0..1 ");
}

TEST_CASE("the input and the output may have different ranges") {
  check_ranges(describe_ranges(make_filter(1, 0, {make_instruction(kMultiply, 255)})), "0..1 ", "0..255 ");
  check_ranges(describe_ranges(make_filter(1, 0, {make_instruction(kDivide, 255)})), "0..255 ", "0..1 ");
  check_ranges(describe_ranges(make_filter(0.5F, 0, {make_instruction(kAdd, 0.5F)})), "-1..1 ", "0..1 ");
}

TEST_CASE("an output that does not resemble the input gets the range in which it is a plausible image") {
  check_ranges(describe_ranges(make_filter(-1, 0, {make_instruction(kAdd, 255)})), "0..255 ", "0..255 ");
  const Graph tanh_graph =
      make_filter(-2, 0, {{kSigmoid}, make_instruction(kMultiply, 2), make_instruction(kSubtract, 1)});
  check_ranges(describe_ranges(tanh_graph), "-1..1 (assumed)", "-1..1 (inferred)");
}

TEST_CASE("a symmetric quantizer is read as -1..1 if only that gives an image") {
  Graph graph = make_filter(
      1, 0,
      {make_instruction(kMultiply, 127), {.kind = kRound, .qmin = -128, .qmax = 127}, make_instruction(kDivide, -127)});
  graph.nodes[0].op = Pointwise{};
  check_ranges(describe_ranges(graph), "-1..1 (inferred from test images)", "-1..1 ");
}

TEST_CASE("an output that is no image in any range is rejected, unless its range is stated") {
  for (Graph graph : {make_filter(1, -1, {}), make_filter(1, 0, {make_instruction(kMultiply, 1e6F)})}) {
    CHECK(describe_ranges(graph) ==
          Contains("is no image in 0..1, -1..1 or 0..255. Convert the model again with the --range"));
    graph.outputs[0].image = {.range = 2, .basis = MappingBasis::kStated};
    CHECK(describe_ranges(graph) == Contains("'y' is RGB as 0..2 (stated)"));
  }
}

TEST_CASE("example arrays determine the input range, or mark the input as a non-image") {
  check_ranges(describe_ranges(make_filter(1, 0, {}), {{-0.9, 1.1}}), "-1..1 (inferred from the example arrays)",
               "-1..1 ");
  const doctest::String latent_description =
      describe_ranges(make_filter(0.1F, 0, {make_instruction(kAdd, 0.5F)}), {{-4, 4}});
  CHECK(latent_description == Contains("the example arrays span -4..4"));
  CHECK(latent_description == Contains("'y' is RGB as 0..1 "));
}

TEST_CASE("an integer input that was calibrated on dark images keeps its range") {
  for (const float white : {1.F, 255.F}) {
    const float scale = 0.3F * white / 255;
    Graph graph{"", {{"x", Storage::kQuantized, 3, 0, scale}, {"y", Storage::kQuantized, 3, 0, 2 * scale}}};
    graph.nodes = {{"", Pointwise{}, {0}, {{.tensor = 1}}}};
    graph.inputs = {{"x", 0, ElementType::kInt8}};
    graph.outputs = {{"y", 1, ElementType::kInt8}};
    const std::string range = white == 1 ? "0..1 (inferred)" : "0..255 (inferred)";
    check_ranges(describe_ranges(graph), range, range);
  }
}

}  // namespace
}  // namespace octavo::testing
