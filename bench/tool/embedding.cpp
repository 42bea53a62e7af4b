// The measurements of --embedding.
#include <algorithm>
#include <array>

#include "bench/tool/measure.h"

namespace octavo::bench {
namespace {

constexpr int32_t kPreviewExtent = 256;
constexpr int kCancellationCount = 16;

// An RGBA8 image of noise, with padded rows as in a window system's surface.
class Rgba8Image {
 public:
  explicit Rgba8Image(ImageSize size)
      : stride_(int64_t{size.width} * 4 / 64 * 64 + 64),
        bytes_(OCTAVO_UINT8, {2, {size.height, stride_}}),
        image_{bytes_.tensor().data, size.width, size.height, OCTAVO_RGBA, OCTAVO_UINT8, stride_} {
    fill_with_noise(bytes_);
  }
  const octavo_image& image() const { return image_; }

 private:
  int64_t stride_;
  io::Array bytes_;
  octavo_image image_;
};

// Measures the latency from a cancellation request until the call returns. The requests are evenly spaced over the
// first 80% of `run_ms`.
Timing time_cancellation(Context& context, const Rgba8Image& input, const Rgba8Image& output, double run_ms) {
  std::vector<double> latencies_ms;
  for (int i = 0; i < kCancellationCount; ++i) {
    const double cancel_request_ms = run_ms * 0.8 * (i + 0.5) / kCancellationCount;
    const tool::Stopwatch stopwatch;
    context.set_progress([&](float) { return stopwatch.get_elapsed_ms() < cancel_request_ms; });
    const octavo_status status = octavo_run_image(context.get(), &input.image(), &output.image());
    latencies_ms.push_back(std::max(0.0, stopwatch.get_elapsed_ms() - cancel_request_ms));
    if (status != OCTAVO_CANCELLED) throw_on_error(status);
  }
  context.set_progress({});
  return compute_timing(latencies_ms);
}

}  // namespace

EmbeddingResult measure_embedding(const Model& model, const BenchmarkOptions& options, ImageSize size,
                                  const std::function<void()>& run_arrays) {
  const ImageSize output_size = model.output_size(size.width, size.height);
  const ImageSize preview_size{std::min(kPreviewExtent, output_size.width),
                               std::min(kPreviewExtent, output_size.height)};
  const Rgba8Image input(size);
  const Rgba8Image output(output_size);
  const Rgba8Image preview(preview_size);
  Context context = tool::create_context(model, options.engine_options);
  Context preview_context = tool::create_context(model, options.engine_options);

  // The preview region alternates between two positions, as when a user pans, so its time includes planning.
  int32_t pan_offset = 0;
  const auto run_preview = [&] {
    pan_offset = 1 - pan_offset;
    preview_context.run_region(input.image(), preview.image(), (output_size.width - preview_size.width) / 2,
                               std::max(0, (output_size.height - preview_size.height) / 2 - pan_offset));
  };
  const std::array<std::function<void()>, 3> calls{run_arrays, [&] { context.run(input.image(), output.image()); },
                                                   run_preview};
  for (const auto& call : calls) call();
  const std::vector<Timing> timings = time_interleaved(calls, options);
  return {timings[0], timings[1], preview_size, timings[2],
          time_cancellation(context, input, output, timings[1].min_ms)};
}

}  // namespace octavo::bench
