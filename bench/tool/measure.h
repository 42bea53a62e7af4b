// Times complete calls of the public API.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "runtime/tools/common/common.h"
#include "runtime/tools/common/npy.h"

namespace octavo::bench {

struct BenchmarkOptions {
  tool::EngineOptions engine_options;
  ImageSize size;  // 0x0 for the model's fixed input size
  int64_t batch_size = 1;
  double duration_seconds = 1;
  int run_count = 0;  // 0 to run for duration_seconds
  bool profiles_layers = false;
  bool measures_embedding = false;
  int simulated_thread_count = 0;  // 0 to measure instead
  bool simulates_stream = false;
};

struct Timing {
  double median_ms = 0;
  double min_ms = 0;
  double max_ms = 0;
  size_t run_count = 0;
};

struct LayerResult {
  octavo_layer_info info;
  octavo_layer_stats stats;
  double time_ms = 0;  // the median time multiplied by this layer's fraction of the profile
};

struct EmbeddingResult {
  Timing array_timing;
  Timing rgba8_timing;
  ImageSize preview_size;
  Timing preview_timing;
  Timing cancel_timing;
};

struct BenchmarkResult {
  octavo_model_info model_info;
  ImageSize size;
  int64_t batch_size = 1;
  double load_ms = 0;
  double first_run_ms = 0;
  Timing timing;
  octavo_run_stats stats;
  std::vector<LayerResult> layers;  // with rows for the inputs and outputs
  std::optional<EmbeddingResult> embedding;
};

// The arrays of one call, with noise in the inputs.
class TensorBuffers {
 public:
  TensorBuffers(const Model& model, ImageSize size, int64_t batch_size);
  std::span<const octavo_tensor> inputs() const { return inputs_; }
  std::span<const octavo_tensor> outputs() const { return outputs_; }
  void clear_outputs() const;
  void run_inference(Context& context) const { context.run(inputs_, outputs_); }

 private:
  std::vector<io::Array> storage_;
  std::vector<octavo_tensor> inputs_;
  std::vector<octavo_tensor> outputs_;
};

// Returns the model's fixed input size if requested_size is 0x0.
ImageSize resolve_input_size(const Model& model, ImageSize requested_size);

// Sets all fields except load_ms. The result's strings are valid for the lifetime of `model`.
BenchmarkResult measure_model(const Model& model, const BenchmarkOptions& options);

// Writes seeded noise: any 8-bit value, or floats in 0..1.
void fill_with_noise(const io::Array& array);

Timing compute_timing(std::vector<double> durations_ms);

// Runs `calls` round-robin, so that drift in the machine's speed affects them equally.
std::vector<Timing> time_interleaved(std::span<const std::function<void()>> calls, const BenchmarkOptions& options);

// Times what an interactive application uses: RGBA8 images compared with arrays, a preview region, and cancellation.
EmbeddingResult measure_embedding(const Model& model, const BenchmarkOptions& options, ImageSize size,
                                  const std::function<void()>& run_arrays);

}  // namespace octavo::bench
