// Hosts that share models, cancel, change the floating-point mode, and pass extreme values and sizes.
#include "tests/robustness/host.h"

#include <doctest/doctest.h>

#include <bit>
#include <cfenv>
#include <cstdlib>
#include <future>
#include <limits>
#include <utility>

#include "format/limits.h"
#include "runtime/api/arrays.h"
#include "runtime/run/run.h"
#include "tests/format/graphs.h"

#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace octavo::testing {
namespace {

using namespace format;

TEST_CASE("threads share a model, each with its own context") {
  std::vector<GraphTestCase> cases{make_upscaler_case({90, 120})};
  for (uint64_t seed = 0; seed < 25; ++seed) cases.push_back(make_random_case(seed));
  for (const GraphTestCase& test_case : cases) {
    INFO(test_case.graph.name);
    const Model model = load_model(test_case.graph);
    std::array<std::future<std::string>, 3> errors;
    int32_t thread_count = 0;
    for (auto& error : errors) {
      error = std::async(std::launch::async, [&, context_thread_count = ++thread_count] {
        return HostArrays(test_case).run_and_get_error(Context(model, {.threads = context_thread_count}));
      });
    }
    for (auto& error : errors) CHECK(error.get() == "");
  }
}

TEST_CASE("a context remains usable after a cancellation at any point") {
  const GraphTestCase test_case = make_upscaler_case({300, 400});
  const HostArrays arrays(test_case);
  Context context(load_model(test_case.graph), {.threads = 3});
  int call_count = 0;  // not atomic: ThreadSanitizer checks that the calls never overlap
  for (const float cancel_fraction : {0.F, 0.01F, 0.3F, 0.7F}) {
    context.set_progress(
        [&](float completed_fraction) { return ++call_count > 0 && completed_fraction < cancel_fraction; });
    const octavo_status status = arrays.run(context.get());
    // A fast run may report nothing between 0 and 1, and then completes.
    CHECK(
        (status == OCTAVO_CANCELLED || (status == OCTAVO_OK && cancel_fraction > 0 && arrays.find_mismatch().empty())));
    context.set_progress({});
    CHECK(arrays.run_and_get_error(context) == "");
  }
  CHECK(call_count >= 4);
}

// Planning this graph would take minutes, and no pixel is accessed before it ends.
TEST_CASE("planning can be cancelled") {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  graph.outputs[0].type = ElementType::kUint8;
  for (int i = 0; i < 4000; ++i) append_node(graph, "", make_uniform_conv(1, 1, {3, 1, 1, 1, 1}));
  const Model model = load_model(graph);
  Context context(model, {.threads = 2});
  int call_count = 0;
  context.set_progress([&](float) { return ++call_count < 3; });
  std::vector<uint8_t> input(kMaxImageDimension);
  std::vector<uint8_t> output(kMaxImageDimension);
  const octavo_image input_image{input.data(), 1, kMaxImageDimension, OCTAVO_GREY, OCTAVO_UINT8};
  const octavo_image output_image{output.data(), 1, kMaxImageDimension, OCTAVO_GREY, OCTAVO_UINT8};
  CHECK(octavo_run_image(context.get(), &input_image, &output_image) == OCTAVO_CANCELLED);
  octavo_run_stats stats{};
  CHECK_MESSAGE(octavo_context_run_stats(context.get(), &stats) != OCTAVO_OK, "the plan was finished");

  const GraphTestCase small_case{
      graph, {{{5, 5}, std::vector<uint8_t>(25, 0)}}, {{{5, 5}, std::vector<uint8_t>(25, 0)}}};
  context.set_progress({});
  CHECK(HostArrays(small_case).run_and_get_error(context) == "");
}

void flush_denormals() {
#if defined(__x86_64__) || defined(_M_X64)
  _mm_setcsr(_mm_getcsr() | 0x8040);
#elif defined(__aarch64__)
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

// Returns results that distinguish the four rounding modes and flush-to-zero.
std::array<uint32_t, 3> compute_float_mode_fingerprint() {
  const volatile float one = 1;
  const volatile float min_denormal = std::numeric_limits<float>::denorm_min();
  const volatile float third = one / 3;
  const volatile float negative_third = one / -3;
  const volatile float denormal = min_denormal + min_denormal;
  return {std::bit_cast<uint32_t>(+third), std::bit_cast<uint32_t>(+negative_third),
          std::bit_cast<uint32_t>(+denormal)};
}

GraphTestCase make_denormal_case() {
  GraphTestCase test_case{make_input_graph(Storage::kFloat, 1),
                          {reference::Array::from_values<float>({1, 3}, {1e-39F, -3e-38F, 1})}};
  Node& node = append_node(test_case.graph, "shrink", Pointwise{});
  node.epilogue.insert(node.epilogue.begin(), {Instruction::Kind::kMultiply, {Operand::Kind::kConstant, {0.01F}}});
  test_case.graph.tensors[1].scale = 1e-40F;
  test_case.outputs = reference::run_graph(test_case.graph, test_case.inputs);
  return test_case;
}

TEST_CASE("the host's rounding mode and flush-to-zero do not affect the output and are restored") {
  for (uint64_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const GraphTestCase test_case = seed == 0 ? make_denormal_case() : make_random_case(seed);
    const std::vector<uint8_t> file_bytes = serialize(test_case.graph);
    const HostArrays arrays(test_case);
    // A separate thread confines the mode change, and the workers that it starts inherit the mode.
    const auto run_in_non_default_mode = [&] {
      std::fesetround(std::array{FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}[seed % 3]);
      flush_denormals();
      const auto initial_fingerprint = compute_float_mode_fingerprint();
      const Context context(Model::from_memory(file_bytes.data(), file_bytes.size()), {.threads = 2});
      throw_on_error(arrays.run(context.get()));
      return compute_float_mode_fingerprint() == initial_fingerprint;
    };
    CHECK(std::async(std::launch::async, run_in_non_default_mode).get());
    CHECK(arrays.find_mismatch() == "");
  }
}

TEST_CASE("quantization maps NaN and -infinity to the minimum value, and +infinity to the maximum") {
  using Limits = std::numeric_limits<float>;
  GraphTestCase test_case{
      make_input_graph(Storage::kFloat, 1),
      {reference::Array::from_values<float>(
          {1, 6}, {Limits::quiet_NaN(), -Limits::quiet_NaN(), -Limits::infinity(), Limits::infinity(), 3e38F, 2.5F})},
      {{{1, 6}, {0, 0, 0, 255, 255, 102}}}};
  append_node(test_case.graph, "quantize", Pointwise{});
  test_case.graph.tensors[1] = {"quantized", Storage::kQuantized, 1, 100};
  test_case.graph.outputs[0].type = ElementType::kUint8;
  for (const ops::Isa isa : ops::get_all_isas()) {
    if (ops::is_available(isa)) CHECK(check_schedules(test_case, isa, 0) == "");
  }
}

// Only the last pixel is accessed, so the system never commits the other pages.
TEST_CASE("arrays and tensors past 2^31 bytes are addressed correctly") {
  constexpr int32_t kExtent = 33'000;
  const size_t plane_size = size_t{kExtent} * kExtent;
  const std::unique_ptr<uint8_t, void (*)(void*)> input(static_cast<uint8_t*>(std::calloc(plane_size, 2)), std::free);
  REQUIRE(input != nullptr);
  for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
    for (const size_t c : {0, 1}) {
      input.get()[reference::get_element_index(layout, {kExtent, kExtent}, 2, kExtent - 1, kExtent - 1, c)] =
          c == 0 ? 20 : 3;
    }
    Graph graph = make_input_graph(Storage::kQuantized, 2);
    graph.inputs[0].layout = layout;
    graph.outputs[0].type = ElementType::kUint8;
    append_node(graph, "sum", make_uniform_conv(2, 16, {1}));
    append_node(graph, "double", Rearrange{{2, 2}, {0, 5, 10, 15}});
    append_node(graph, "corner",
                PadSlice{{make_fixed_size(2 * kExtent - 1), make_fixed_size(2 * kExtent - 2)},
                         {make_fixed_size(1), make_fixed_size(2)}});
    const Model model = load_model(graph);
    std::array<uint8_t, 2> corner{};
    Context(model).run(std::array{octavo_tensor{input.get(), OCTAVO_UINT8, shape_of(model.input(), kExtent, kExtent)}},
                       std::array{octavo_tensor{corner.data(), OCTAVO_UINT8, {4, {1, 1, 1, 2}}}});
    CHECK(corner == std::array<uint8_t, 2>{23, 23});
  }
}

TEST_CASE("outputs past 2^31 bytes are addressed correctly") {
  constexpr int32_t kExtent = 33'000;
  const size_t bytes = size_t{kExtent} * kExtent * 2;
  const std::unique_ptr<uint8_t, void (*)(void*)> output(static_cast<uint8_t*>(std::calloc(bytes, 1)), std::free);
  REQUIRE(output != nullptr);
  const auto make_resize_graph = [](int32_t channel_count) {
    Graph graph = make_input_graph(Storage::kQuantized, channel_count);
    graph.outputs[0].type = ElementType::kUint8;
    append_node(
        graph, "enlarge",
        Resize{.size = {make_fixed_size(kExtent), make_fixed_size(kExtent)}, .filter = Resize::Filter::kNearest});
    graph.inputs[0].image.range = graph.outputs[0].image.range = 255;
    return graph;
  };
  std::array<uint8_t, 2> pixel{20, 3};

  SUBCASE("an array") {
    for (const Layout layout : {Layout::kChannelsFirst, Layout::kChannelsLast}) {
      Graph graph = make_resize_graph(2);
      graph.outputs[0].layout = layout;
      const engine::Program program(graph, ops::select_best_isa());
      const engine::Plan plan(program, {{{1, 1}}, {{{kExtent - 1, kExtent}, {kExtent - 1, kExtent}}}});
      const engine::ArrayReader reader(program, 0, {1, 1}, pixel.data());
      const engine::ArrayWriter writer(program, 0, make_full_region({kExtent, kExtent}), output.get());
      const GuardedBuffer workspace(ops::round_up<size_t>(plan.workspace_bytes(), 64), GuardedBuffer::Guard::kAfter, 0);
      REQUIRE(engine::run_plan(
          plan, {std::array<const engine::RowReader*, 1>{&reader}, std::array<const engine::RowWriter*, 1>{&writer},
                 reinterpret_cast<std::byte*>(workspace.bytes().data())}));
      for (const int c : {0, 1}) {
        uint8_t& output_sample =
            output.get()[reference::get_element_index(layout, {kExtent, kExtent}, 2, kExtent - 1, kExtent - 1, c)];
        CHECK(std::exchange(output_sample, 0) == pixel[c]);
      }
    }
  }
  SUBCASE("an image") {
    const auto stride = static_cast<ptrdiff_t>(bytes - 1);
    const octavo_image input_image{pixel.data(), 1, 1, OCTAVO_GREY, OCTAVO_UINT8};
    const octavo_image output_image{output.get(), 1, 2, OCTAVO_GREY, OCTAVO_UINT8, stride};
    REQUIRE(octavo_run_region(Context(load_model(make_resize_graph(1))).get(), &input_image, &output_image, kExtent - 1,
                              kExtent - 2) == OCTAVO_OK);
    CHECK(output.get()[stride] == pixel[0]);
  }
}

}  // namespace
}  // namespace octavo::testing
