#include "bench/tool/measure.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <random>

namespace octavo::bench {
namespace {

constexpr int kMinRunCount = 5;
constexpr int kMaxRunCount = 100000;

// Profiling adds clock reads to every layer, so it uses separate runs. Each layer reports its min time over those runs,
// which excludes preemption by the operating system.
std::vector<LayerResult> profile_layers(const Model& model, Context& context, const TensorBuffers& buffers,
                                        const Timing& timing) {
  std::vector<LayerResult> rows{{{"", "Input", "", model.input().channels}}};
  for (size_t i = 0; i < model.info().layers; ++i) rows.push_back({model.layer(i)});
  rows.push_back({{"", "Output", "", model.output().channels}});

  context.set_profiling(true);
  for (size_t run_index = 0; run_index < std::min<size_t>(timing.run_count, kMinRunCount); ++run_index) {
    buffers.run_inference(context);
    const auto update_min_time = [&](LayerResult& row, const octavo_layer_stats& stats) {
      if (run_index == 0 || stats.nanoseconds < row.stats.nanoseconds) row.stats = stats;
    };
    update_min_time(rows.front(), {0, 0, 0, context.run_stats().input_nanoseconds});
    for (size_t i = 1; i + 1 < rows.size(); ++i) update_min_time(rows[i], context.layer_stats(i - 1));
    update_min_time(rows.back(), {0, 0, 0, context.run_stats().output_nanoseconds});
  }
  context.set_profiling(false);

  int64_t total_nanoseconds = 1;
  for (const LayerResult& row : rows) total_nanoseconds += row.stats.nanoseconds;
  for (LayerResult& row : rows) {
    row.time_ms =
        timing.median_ms * static_cast<double>(row.stats.nanoseconds) / static_cast<double>(total_nanoseconds);
  }
  return rows;
}

}  // namespace

ImageSize resolve_input_size(const Model& model, ImageSize requested_size) {
  if (requested_size.width != 0) return requested_size;
  const octavo_port_info port = model.input();
  if (port.fixed_width == 0 || port.fixed_height == 0)
    tool::throw_invalid_argument("the model has no fixed input size; pass --size WxH");
  return {port.fixed_width, port.fixed_height};
}

TensorBuffers::TensorBuffers(const Model& model, ImageSize size, int64_t batch_size) {
  std::vector<octavo_shape> shapes(model.info().inputs);
  for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = shape_of(model.input(i), size.width, size.height, batch_size);
  const std::vector<octavo_shape> output_shapes = model.output_shapes(shapes);
  for (size_t i = 0; i < shapes.size(); ++i) {
    inputs_.push_back(storage_.emplace_back(model.input(i).type, shapes[i]).tensor());
    fill_with_noise(storage_.back());
  }
  for (size_t i = 0; i < output_shapes.size(); ++i) {
    outputs_.push_back(storage_.emplace_back(model.output(i).type, output_shapes[i]).tensor());
  }
}

void TensorBuffers::clear_outputs() const {
  for (size_t i = inputs_.size(); i < storage_.size(); ++i)
    std::memset(storage_[i].bytes().data(), 0, storage_[i].bytes().size());
}

void fill_with_noise(const io::Array& array) {
  std::minstd_rand generator(1);
  const std::span<std::byte> bytes = array.bytes();
  const size_t element_bytes = element_size(array.tensor().type);
  for (size_t i = 0; i < bytes.size(); i += element_bytes) {
    const auto value = static_cast<uint8_t>(generator() >> 8);
    const float normalized_value = static_cast<float>(value) / 255;
    std::memcpy(&bytes[i],
                element_bytes == sizeof normalized_value ? static_cast<const void*>(&normalized_value) : &value,
                element_bytes == sizeof normalized_value ? element_bytes : 1);
  }
}

Timing compute_timing(std::vector<double> durations_ms) {
  assert(!durations_ms.empty());
  std::sort(durations_ms.begin(), durations_ms.end());
  const size_t run_count = durations_ms.size();
  return {(durations_ms[(run_count - 1) / 2] + durations_ms[run_count / 2]) / 2, durations_ms.front(),
          durations_ms.back(), run_count};
}

std::vector<Timing> time_interleaved(std::span<const std::function<void()>> calls, const BenchmarkOptions& options) {
  std::vector<std::vector<double>> durations_ms(calls.size());
  const tool::Stopwatch total_stopwatch;
  const auto needs_more_runs = [&](int completed_run_count) {
    if (options.run_count != 0) return completed_run_count < options.run_count;
    return completed_run_count < kMinRunCount ||
           (completed_run_count < kMaxRunCount && total_stopwatch.get_elapsed_ms() < 1000 * options.duration_seconds);
  };
  for (int completed_run_count = 0; needs_more_runs(completed_run_count); ++completed_run_count) {
    for (size_t i = 0; i < calls.size(); ++i) {
      const tool::Stopwatch call_stopwatch;
      calls[i]();
      durations_ms[i].push_back(call_stopwatch.get_elapsed_ms());
    }
  }
  std::vector<Timing> timings(durations_ms.size());
  std::transform(durations_ms.begin(), durations_ms.end(), timings.begin(), compute_timing);
  return timings;
}

BenchmarkResult measure_model(const Model& model, const BenchmarkOptions& options) {
  BenchmarkResult result{model.info(), resolve_input_size(model, options.size), options.batch_size};
  const TensorBuffers buffers(model, result.size, options.batch_size);
  Context context = tool::create_context(model, options.engine_options);
  const std::function<void()> run_inference = [&] { buffers.run_inference(context); };

  // The first run plans, starts the threads and touches all memory, so it also serves as the warm-up.
  const tool::Stopwatch first_run_stopwatch;
  run_inference();
  result.first_run_ms = first_run_stopwatch.get_elapsed_ms();
  result.timing = time_interleaved({&run_inference, 1}, options)[0];
  result.stats = context.run_stats();
  if (options.profiles_layers) result.layers = profile_layers(model, context, buffers, result.timing);
  if (options.measures_embedding) result.embedding = measure_embedding(model, options, result.size, run_inference);
  return result;
}

}  // namespace octavo::bench
