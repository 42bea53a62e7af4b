#include "bench/tool/report.h"

#include <cinttypes>

#include "format/text.h"
#include "runtime/tools/common/json.h"

namespace octavo::bench {
namespace {

double compute_gmac(const BenchmarkResult& result, int64_t multiply_adds_per_item) {
  return static_cast<double>(multiply_adds_per_item) * static_cast<double>(result.batch_size) / 1e9;
}

double compute_gmac_per_second(const BenchmarkResult& result, int64_t multiply_adds_per_item, double time_ms) {
  return time_ms > 0 ? compute_gmac(result, multiply_adds_per_item) * 1000 / time_ms : 0;
}

double get_plan_ms(const BenchmarkResult& result) { return static_cast<double>(result.stats.plan_nanoseconds) / 1e6; }
double compute_rgba8_ratio(const EmbeddingResult& result) {
  return result.rgba8_timing.median_ms / result.array_timing.median_ms;
}
double compute_preview_fraction(const EmbeddingResult& result) {
  return result.preview_timing.median_ms / result.rgba8_timing.median_ms;
}

void print_layers(const BenchmarkResult& result) {
  std::printf("\n%9s %6s %8s  %-10s %-16s %-32s %s\n", "ms", "time", "GMAC/s", "operation", "output", "kernel", "name");
  for (const auto& [info, stats, time_ms] : result.layers) {
    const std::string output_shape_text =
        stats.width == 0 ? "" : format::format_size({stats.height, stats.width}) + "x" + std::to_string(info.channels);
    std::printf("%9.3f %5.1f%% %8.1f  %-10s %-16s %-32s %s\n", time_ms, 100 * time_ms / result.timing.median_ms,
                compute_gmac_per_second(result, stats.multiply_adds, time_ms), info.operation,
                output_shape_text.c_str(), info.kernel, format::to_printable(info.name).c_str());
  }
}

void print_embedding(const EmbeddingResult& result) {
  std::printf("\nRGBA8 to RGBA8  %.3f ms, %.3f times the %.3f ms of arrays\n", result.rgba8_timing.median_ms,
              compute_rgba8_ratio(result), result.array_timing.median_ms);
  std::printf("preview         %.3f ms for %dx%d, %.2f%% of the full image\n", result.preview_timing.median_ms,
              result.preview_size.width, result.preview_size.height, 100 * compute_preview_fraction(result));
  std::printf("cancellation    %.3f ms (max %.3f of %zu)\n", result.cancel_timing.median_ms,
              result.cancel_timing.max_ms, result.cancel_timing.run_count);
}

}  // namespace

void print_report(const BenchmarkResult& result) {
  const Timing& timing = result.timing;
  std::printf("model           %s, %dx%d, batch %" PRId64 ", %s, %d %s\n",
              format::to_printable(result.model_info.name).c_str(), result.size.width, result.size.height,
              result.batch_size, result.model_info.isa, result.stats.threads,
              result.stats.threads == 1 ? "thread" : "threads");
  std::printf("median          %.3f ms (%.3f to %.3f in %zu runs)\n", timing.median_ms, timing.min_ms, timing.max_ms,
              timing.run_count);
  std::printf("speed           %.1f GMAC/s for %.3f GMAC\n",
              compute_gmac_per_second(result, result.stats.multiply_adds, timing.median_ms),
              compute_gmac(result, result.stats.multiply_adds));
  std::printf("working memory  %.2f MiB\n", static_cast<double>(result.stats.working_bytes) / (1 << 20));
  std::printf("start           %.3f ms to load, %.3f ms for the first run, of which %.3f ms to plan\n", result.load_ms,
              result.first_run_ms, get_plan_ms(result));
  if (!result.layers.empty()) print_layers(result);
  if (result.embedding) print_embedding(*result.embedding);
}

void print_report_as_json(const BenchmarkResult& result) {
  tool::Json json{
      {"model", result.model_info.name},
      {"width", result.size.width},
      {"height", result.size.height},
      {"batch", result.batch_size},
      {"isa", result.model_info.isa},
      {"threads", result.stats.threads},
      {"median_ms", result.timing.median_ms},
      {"min_ms", result.timing.min_ms},
      {"max_ms", result.timing.max_ms},
      {"runs", result.timing.run_count},
      {"gmac", compute_gmac(result, result.stats.multiply_adds)},
      {"gmac_per_second", compute_gmac_per_second(result, result.stats.multiply_adds, result.timing.median_ms)},
      {"working_bytes", result.stats.working_bytes},
      {"load_ms", result.load_ms},
      {"plan_ms", get_plan_ms(result)},
      {"first_run_ms", result.first_run_ms}};
  for (const auto& [info, stats, time_ms] : result.layers) {
    json["layers"].push_back({{"name", info.name},
                              {"operation", info.operation},
                              {"kernel", info.kernel},
                              {"width", stats.width},
                              {"height", stats.height},
                              {"channels", info.channels},
                              {"ms", time_ms},
                              {"gmac", compute_gmac(result, stats.multiply_adds)},
                              {"gmac_per_second", compute_gmac_per_second(result, stats.multiply_adds, time_ms)}});
  }
  if (const auto& embedding = result.embedding) {
    json["embedding"] = {
        {"arrays_ms", embedding->array_timing.median_ms},        {"rgba8_ms", embedding->rgba8_timing.median_ms},
        {"rgba8_ratio", compute_rgba8_ratio(*embedding)},        {"preview_ms", embedding->preview_timing.median_ms},
        {"preview_share", compute_preview_fraction(*embedding)}, {"cancel_ms", embedding->cancel_timing.median_ms},
        {"cancel_max_ms", embedding->cancel_timing.max_ms}};
  }
  tool::print_json(json);
}

void print_report(const SimulationResult& result) {
  std::printf("simulated       %dx%d, %d of %d threads, %.2f MiB of working memory\n", result.size.width,
              result.size.height, result.planned_thread_count, result.thread_count,
              static_cast<double>(result.working_bytes) / (1 << 20));
  std::printf("one thread      %.3f ms\n", result.single_thread_ms);
  std::printf("all threads     %.3f ms, %.0f%% efficiency, %.1f GB/s of materialized tensors\n", result.parallel_ms,
              100 * result.efficiency, result.materialized_gb_per_second);
  std::printf("hybrid          %.3f ms, %.0f%% efficiency with every other thread at half speed\n", result.hybrid_ms,
              100 * result.hybrid_efficiency);
}

void print_report_as_json(const SimulationResult& result) {
  tool::print_json({{"width", result.size.width},
                    {"height", result.size.height},
                    {"simulated_threads", result.thread_count},
                    {"threads", result.planned_thread_count},
                    {"working_bytes", result.working_bytes},
                    {"single_thread_ms", result.single_thread_ms},
                    {"simulated_ms", result.parallel_ms},
                    {"efficiency", result.efficiency},
                    {"hybrid_ms", result.hybrid_ms},
                    {"hybrid_efficiency", result.hybrid_efficiency},
                    {"materialized_gb_per_second", result.materialized_gb_per_second}});
}

}  // namespace octavo::bench
