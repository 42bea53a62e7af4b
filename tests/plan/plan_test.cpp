// Tests the planner on fake layers and synthetic machine parameters. The host is not queried.
#include <doctest/doctest.h>

#include <algorithm>
#include <array>

#include "runtime/plan/schedule.h"
#include "runtime/run/run.h"
#include "tests/plan/fake_graph.h"

namespace octavo::testing {
namespace {

using namespace engine;

constexpr size_t kMiB = 1 << 20;
constexpr int kInput = FakeGraph::kInput;

// Returns the plan's total work divided by the work of computing each layer once.
double compute_work_ratio(const Plan& plan) {
  double min_work = 0;
  for (const auto& layer : plan.schedule().graph->layers) {
    const Size size = plan.tensor_sizes()[layer->dataflow().outputs[0]];
    min_work += 1.0 * layer->get_cost() * size.y * size.x;
  }
  return plan.schedule().total_work / min_work;
}

StreamRequirements make_stream_requirements(Size size, size_t output_pixel_bytes) {
  return {size.y, size_t{3} * size.x, output_pixel_bytes * size.x, [](Range read_rows, Range) { return read_rows; }, 0,
          true};
}

TEST_CASE("work is balanced across threads unless the dispatch cost outweighs the speedup") {
  FakeGraph graph;
  graph.add_convolutions(kInput, 4);
  const double single_thread_cost = Plan(graph, {{{600, 800}}}).estimate_cost();
  for (const int thread_count : {2, 3, 8, 32}) {
    const Plan plan(graph, {{{600, 800}}, {}, thread_count});
    const Tiling& tiling = plan.schedule().phases[0].tiling;
    CHECK(plan.thread_count() == thread_count);
    CHECK(tiling.get_tile_count(Axis::kX) * tiling.get_tile_count(Axis::kY) % thread_count == 0);
    CHECK(plan.estimate_cost() < 1.25 * single_thread_cost / thread_count);
  }
  CHECK(Plan(graph, {.input_sizes = {{600, 800}}, .thread_count = 8, .machine = {.dispatch_cost = 1e12}})
            .thread_count() == 1);
}

TEST_CASE("smaller caches give narrower tiles") {
  FakeGraph graph(16);
  graph.add_convolutions(kInput, 4);
  const auto count_tile_columns = [&](size_t cache_bytes) {
    const Plan plan(graph, {.input_sizes = {{400, 4000}}, .machine = {cache_bytes, 4 * cache_bytes}});
    return plan.schedule().phases[0].tiling.get_tile_count(Axis::kX);
  };
  CHECK(count_tile_columns(64 * kMiB) == 1);
  CHECK(count_tile_columns(kMiB / 2) > 1);
}

TEST_CASE("tiles are narrowed if that saves much memory at a negligible cost") {
  FakeGraph graph;
  graph.add_convolutions(kInput, 4);
  PlanRequest request{.input_sizes = {{3000, 8000}}, .machine = {256 * kMiB, 256 * kMiB}};
  const Plan plan(graph, request);
  CHECK(plan.schedule().phases[0].tiling.get_tile_count(Axis::kX) > 1);
  CHECK(compute_work_ratio(plan) < 1.02);
  request.input_sizes = {{100, 100}};
  CHECK(Plan(graph, request).schedule().phases[0].tiling.get_tile_count(Axis::kX) == 1);
}

TEST_CASE("a deep network is split into phases on a small image but not on a large one") {
  FakeGraph graph;
  graph.add_convolutions(kInput, 60);
  const Plan small_plan(graph, {{{128, 128}}, {}, 8});
  CHECK(small_plan.schedule().phases.size() >= 4);
  CHECK(compute_work_ratio(small_plan) < 1.6);
  const Plan large_plan(graph, {{{3000, 4000}}, {}, 2});
  CHECK(large_plan.schedule().phases.size() == 1);
  CHECK(large_plan.working_bytes() <= kDefaultMemoryBudget);
}

TEST_CASE("a single-threaded plan splits a network whose weights exceed the caches") {
  const auto count_phases = [](size_t weight_bytes, size_t cache_bytes) {
    FakeGraph graph(16, weight_bytes);
    graph.add_convolutions(kInput, 16);
    return Plan(graph, {.input_sizes = {{128, 128}}, .machine = {cache_bytes, 4 * cache_bytes}})
        .schedule()
        .phases.size();
  };
  CHECK(count_phases(kMiB, kMiB) >= 4);
  CHECK(count_phases(kMiB, 64 * kMiB) == 1);
  CHECK(count_phases(1000, kMiB) == 1);
}

TEST_CASE("the default budget grows, up to the available memory, if that makes the run much faster") {
  FakeGraph graph;
  graph.add_convolutions(kInput, 200);
  PlanRequest request{{{3000, 4000}}, {}, 16};
  const Plan plan(graph, request);
  CHECK(plan.thread_count() == 16);
  CHECK(plan.working_bytes() > get_base_budget(16));
  CHECK(compute_work_ratio(plan) < 1.2);
  request.machine.available_memory_bytes = 200 * kMiB;
  CHECK(Plan(graph, request).working_bytes() <= 200 * kMiB);
  request.memory_budget = kDefaultMemoryBudget;
  CHECK(Plan(graph, request).thread_count() <= 6);
}

TEST_CASE("every budget from the minimum up is met, for any thread count") {
  FakeGraph graph(16);
  graph.add_convolutions(graph.add_attention_blocks(graph.add_convolution(kInput), 4), 10);
  for (const bool is_stream : {false, true}) {
    PlanRequest request{.input_sizes = {{300, 400}}};
    if (is_stream) request.stream = make_stream_requirements({300, 400}, 48);
    const size_t min_budget = compute_min_budget(graph, request);
    for (const int thread_count : {1, 5, 32}) {
      request.thread_count = thread_count;
      CHECK(compute_min_budget(graph, request) == min_budget);
      for (request.memory_budget = min_budget; request.memory_budget < 16 * kMiB; request.memory_budget *= 2)
        CHECK(Plan(graph, request).working_bytes() <= request.memory_budget);
    }
  }
}

TEST_CASE("the number of planning steps is nearly linear in the number of layers") {
  struct StepCounter final : Monitor {
    bool report_progress(int, float) override { return ++step_count > 0; }
    int64_t step_count = 0;
  };
  const auto count_steps = [](int block_count) {
    FakeGraph graph;
    graph.add_attention_blocks(graph.add_convolution(kInput), block_count);
    StepCounter counter;
    const Plan plan(graph, {{{256, 256}}, {}, 16}, &counter);
    return counter.step_count;
  };
  CHECK(count_steps(200) < 5 * count_steps(50));
}

TEST_CASE("under the minimum budget a skip connection buffers one row per skipped layer, not one block") {
  constexpr int kLayerCount = 30;
  FakeGraph graph;
  const int skip_source = graph.add_convolution(kInput);
  graph.add_convolution(graph.add_convolutions(skip_source, kLayerCount - 1), {skip_source});
  PlanRequest request{{{1000, 1000}}};
  request.memory_budget = compute_min_budget(graph, request);
  const Plan plan(graph, request);
  REQUIRE(plan.schedule().phases.size() == 1);
  const int max_slot_count = std::ranges::max(plan.schedule().phases[0].rings, {}, &Ring::slot_count).slot_count;
  CHECK(max_slot_count > kLayerCount);
  CHECK(max_slot_count <= kLayerCount + 2 * ops::kBlockRows);
  --request.memory_budget;
  CHECK_THROWS_AS(Plan(graph, request), Error);
}

TEST_CASE("with channel attention, recomputation increases as the budget decreases") {
  constexpr int kBlockCount = 36;
  constexpr Size kSize{1000, 2000};
  constexpr size_t kTensorBytes = size_t{64} * kSize.y * kSize.x;
  FakeGraph graph;
  graph.add_attention_blocks(graph.add_convolution(kInput), kBlockCount);
  const auto compute_work_ratio_within = [&](size_t tensor_count) {
    return compute_work_ratio(Plan(graph, {{kSize}, {}, 2, tensor_count * kTensorBytes + 48 * kMiB}));
  };
  CHECK(compute_work_ratio_within(4) < 1.15);
  CHECK(compute_work_ratio_within(3) < 1.7);
  CHECK(compute_work_ratio_within(2) < 2.2);
  CHECK(compute_work_ratio_within(1) < 8);
  CHECK(compute_work_ratio_within(0) > kBlockCount / 2);

  PlanRequest default_request{{kSize}, {}, 2};
  CHECK(compute_work_ratio(Plan(graph, default_request)) < 1.15);
  default_request.machine.available_memory_bytes = 3 * kTensorBytes;
  CHECK(Plan(graph, default_request).working_bytes() <= 3 * kTensorBytes);
  CHECK(compute_work_ratio(Plan(graph, default_request)) < 2.2);
}

TEST_CASE("a residual block updates its tensor in place if two copies do not fit") {
  constexpr Size kSize{2000, 2000};
  constexpr size_t kTensorBytes = size_t{64} * kSize.y * kSize.x;
  FakeGraph graph;
  graph.add_attention_blocks(graph.add_convolution(kInput), 12);
  const Plan plan(graph, {{kSize}, {}, 2, kTensorBytes * 3 / 2});
  CHECK(plan.schedule().buffer_bytes < kTensorBytes * 5 / 4);
  CHECK(compute_work_ratio(plan) < 2.2);
}

TEST_CASE("storage is used only for tensors that do not fit, and only if that is faster than recomputation") {
  constexpr Size kSize{1000, 2000};
  constexpr size_t kTensorBytes = size_t{64} * kSize.y * kSize.x;
  FakeGraph graph;
  graph.add_attention_blocks(graph.add_convolution(kInput), 36);
  PlanRequest request{.input_sizes = {kSize}, .thread_count = 2, .machine = {.has_storage = true}};
  CHECK(Plan(graph, request).schedule().storage_bytes == 0);

  request.memory_budget = kTensorBytes / 2;
  const Plan plan(graph, request);
  CHECK(plan.working_bytes() <= request.memory_budget);
  CHECK(plan.schedule().buffer_bytes > kTensorBytes / 4);
  CHECK(plan.schedule().storage_bytes > 0);
  CHECK(compute_work_ratio(plan) < 2.2);
  CHECK(describe_plan(plan).find("\nStorage: ") != std::string::npos);

  request.machine.storage_byte_cost = 1e6;
  CHECK(Plan(graph, request).schedule().storage_bytes == 0);
}

TEST_CASE("tensors are not materialized if recomputing them costs little") {
  FakeGraph graph;
  graph.add_convolutions(graph.add_attention_block(graph.add_convolution(kInput)), 30);
  const Plan plan(graph, {{{3000, 4000}}, {}, 2});
  CHECK(plan.working_bytes() <= kDefaultMemoryBudget);
}

TEST_CASE("a batch runs one thread per item for small images and all threads per item for large ones") {
  FakeGraph graph;
  graph.add_convolutions(kInput, 4);
  const Plan small_plan(graph, {{{28, 28}}, {}, 4, 0, 1000});
  CHECK(small_plan.schedule().concurrent_item_count == 4);
  CHECK(small_plan.thread_count() == 4);
  CHECK(Plan(graph, {{{1000, 1000}}, {}, 4, 0, 2}).schedule().worker_count == 4);
  const size_t single_item_budget = compute_min_budget(graph, {{{28, 28}}});
  CHECK(Plan(graph, {{{28, 28}}, {}, 4, single_item_budget, 1000}).working_bytes() <= single_item_budget);
}

TEST_CASE("a stream with a sliding window does about the same work as an array run") {
  constexpr Size kSize{3000, 4000};
  FakeGraph graph;
  graph.add_convolutions(kInput, 40);
  const StreamRequirements requirements = make_stream_requirements(kSize, 48);
  PlanRequest request{.input_sizes = {kSize}, .thread_count = 2, .stream = requirements};
  const Plan plan(graph, request);
  CHECK(plan.schedule().phases[0].tiling.uses_sliding_window);
  CHECK(plan.stream().is_double_buffered);
  CHECK(plan.stream().output_row_count == 2 * 32);
  CHECK(plan.stream().input_row_count < 80 + 32);
  CHECK(compute_work_ratio(plan) < 1.1 * compute_work_ratio(Plan(graph, {{kSize}, {}, 2})));

  request.memory_budget = 32 * kMiB;
  CHECK_FALSE(Plan(graph, request).schedule().phases[0].tiling.uses_sliding_window);
}

TEST_CASE("a double-buffered stream transfers rows while the other workers run") {
  struct MockHost final : TaskRunner, StreamCallbacks, RowReader, RowWriter {
    void run_tasks(int task_count, Task task, void* argument) override {
      is_running_tasks = true;
      for (int i = 0; i < task_count; ++i) task(argument, i);
      is_running_tasks = false;
    }
    void read_input_until(int) override {}
    void write_output_rows(Range) override { overlapped_count += is_running_tasks ? 1 : 0; }
    void read(int, int, Range, std::byte*) const override {}
    void write(int, int, Range, const std::byte*) const override {}
    bool is_running_tasks = false;
    size_t overlapped_count = 0;
  };
  constexpr Size kSize{500, 500};
  FakeGraph graph;
  graph.add_convolutions(kInput, 4);
  for (const bool allows_double_buffering : {true, false}) {
    PlanRequest request{.input_sizes = {kSize},
                        .thread_count = 2,
                        .memory_budget = 8 * kMiB,
                        .stream = make_stream_requirements(kSize, 48)};
    request.stream->allows_double_buffering = allows_double_buffering;
    const Plan plan(graph, request);
    const size_t chunk_count = plan.stream().output_chunks.size();
    REQUIRE(chunk_count > 1);
    MockHost host;
    const std::array<const RowReader*, 1> inputs{&host};
    const std::array<const RowWriter*, 1> outputs{&host};
    ops::AlignedVector<std::byte> workspace(plan.workspace_bytes());
    CHECK(run_plan(plan, {inputs, outputs, workspace.data(), &host, nullptr, {}, &host}));
    CHECK(host.overlapped_count == (allows_double_buffering ? chunk_count - 1 : 0));
  }
}

TEST_CASE("a stream with channel attention buffers its entire input but not its output") {
  constexpr Size kSize{2000, 2000};
  FakeGraph graph;
  graph.add_attention_blocks(graph.add_convolution(kInput), 3);
  const StreamRequirements requirements = make_stream_requirements(kSize, 48);
  const Plan plan(graph, {.input_sizes = {kSize}, .thread_count = 2, .stream = requirements});
  CHECK(plan.stream().input_row_count == kSize.y);
  CHECK(plan.stream().output_row_count <= 128);
  CHECK(compute_work_ratio(plan) < 1.15);
}

TEST_CASE("describe_plan lists phases, ring buffers, recomputation and memory") {
  FakeGraph graph(16);
  graph.add_attention_block(graph.add_convolution(kInput));
  CHECK(describe_plan(Plan(graph, {{{360, 640}}, {}, 2, 2 * kMiB})) ==
        R"(Threads: 2
Memory:  738 KiB (tiles 724 KiB, materialized 2 KiB, plan 11 KiB)
Work:    2.03 times that of computing each layer once

Phase 1 of 2: 640x360 in 1x2 tiles, 2 workers, halos add 0%
  stage                    tensor                 rows     memory  name
  read input               640x360x3 int8            9     22 KiB  t0
  conv                     640x360x16 int8           9    103 KiB  t1
  conv                     640x360x16 int8           9    103 KiB  t2
  conv                     640x360x16 int8           4     51 KiB  t3
  global reduction         640x360x16 int8                  2 KiB  t3

Phase 2 of 2: 640x360 in 1x2 tiles, 2 workers, halos add 0%
  stage                    tensor                 rows     memory  name
  read input               640x360x3 int8            9     22 KiB  t0
  conv (recomputed)        640x360x16 int8          12    134 KiB  t1
  conv (recomputed)        640x360x16 int8           9    103 KiB  t2
  conv (recomputed)        640x360x16 int8           4     51 KiB  t3
  pool                     1x1x16 int8               1      0 KiB  t4
  gate                     640x360x16 int8           4     51 KiB  t5
  write output             640x360x16 int8                         t5
)");
}

TEST_CASE("a working memory size that overflows 64 bits saturates") {
  ops::ScratchLayout layout;
  for (int ring_index = 0; ring_index < 256; ++ring_index) layout.add_buffer(size_t{1} << 56);
  layout.add_buffer(SIZE_MAX);
  CHECK(layout.size() == ops::ScratchLayout::kMaxBytes);
}

}  // namespace
}  // namespace octavo::testing
