// Each job's time is scaled by its cost from that of its phase's sample. The simulation has no contention for memory
// bandwidth, shared caches or power.
#include "bench/tool/simulate.h"

#include <numeric>

#include "bench/tool/phase_sampler.h"
#include "bench/tool/replay.h"
#include "format/file.h"
#include "format/limits.h"
#include "format/shapes.h"
#include "runtime/api/resources.h"
#include "runtime/io/input_file.h"

namespace octavo::bench {
namespace {

engine::PlanRequest make_request(const engine::Program& program, const BenchmarkOptions& options, ImageSize size,
                                 int thread_count) {
  const format::Graph& graph = program.graph();
  engine::PlanRequest request{.thread_count = thread_count,
                              .memory_budget = static_cast<size_t>(options.engine_options.max_memory),
                              .machine = api::detect_machine(thread_count)};
  request.machine.available_memory_bytes = api::get_available_memory_bytes();
  for (const format::Port& input : graph.inputs) {
    request.input_sizes.push_back(format::is_spatial_input(graph, input) ? format::Size{size.height, size.width}
                                                                         : format::Size{1, 1});
  }
  if (!options.simulates_stream) return request;
  if (graph.outputs.size() != 1) tool::throw_invalid_argument("--stream requires a model with one output");
  const format::Size output_size = program.infer_sizes(request.input_sizes)[program.outputs[0]];
  request.stream = {.input_height = size.height,
                    .input_row_bytes = size_t{3} * size.width,
                    .output_row_bytes = size_t{3} * output_size.x,
                    .get_required_input_rows = [](ops::Range read_rows, ops::Range) { return read_rows; },
                    .allows_double_buffering = true};
  return request;
}

double count_transferred_bytes(const engine::Schedule& schedule) {
  double bytes = 0;
  for (const engine::Phase& phase : schedule.phases) {
    for (const engine::Stage& stage : phase.stages) {
      if (stage.layer == nullptr && stage.buffer_index != engine::Stage::kNoBuffer)
        bytes += static_cast<double>(schedule.buffers[stage.buffer_index].bytes);
    }
  }
  return bytes;
}

}  // namespace

SimulationResult simulate_threads(const Model& model, const BenchmarkOptions& options) {
  SimulationResult result{resolve_input_size(model, options.size), options.simulated_thread_count};
  const TensorBuffers buffers(model, result.size, 1);
  buffers.clear_outputs();
  const engine::Program program(
      format::deserialize(io::read_file(options.engine_options.model_path, format::kMaxFileBytes)),
      *ops::parse_isa(model.info().isa));

  const engine::Plan serial_plan(program, make_request(program, options, result.size, 1));
  const engine::Plan plan(program, make_request(program, options, result.size, result.thread_count));
  PhaseSampler serial_sampler(program, serial_plan.schedule(), buffers);
  PhaseSampler sampler(program, plan.schedule(), buffers);
  // The samplers alternate, so that a change in the processor's speed affects both plans alike.
  while (!sampler.is_finished()) {
    sampler.run_slice();
    while (!serial_sampler.is_finished() &&
           (sampler.is_finished() || serial_sampler.get_progress() < sampler.get_progress()))
      serial_sampler.run_slice();
  }

  std::vector<double> speeds(result.thread_count, 1);
  result.single_thread_ms =
      1e3 * replay_schedule(serial_plan.schedule(), serial_sampler.get_seconds_per_cost(), speeds);
  const std::vector<double>& seconds_per_cost = sampler.get_seconds_per_cost();
  const auto compute_efficiency = [&](double time_ms) {
    return result.single_thread_ms / time_ms / std::accumulate(speeds.begin(), speeds.end(), 0.0);
  };
  result.parallel_ms = 1e3 * replay_schedule(plan.schedule(), seconds_per_cost, speeds);
  result.efficiency = compute_efficiency(result.parallel_ms);
  for (size_t i = 1; i < speeds.size(); i += 2) speeds[i] = 0.5;
  result.hybrid_ms = 1e3 * replay_schedule(plan.schedule(), seconds_per_cost, speeds);
  result.hybrid_efficiency = compute_efficiency(result.hybrid_ms);
  result.planned_thread_count = plan.thread_count();
  result.working_bytes = plan.working_bytes();
  result.materialized_gb_per_second = count_transferred_bytes(plan.schedule()) / result.parallel_ms / 1e6;
  return result;
}

}  // namespace octavo::bench
