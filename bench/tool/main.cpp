// The command line of octavo-bench.
#include <utility>

#include "bench/tool/report.h"
#include "runtime/tools/common/command_line.h"

namespace octavo::bench {
namespace {

constexpr const char* kProgramName = "octavo-bench";

void add_options(CLI::App& app, BenchmarkOptions& options, bool& prints_json) {
  tool::add_engine_options(app, options.engine_options);
  const auto positive_validator = CLI::Range(1, INT32_MAX).description("");
  const auto set_size = [&](const std::pair<int32_t, int32_t>& size) { options.size = {size.first, size.second}; };
  app.add_option_function<std::pair<int32_t, int32_t>>("--size", set_size, "Input size, unless the model fixes it")
      ->delimiter('x')
      ->check(positive_validator)
      ->type_name("WxH");
  auto* batch_option = app.add_option("--batch", options.batch_size, "Batch size of each call")
                           ->check(positive_validator)
                           ->capture_default_str();
  app.add_option("--seconds", options.duration_seconds, "How long to measure, with at least 5 runs")
      ->check(CLI::Range(0.0, 86400.0).description(""))
      ->capture_default_str();
  app.add_option("--runs", options.run_count, "Measure exactly this many runs")->check(positive_validator);
  app.add_flag("--layers", options.profiles_layers, "Add each layer's kernel and time");
  app.add_flag("--embedding", options.measures_embedding, "Add RGBA8 pixels, a 256x256 preview and cancellation")
      ->excludes(batch_option);
  auto* simulate_option = app.add_option("--simulate-threads", options.simulated_thread_count,
                                         "Instead of measuring, predict the time on this many threads")
                              ->check(CLI::Range(1, 1024).description(""))
                              ->excludes("--batch", "--layers", "--embedding", "--threads");
  app.add_flag("--stream", options.simulates_stream, "Simulate the plan of an RGB8 stream, without its callbacks")
      ->needs(simulate_option);
  app.add_flag("--json", prints_json, "Print one JSON object");
}

void run_benchmark(const BenchmarkOptions& options, bool prints_json) {
  const tool::Stopwatch load_stopwatch;
  const Model model = tool::load_model(options.engine_options);
  const double load_ms = load_stopwatch.get_elapsed_ms();
  if (options.simulated_thread_count != 0) {
    const SimulationResult result = simulate_threads(model, options);
    return prints_json ? print_report_as_json(result) : print_report(result);
  }
  BenchmarkResult result = measure_model(model, options);
  result.load_ms = load_ms;
  prints_json ? print_report_as_json(result) : print_report(result);
}

}  // namespace
}  // namespace octavo::bench

int main(int argc, char** argv) {
  using namespace octavo;
  CLI::App app("Times an Octavo model from the caller's input array to the caller's output array.",
               bench::kProgramName);
  bench::BenchmarkOptions options;
  bool prints_json = false;
  bench::add_options(app, options, prints_json);
  if (const std::optional<int> exit_code = tool::parse_command_line(app, argc, argv)) return *exit_code;
  return tool::run_and_report_error(bench::kProgramName, [&] { bench::run_benchmark(options, prints_json); }) ? 0 : 1;
}
