// Wide layers on a small image, which the planner divides by output channels. The random graphs are too narrow for
// that.
#include <doctest/doctest.h>

#include <algorithm>

#include "runtime/plan/schedule.h"
#include "tests/random/compare.h"

namespace octavo::testing {
namespace {

using namespace format;

constexpr Size kImageSize{9, 7};

TensorId add_tensor(Graph& graph, Storage storage, int32_t channel_count) {
  const int32_t zero_point = storage == Storage::kQuantized ? 128 : 0;
  graph.tensors.push_back({std::to_string(graph.tensors.size()), storage, channel_count, zero_point});
  return static_cast<TensorId>(graph.tensors.size()) - 1;
}

// Returns the quantized result, which is stored after `instructions`.
TensorId add_convolution(Graph& graph, Random& random, TensorId input, int32_t channel_count,
                         std::vector<Instruction> instructions = {}) {
  const WindowParams window{3, 1, 1, 1, 1};
  const int32_t tap_count = 9 * graph.tensors[input].channel_count;
  Conv conv{channel_count, 1, {window, window}};
  for (int32_t i = 0; i < channel_count * tap_count; ++i)
    conv.weights.push_back(static_cast<int8_t>(random.draw_int(-30, 30)));
  conv.scale.assign(channel_count, 2.F / static_cast<float>(400 + tap_count));
  conv.bias.assign(channel_count, 0);
  const TensorId result = add_tensor(graph, Storage::kQuantized, channel_count);
  instructions.push_back({.tensor = result});
  graph.nodes.push_back({"conv", std::move(conv), {input}, std::move(instructions)});
  return result;
}

// A residual block whose skip connection is float, with a channel count that no kernel's width divides.
GraphTestCase make_residual_case() {
  constexpr int32_t kChannelCount = 261;  // the direct algorithm divides only weights that exceed the L2 cache
  GraphTestCase test_case;
  Graph& graph = test_case.graph;
  Random random(1);
  const TensorId input = add_tensor(graph, Storage::kQuantized, 40);
  const TensorId skip = add_tensor(graph, Storage::kFloat, kChannelCount);
  TensorId tensor = add_convolution(graph, random, input, kChannelCount, {{.tensor = skip}});
  tensor = add_convolution(graph, random, tensor, 192);
  const Instruction add_skip{InstructionKind::kAdd, {.kind = Operand::Kind::kTensor, .tensor = skip}};
  tensor = add_convolution(graph, random, tensor, kChannelCount, {add_skip});
  tensor = add_convolution(graph, random, tensor, 5);
  graph.inputs = {{"x", input, ElementType::kUint8, Layout::kChannelsLast}};
  graph.outputs = {{"y", tensor, ElementType::kUint8, Layout::kChannelsLast}};
  test_case.inputs = {make_random_array(random, ElementType::kUint8, kImageSize, 40)};
  test_case.outputs = reference::run_graph(graph, test_case.inputs);
  return test_case;
}

TEST_CASE("layers that are divided by output channels match the reference bit for bit") {
  const GraphTestCase test_case = make_residual_case();
  for (const ops::Isa isa : ops::get_all_isas()) {
    if (!ops::is_available(isa)) continue;
    const engine::Program program(test_case.graph, isa);
    for (const int thread_count : {2, 7}) {
      const engine::PlanRequest request{
          .input_sizes = {kImageSize}, .thread_count = thread_count, .machine = {1024, 1024, 0}};
      const auto is_divided = [](const engine::Phase& phase) { return phase.tiling.channel_part_count > 1; };
      CHECK(std::ranges::any_of(engine::Plan(program, request).schedule().phases, is_divided));
      CHECK(check_run(test_case, program, request, thread_count) == "");
    }
  }
}

}  // namespace
}  // namespace octavo::testing
