// Loads, plans and runs an .octavo file. The checksum is recomputed, so that mutations reach the validator, and the
// original checksum bytes seed the sizes and the schedule.

#include "format/envelope.h"
#include "format/error.h"
#include "format/file.h"
#include "format/limits.h"
#include "octavo/octavo.hpp"
#include "runtime/lower/program.h"
#include "runtime/plan/plan.h"
#include "tests/fuzz/target.h"
#include "tests/random/compare.h"
#include "tests/random/random.h"

namespace octavo::testing {
namespace {

using namespace format;

// A valid model may need hours of work. These limits keep each execution short.
constexpr double kMaxWork = 2e6;
constexpr size_t kMaxMemoryBytes = size_t{64} << 20;

void check_invariant(bool condition, const std::string& error_message) {
  if (!condition) throw std::logic_error(error_message);
}

void check_no_system_error(octavo_status status) {
  check_invariant(status != OCTAVO_SYSTEM_ERROR, octavo_last_error());
}

bool is_within_work_limit(const Graph& graph, std::span<const Size> sizes) {
  const auto count_pixels = [&](size_t tensor) { return static_cast<double>(sizes[tensor].y) * sizes[tensor].x; };
  double work = 0;
  for (size_t i = 0; i < sizes.size(); ++i) work += 30 * count_pixels(i) * (graph.tensors[i].channel_count + 1);
  for (const Node& node : graph.nodes) {
    const TensorId output_tensor = node.epilogue.back().tensor;
    if (const auto* conv = std::get_if<Conv>(&node.op)) {
      work += count_pixels(output_tensor) * static_cast<double>(conv->weights.size() + conv->float_weights.size());
    } else if (const auto* pool = std::get_if<Pool>(&node.op)) {
      work += count_pixels(output_tensor) * graph.tensors[output_tensor].channel_count * pool->window.y.kernel *
              pool->window.x.kernel;
    } else if (const auto* ramp = std::get_if<Ramp>(&node.op)) {
      for (const SizeExpression* expression : Ramp::get_expressions(*ramp)) {
        work += count_pixels(output_tensor) * static_cast<double>(expression->size());
      }
    }
  }
  return work < kMaxWork;
}

std::vector<Size> draw_input_sizes(const Graph& graph, Random& random, int max_length) {
  std::vector<Size> sizes;
  Size size;
  for (const Port& port : graph.inputs) {
    if (sizes.empty() || random.draw_bool(15)) size = {random.draw_int(1, max_length), random.draw_int(1, max_length)};
    sizes.push_back({port.fixed_size.y ? port.fixed_size.y : size.y, port.fixed_size.x ? port.fixed_size.x : size.x});
  }
  return sizes;
}

// Cancels planning, which may take minutes for a valid model.
class CancelingMonitor final : public engine::Monitor {
 public:
  bool report_progress(int, float) override { return --remaining_checks_ > 0; }

 private:
  int remaining_checks_ = 2000;
};

void plan_random_size(const Graph& graph, Random& random) {
  const engine::PlanRequest request{
      draw_input_sizes(graph, random, random.draw_choice({30, 5000, 100'000, kMaxImageDimension + 1000})),
      {},
      random.draw_choice({1, 2, 7, 64}),
      random.draw_choice<size_t>({0, 1, size_t{1} << 20, kMaxMemoryBytes})};
  try {
    CancelingMonitor monitor;
    const engine::Program program(graph, ops::select_best_isa());
    const size_t planned_bytes = engine::Plan(program, request, &monitor).working_bytes();
    check_invariant(request.memory_budget == 0 || planned_bytes <= request.memory_budget,
                    "the plan is over the budget");
  } catch (const Error&) {
    return;
  }
}

void run_image(const Model& model, Size size, Random& random) {
  const Context context(model, {.threads = 1, .memory_budget = kMaxMemoryBytes});
  ImageSize output_size;
  if (octavo_model_output_size(model.get(), size.x, size.y, &output_size.width, &output_size.height) != OCTAVO_OK)
    return;
  const auto make_image = [&](std::vector<float>& storage, int32_t width, int32_t height) {
    octavo_image image{nullptr, width, height, random.draw_enum(OCTAVO_BGRA),
                       random.draw_choice({OCTAVO_UINT8, OCTAVO_UINT16, OCTAVO_FLOAT32})};
    storage.resize((element_size(image.type) * channel_count(image.channels) * width * height + 3) / 4, 0.3F);
    image.data = storage.data();
    return image;
  };
  std::vector<float> input_storage;
  std::vector<float> output_storage;
  const octavo_image input = make_image(input_storage, size.x, size.y);
  const octavo_image output = make_image(output_storage, output_size.width, output_size.height);
  check_no_system_error(octavo_run_image(context.get(), &input, &output));
}

void compare_with_reference(GraphTestCase& test_case, std::span<const Size> input_sizes, Random& random) {
  for (size_t i = 0; i < input_sizes.size(); ++i) {
    const Port& port = test_case.graph.inputs[i];
    test_case.inputs.push_back(
        make_random_array(random, port.type, input_sizes[i], test_case.graph.tensors[port.tensor].channel_count));
  }
  test_case.outputs = reference::run_graph(test_case.graph, test_case.inputs);
  const ops::Isa isa = random.draw_element(ops::get_all_isas());
  const std::string error_message =
      check_schedules(test_case, ops::is_available(isa) ? isa : ops::select_best_isa(), random.draw_index(1 << 30));
  if (!error_message.empty())
    throw std::logic_error(error_message + "\n" + describe_graph(test_case.graph, input_sizes));
}

}  // namespace

void fuzz_one_input(std::span<const uint8_t> bytes) {
  if (bytes.size() < kTrailerBytes) return;
  uint64_t seed = 0;
  std::memcpy(&seed, bytes.last(sizeof seed).data(), sizeof seed);
  const std::vector<uint8_t> file = append_trailer(bytes.first(bytes.size() - kTrailerBytes));
  GraphTestCase test_case;
  try {
    test_case.graph = deserialize(file);
  } catch (const Error&) {
    return;
  }
  check_invariant(deserialize(serialize(test_case.graph)) == test_case.graph,
                  "the graph changed in a serialization round trip");

  Random random(seed);
  plan_random_size(test_case.graph, random);

  const std::vector<Size> input_sizes = draw_input_sizes(test_case.graph, random, random.draw_choice({4, 12, 40}));
  const auto sizes = try_infer_sizes(test_case.graph, input_sizes);
  if (!sizes || !is_within_work_limit(test_case.graph, *sizes)) return;
  compare_with_reference(test_case, input_sizes, random);
  run_image(Model::from_memory(file.data(), file.size()), input_sizes[0], random);
}

}  // namespace octavo::testing
