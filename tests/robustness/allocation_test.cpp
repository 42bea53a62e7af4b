// Tests the library's heap use, and its recovery when an allocation or a thread start fails.
#include <doctest/doctest.h>

#include <functional>
#include <new>

#include "tests/robustness/allocator.h"
#include "tests/robustness/host.h"

#ifdef __GLIBC__
#include <pthread.h>
#endif

namespace octavo::testing {
namespace {

enum class EntryPoint : uint8_t { kArrays, kImage, kRegion, kStream };
constexpr std::array kEntryPoints{EntryPoint::kArrays, EntryPoint::kImage, EntryPoint::kRegion, EntryPoint::kStream};

// Runs the upscaler through each entry point. Allocates nothing itself.
class UpscalerFixture {
 public:
  explicit UpscalerFixture(format::Size size)
      : test_case_(make_upscaler_case(size)), arrays_(test_case_), pixels_(test_case_.outputs[0].bytes) {}

  const format::Graph& graph() const { return test_case_.graph; }

  octavo_status run(EntryPoint entry_point, octavo_context* context) {
    if (entry_point == EntryPoint::kArrays) return arrays_.run(context);
    const format::Size size = test_case_.inputs[0].size;
    const octavo_image input{test_case_.inputs[0].bytes.data(), size.x, size.y, OCTAVO_RGB, OCTAVO_UINT8};
    const octavo_image output{pixels_.data(), 2 * size.x, 2 * size.y, OCTAVO_RGB, OCTAVO_UINT8};
    std::fill(pixels_.begin(), pixels_.end(), 0);
    if (entry_point == EntryPoint::kImage) return octavo_run_image(context, &input, &output);
    if (entry_point == EntryPoint::kRegion) return octavo_run_region(context, &input, &output, 0, 0);
    const octavo_stream stream{size.x,       size.y,   OCTAVO_RGB, OCTAVO_UINT8, OCTAVO_RGB,
                               OCTAVO_UINT8, read_row, write_row,  this};
    return octavo_run_stream(context, &stream);
  }

  bool is_output_correct(EntryPoint entry_point) const {
    return entry_point == EntryPoint::kArrays ? arrays_.find_mismatch().empty()
                                              : pixels_ == test_case_.outputs[0].bytes;
  }

 private:
  static int read_row(void* user, int32_t y, void* pixels) {
    const reference::Array& input = static_cast<UpscalerFixture*>(user)->test_case_.inputs[0];
    const size_t row_bytes = size_t{3} * input.size.x;
    std::memcpy(pixels, &input.bytes[y * row_bytes], row_bytes);
    return 1;
  }
  static int write_row(void* user, int32_t y, const void* pixels) {
    auto& self = *static_cast<UpscalerFixture*>(user);
    const size_t row_bytes = size_t{3} * self.test_case_.outputs[0].size.x;
    std::memcpy(&self.pixels_[y * row_bytes], pixels, row_bytes);
    return 1;
  }

  GraphTestCase test_case_;
  HostArrays arrays_;
  std::vector<uint8_t> pixels_;
};

int64_t failing_allocation_index = 0;

void fail_once(int64_t allocation_index) {
  if (allocation_index == failing_allocation_index) throw std::bad_alloc();
}

void fail_permanently(int64_t allocation_index) {
  if (allocation_index >= failing_allocation_index) throw std::bad_alloc();
}

struct FaultInjector {
  void (*before_allocation)(int64_t allocation_index);
  octavo_status expected_status;
  void (*restore_state)() = [] {};
};

using RunFunction = std::function<octavo_status(octavo_context*)>;

// Loads the model, creates a context and runs, injecting the fault at each allocation in turn. The failing call must
// set an error message, and must succeed when retried. Returns the number of failures.
int check_fault_recovery(FaultInjector injector, const format::Graph& graph, const RunFunction& run,
                         const std::function<bool()>& is_output_correct) {
  const std::vector<uint8_t> file_bytes = format::serialize(graph);
  const octavo_context_options options{.threads = 3};
  octavo_model* model = nullptr;
  octavo_context* context = nullptr;
  const std::array<std::function<octavo_status()>, 3> api_calls{
      [&] { return octavo_model_load_memory(file_bytes.data(), file_bytes.size(), nullptr, &model); },
      [&] { return octavo_context_create(model, &options, &context); }, [&] { return run(context); }};
  int failure_count = 0;
  for (int64_t skipped_count = 0;; ++skipped_count) {
    const int64_t initial_live_bytes = allocations.live_bytes;
    failing_allocation_index = allocations.count + skipped_count;
    allocations.before_allocation = injector.before_allocation;
    size_t next_call = 0;
    octavo_status status = OCTAVO_OK;
    while (next_call < api_calls.size() && (status = api_calls[next_call]()) == OCTAVO_OK) ++next_call;
    allocations.before_allocation = nullptr;
    injector.restore_state();
    const bool was_reached = allocations.count > failing_allocation_index;

    CAPTURE(skipped_count);
    if (status != OCTAVO_OK) {
      ++failure_count;
      CHECK(status == injector.expected_status);
      CHECK(std::strlen(octavo_last_error()) > 10);
    }
    while (next_call < api_calls.size()) REQUIRE(api_calls[next_call++]() == OCTAVO_OK);
    CHECK(is_output_correct());
    octavo_context_free(context);
    octavo_model_free(model);
    // The first failure may leave storage for its message allocated.
    if (failure_count > 1) CHECK(allocations.live_bytes.load() == initial_live_bytes);
    if (!was_reached) return failure_count;
  }
}

int check_upscaler_recovery(FaultInjector injector, format::Size size, EntryPoint entry_point) {
  UpscalerFixture fixture(size);
  return check_fault_recovery(
      injector, fixture.graph(), [&](octavo_context* context) { return fixture.run(entry_point, context); },
      [&] { return fixture.is_output_correct(entry_point); });
}

TEST_CASE("every allocation failure is reported and recoverable") {
  for (const FaultInjector injector :
       {FaultInjector{fail_once, OCTAVO_OUT_OF_MEMORY}, FaultInjector{fail_permanently, OCTAVO_OUT_OF_MEMORY}}) {
    for (const EntryPoint entry_point : kEntryPoints)
      CHECK(check_upscaler_recovery(injector, {9, 20}, entry_point) > 10);
    for (uint64_t seed = 0; seed < 12; ++seed) {
      CAPTURE(seed);
      const GraphTestCase test_case = make_random_case(seed, GraphScale::kSmall);
      const HostArrays arrays(test_case);
      CHECK(check_fault_recovery(
                injector, test_case.graph, [&](octavo_context* context) { return arrays.run(context); },
                [&] { return arrays.find_mismatch().empty(); }) > 10);
    }
  }
}

#ifdef __GLIBC__
void set_stack_size(size_t bytes) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
}

// std::thread allocates just before it starts, so the allocation hook precedes each start. The stack size set there
// cannot be mapped.
TEST_CASE("every thread start failure is reported and recoverable") {
  const FaultInjector stack_fault{[](int64_t allocation_index) {
                                    if (allocation_index == failing_allocation_index) set_stack_size(SIZE_MAX / 4);
                                  },
                                  OCTAVO_SYSTEM_ERROR, [] { set_stack_size(size_t{8} << 20); }};
  CHECK(check_upscaler_recovery(stack_fault, {64, 96}, EntryPoint::kArrays) > 0);
}
#endif

TEST_CASE("a run with the same input size as the previous one allocates nothing") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const GraphTestCase test_case = make_random_case(seed);
    const HostArrays arrays(test_case);
    const Context context(load_model(test_case.graph), {.threads = static_cast<int32_t>(seed % 3) + 1});
    REQUIRE(arrays.run_and_get_error(context) == "");
    const int64_t initial_count = allocations.count;
    const octavo_status status = arrays.run(context.get());
    CHECK(allocations.count.load() == initial_count);
    CHECK(status == OCTAVO_OK);
  }
  UpscalerFixture fixture({70, 90});
  const Context context(load_model(fixture.graph()), {.threads = 2});
  // Streams are excluded: octavo_run_stream may allocate in every call.
  for (const EntryPoint entry_point : {EntryPoint::kArrays, EntryPoint::kImage, EntryPoint::kRegion}) {
    CAPTURE(entry_point);
    REQUIRE(fixture.run(entry_point, context.get()) == OCTAVO_OK);
    const int64_t initial_count = allocations.count;
    fixture.run(entry_point, context.get());
    CHECK(allocations.count.load() == initial_count);
    CHECK(fixture.is_output_correct(entry_point));
  }
}

TEST_CASE("peak heap use stays within the budget when the input size changes") {
  constexpr int64_t kPlanReserveBytes = 32 << 10;  // reported as working memory, but not all allocated
  std::array<UpscalerFixture, 3> fixtures{UpscalerFixture({50, 300}), UpscalerFixture({200, 500}),
                                          UpscalerFixture({400, 40})};
  const Model model = load_model(fixtures[0].graph());
  for (const int64_t budget : {200 << 10, 500 << 10, 2 << 20}) {
    const Context context(model, {.threads = 7, .memory_budget = static_cast<size_t>(budget)});
    const int64_t initial_bytes = allocations.peak_bytes = allocations.live_bytes.load();
    for (const EntryPoint entry_point : kEntryPoints) {
      for (UpscalerFixture& fixture : fixtures) {
        CHECK(fixture.run(entry_point, context.get()) == OCTAVO_OK);
        CHECK(fixture.is_output_correct(entry_point));
        CHECK(static_cast<int64_t>(context.run_stats().working_bytes) <= budget);
      }
    }
    // The lower bound shows that the working memory comes from the allocator that is counted.
    CHECK(allocations.peak_bytes - initial_bytes >=
          static_cast<int64_t>(context.run_stats().working_bytes) - kPlanReserveBytes);
    CHECK(allocations.peak_bytes - initial_bytes <= budget);
  }
}

TEST_CASE("peak heap use stays within the minimum budget on random graphs") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const GraphTestCase test_case = make_random_case(seed);
    const Model model = load_model(test_case.graph);
    const HostArrays arrays(test_case);
    const size_t budget = Context(model).query_memory(arrays.get_input_shapes()).minimum;
    const Context context(model, {.threads = 3, .memory_budget = budget});
    const int64_t initial_bytes = allocations.peak_bytes = allocations.live_bytes.load();
    CHECK(arrays.run(context.get()) == OCTAVO_OK);
    CHECK(allocations.peak_bytes - initial_bytes <= static_cast<int64_t>(budget));
  }
}

}  // namespace
}  // namespace octavo::testing
