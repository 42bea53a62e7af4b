// Attention at the shapes of real networks and at the limits, which the random graphs are too small for.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/random/compare.h"
#include "tests/random/random.h"

namespace octavo::testing {
namespace {

using namespace format;

struct Shape {
  Size query_size;
  Size key_size;
  int32_t channel_count;
};

// The inputs are uniformly distributed integers in either storage, so that both paths can get the same values.
GraphTestCase make_attention_case(const Operator& op, Shape shape, Storage storage,
                                  std::array<int32_t, 3> zero_points = {128, 77, 140}) {
  GraphTestCase test_case;
  Graph& graph = test_case.graph;
  Random random(1);
  const bool is_quantized = storage == Storage::kQuantized;
  for (TensorId id = 0; id < 3; ++id) {
    const std::string name = std::to_string(id);
    graph.tensors.push_back({name, storage, shape.channel_count, is_quantized ? zero_points[id] : 0});
    graph.inputs.push_back(
        {name, id, is_quantized ? ElementType::kUint8 : ElementType::kFloat32, Layout::kChannelsLast});
    const Size size = id == 0 ? shape.query_size : shape.key_size;
    std::vector<uint8_t> bytes(size_t{1} * size.y * size.x * shape.channel_count);
    std::vector<float> values;
    for (uint8_t& byte : bytes) {
      byte = static_cast<uint8_t>(random.draw_index(256));
      values.push_back(static_cast<float>(byte - zero_points[id]));
    }
    test_case.inputs.push_back(is_quantized ? reference::Array{size, bytes}
                                            : reference::Array::from_values(size, values));
  }
  graph.tensors.push_back({"result", Storage::kFloat, shape.channel_count});
  graph.nodes = {{"attention", op, {0, 1, 2}, {{.tensor = 3}}}};
  graph.outputs = {{"result", 3, ElementType::kFloat32, Layout::kChannelsLast}};
  test_case.outputs = reference::run_graph(graph, test_case.inputs);
  return test_case;
}

void check_all_isas(const GraphTestCase& test_case) {
  for (const ops::Isa isa : ops::get_all_isas()) {
    if (ops::is_available(isa)) CHECK(check_schedules(test_case, isa, 0) == "");
  }
}

// Both paths equal the reference, and they differ by less than the rounding of an 8-bit result.
void check_both_paths(const Operator& op, Shape shape, std::array<int32_t, 3> zero_points = {128, 77, 140}) {
  const GraphTestCase integer_case = make_attention_case(op, shape, Storage::kQuantized, zero_points);
  const GraphTestCase float_case = make_attention_case(op, shape, Storage::kFloat, zero_points);
  check_all_isas(integer_case);
  check_all_isas(float_case);
  const std::vector<float> expected = float_case.outputs[0].get_values<float>();
  const std::vector<float> actual = integer_case.outputs[0].get_values<float>();
  float max_error = 0;
  for (size_t i = 0; i < expected.size(); ++i) max_error = std::max(max_error, std::abs(actual[i] - expected[i]));
  CHECK(max_error < 0.5F);
}

WindowAttention make_windows(AttentionWindow y, AttentionWindow x, size_t head_count, float scale) {
  WindowAttention op{.window = {y, x}, .scale = std::vector(head_count, scale), .is_bias_relative = true};
  op.bias.resize(head_count * (y.query_count + y.key_count - 1) * (x.query_count + x.key_count - 1));
  Random random(2);
  for (float& bias : op.bias) bias = random.draw_float(-4, 4);
  return op;
}

TEST_CASE("shifted windows of 8x8 with heads of 10 channels") {
  const AttentionWindow window{8, -4, 8, 8, -4};
  const WindowAttention op = make_windows(window, window, 6, 1e-4F);
  check_both_paths(op, {{16, 24}, {16, 24}, 60});
  check_both_paths(op, {{16, 24}, {16, 24}, 60}, {3, 255, 0});
}

TEST_CASE("rectangular windows with heads of 53 channels and saturating scores") {
  check_both_paths(make_windows({8, -4, 8, 8, -4}, {32, -16, 32, 32, -16}, 2, 1e-2F), {{8, 32}, {8, 32}, 106});
}

TEST_CASE("overlapping keys with zero padding") {
  const AttentionWindow window{16, 0, 24, 16, -4};
  WindowAttention op = make_windows(window, window, 1, 1e-4F);
  op.border = WindowAttention::Border::kZeros;
  check_both_paths(op, {{16, 32}, {16, 32}, 30});
}

TEST_CASE("keys at half the resolution") {
  const AttentionWindow window{22, 0, 11, 11, 0};
  check_both_paths(make_windows(window, window, 2, 1e-4F), {{22, 22}, {11, 11}, 14});
}

TEST_CASE("equal scores and extreme values do not overflow at any key count") {
  for (const Size key_size : {Size{32, 32}, Size{25, 41}, Size{32, 64}, Size{3, 683}, Size{64, 64}}) {
    CAPTURE(key_size.x);
    const WindowAttention op{.window = {{0}, {0}}, .scale = {0}};
    GraphTestCase test_case = make_attention_case(op, {{2, 3}, key_size, 2}, Storage::kQuantized, {128, 128, 0});
    std::ranges::fill(test_case.inputs[2].bytes, 255);
    test_case.outputs = reference::run_graph(test_case.graph, test_case.inputs);
    CHECK(test_case.outputs[0].get_values<float>()[0] == doctest::Approx(255).epsilon(1e-6));
    check_all_isas(test_case);
  }
}

TEST_CASE("channel attention over the image, over phases and over windows") {
  ChannelAttention op{.scale = {20, -3}, .is_normalized = true, .query_epsilon = 1e-12F, .key_epsilon = 1e-12F};
  check_both_paths(op, {{3, 301}, {3, 301}, 62});
  op.period = {8, 8};
  check_both_paths(op, {{16, 80}, {16, 80}, 32});
  op.grouping = ChannelAttention::Grouping::kWindows;
  check_both_paths(op, {{16, 24}, {16, 24}, 32});
}

}  // namespace
}  // namespace octavo::testing
