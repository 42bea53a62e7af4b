#include <doctest/doctest.h>
#include <oneapi/dnnl/dnnl.h>

#include <cmath>
#include <fstream>
#include <random>

#include "octavo/onednn.h"
#include "ops/conv/convolution.h"
#include "runtime/api/arrays.h"
#include "runtime/run/run.h"
#include "tests/random/compare.h"
#include "tests/robustness/allocator.h"

namespace octavo::testing {
namespace {

using format::WindowParams;

struct LayerShape {
  std::vector<int> input_channel_counts;
  int output_count = 0;
  format::PerAxis<WindowParams> window;
  int group_count = 1;
  format::Size size{23, 131};
};

constexpr WindowParams kWindow3{3, 1, 1, 1, 1};
const LayerShape kTypicalLayer{{32}, 32, {kWindow3, kWindow3}};

GraphTestCase make_case(const LayerShape& layer) {
  std::mt19937 generator(layer.output_count);
  const auto generate_noise = [&](size_t value_count) {
    std::vector<float> values(value_count);
    for (float& value : values) value = static_cast<float>(generator() % 20001) / 10000 - 1;
    return values;
  };
  GraphTestCase test_case;
  format::Graph& graph = test_case.graph;
  format::Node node{"conv"};
  size_t channel_count = 0;
  for (const int input_channel_count : layer.input_channel_counts) {
    const auto id = static_cast<format::TensorId>(graph.tensors.size());
    graph.tensors.push_back({"x" + std::to_string(id), format::Storage::kFloat, input_channel_count});
    graph.inputs.push_back({graph.tensors.back().name, id});
    node.inputs.push_back(id);
    test_case.inputs.push_back(reference::Array::from_values(
        layer.size, generate_noise(size_t{1} * layer.size.y * layer.size.x * input_channel_count)));
    channel_count += input_channel_count;
  }
  const size_t reduction_size = channel_count / layer.group_count * layer.window.y.kernel * layer.window.x.kernel;
  // The scale normalizes every layer's results to a magnitude of about 1, so one tolerance suffices.
  node.op = format::Conv{.out_channels = layer.output_count,
                         .group_count = layer.group_count,
                         .window = layer.window,
                         .float_weights = generate_noise(reduction_size * layer.output_count),
                         .scale = std::vector(layer.output_count, 1 / std::sqrt(static_cast<float>(reduction_size))),
                         .bias = generate_noise(layer.output_count)};
  const auto output = static_cast<format::TensorId>(graph.tensors.size());
  graph.tensors.push_back({"y", format::Storage::kFloat, layer.output_count});
  graph.outputs.push_back({"y", output});
  node.epilogue = {{.tensor = output}};
  graph.nodes.push_back(node);
  test_case.outputs = reference::run_graph(graph, test_case.inputs);
  return test_case;
}

engine::Program load_program(const GraphTestCase& test_case) {
  return {test_case.graph, ops::select_best_isa(), reinterpret_cast<const ops::Fallback*>(octavo_onednn_fallback())};
}

reference::Array run_entire_image(const GraphTestCase& test_case, const engine::Program& program,
                                  bool fail_allocations = false) {
  const engine::Plan plan(program, {get_array_sizes(test_case.inputs)});
  std::vector<engine::ArrayReader> readers;
  std::vector<const engine::RowReader*> inputs;
  readers.reserve(test_case.inputs.size());
  inputs.reserve(test_case.inputs.size());
  for (const reference::Array& input : test_case.inputs) {
    inputs.push_back(&readers.emplace_back(program, readers.size(), input.size, input.bytes.data()));
  }
  reference::Array result{test_case.outputs[0].size, std::vector<uint8_t>(test_case.outputs[0].bytes.size())};
  const engine::ArrayWriter writer(program, 0, {{0, result.size.y}, {0, result.size.x}}, result.bytes.data());
  const engine::RowWriter* const outputs[] = {&writer};
  ops::AlignedVector<std::byte> workspace(plan.workspace_bytes(), std::byte{0xFF});
  if (fail_allocations) allocations.before_allocation = [](int64_t) { throw std::bad_alloc(); };
  engine::run_plan(plan, {inputs, outputs, workspace.data()});
  allocations.before_allocation = nullptr;
  return result;
}

int count_mismatches(const reference::Array& actual, const reference::Array& expected) {
  const auto actual_values = actual.get_values<float>();
  const auto expected_values = expected.get_values<float>();
  int mismatch_count = 0;
  for (size_t i = 0; i < actual_values.size(); ++i)
    mismatch_count += std::abs(actual_values[i] - expected_values[i]) < 1e-5F ? 0 : 1;
  return mismatch_count;
}

// Without AVX2, oneDNN may have no tuned kernel, in which case no layer uses it.
bool expects_onednn() { return ops::is_available(ops::Isa::kAvx2); }

void check_layer(const LayerShape& layer, bool requires_onednn) {
  GraphTestCase test_case = make_case(layer);
  const engine::Program program = load_program(test_case);
  const std::string kernel_name = program.get_kernel_name(0);
  INFO(layer.input_channel_counts[0], " to ", layer.output_count, " channels in ", layer.group_count, " groups on ",
       kernel_name);
  if (requires_onednn && expects_onednn()) CHECK(kernel_name.starts_with("onednn"));
  const reference::Array entire_output = run_entire_image(test_case, program);
  CHECK(count_mismatches(entire_output, test_case.outputs[0]) == 0);

  test_case.outputs[0] = entire_output;
  std::vector<engine::PlanRequest> requests(4, {get_array_sizes(test_case.inputs)});
  requests[0].thread_count = 3;
  requests[1].memory_budget = engine::compute_min_budget(program, requests[1]);
  requests[2].output_regions = {
      {{entire_output.size.y / 3, entire_output.size.y}, {entire_output.size.x / 7, entire_output.size.x}}};
  requests[3].output_regions = {{{0, 1}, {entire_output.size.x / 2, entire_output.size.x / 2 + 1}}};
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::string mismatch = check_run(test_case, program, requests[i], i);
    CHECK_MESSAGE(mismatch.empty(), mismatch);
  }
}

TEST_CASE("float layers match the reference within tolerance and are bit-identical across schedules") {
  for (const LayerShape& layer : {kTypicalLayer,
                                  {{3}, 20, {{5, 1, 1, 2, 2}, {5, 1, 1, 2, 2}}},
                                  {{64}, 64, {kWindow3, kWindow3}, 1, {9, 61}},
                                  {{50}, 25},
                                  {{300}, 70, {}, 1, {1, 1}},
                                  {{3, 16, 5}, 24, {kWindow3, kWindow3}},
                                  {{16}, 17, {{3, 2, 1, 0, 1}, {4, 2, 1, 2, 1}}},
                                  {{8}, 16, {{3, 1, 2, 2, 2}, {3, 1, 3, 3, 3}}},
                                  {{32}, 64, {kWindow3, kWindow3}, 2},
                                  {{40}, 40, {kWindow3, kWindow3}, 40},
                                  {{19}, 19, {{5, 2, 1, 2, 2}, {5, 2, 1, 2, 2}}, 19}}) {
    check_layer(layer, true);
  }
}

TEST_CASE("layers that oneDNN may not support match the reference") {
  for (const LayerShape& layer : {LayerShape{{21}, 15, {kWindow3, kWindow3}, 3},
                                  {{12}, 36, {kWindow3, kWindow3}, 12},
                                  {{25}, 3, {kWindow3, kWindow3}},
                                  {{16}, 24, {{1, 2}, {1, 3}}},
                                  {{16}, 16, {{2, 1, 300, 150, 150}, {2, 1, 300, 150, 150}}}}) {
    check_layer(layer, false);
  }
}

TEST_CASE("layers with quantized inputs use Octavo's kernels") {
  GraphTestCase test_case = make_case({{32}, 32, {kWindow3, kWindow3}, 1, {1, 1}});
  test_case.graph.tensors[0].storage = format::Storage::kQuantized;
  test_case.graph.inputs[0].type = format::ElementType::kUint8;
  CHECK(load_program(test_case).get_kernel_name(0) ==
        engine::Program(test_case.graph, ops::select_best_isa()).get_kernel_name(0));
}

TEST_CASE("a run succeeds when oneDNN cannot allocate") {
  const GraphTestCase test_case = make_case(kTypicalLayer);
  CHECK(count_mismatches(run_entire_image(test_case, load_program(test_case), true), test_case.outputs[0]) == 0);
}

#if defined(__linux__) && DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int);

std::string read_thread_count_line() {
  std::ifstream status("/proc/self/status");
  std::string line;
  while (std::getline(status, line) && !line.starts_with("Threads:")) continue;
  return line;
}

TEST_CASE("oneDNN starts no threads and preserves the host's OpenMP thread count") {
  const GraphTestCase test_case = make_case(kTypicalLayer);
  omp_set_num_threads(5);
  run_entire_image(test_case, load_program(test_case));
  CHECK(omp_get_max_threads() == 5);
  // OpenMP threads never exit, so this also covers the preceding tests.
  CHECK(read_thread_count_line() == "Threads:\t1");
}
#endif

}  // namespace
}  // namespace octavo::testing
