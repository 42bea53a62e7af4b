#include "runtime/api/stream.h"

#include <algorithm>

#include "format/text.h"
#include "octavo/octavo.hpp"
#include "runtime/api/arguments.h"
#include "runtime/api/image_runner.h"
#include "runtime/image/sample_limit.h"

namespace octavo::api {
namespace {

// Transfers rows between the host's callbacks and the input and output ring buffers.
class HostStreamCallbacks final : public engine::StreamCallbacks {
 public:
  HostStreamCallbacks(const octavo_stream& stream, const image::RunConfig& config, const image::View& input,
                      const image::View& output, ProgressReporter& progress)
      : stream_(stream), config_(config), input_(input), output_(output), progress_(progress) {}

  void read_input_until(int end_row) override {
    for (; read_row_count_ < std::min(end_row, stream_.height); ++read_row_count_) {
      check_callback_result(stream_.read_row(stream_.user, read_row_count_, input_.get_address(read_row_count_, 0)));
      image::require_representable(config_.pixel_kernels(), config_.input, input_,
                                   {{read_row_count_, read_row_count_ + 1}, {0, stream_.width}});
    }
  }

  void write_output_rows(ops::Range rows) override {
    for (int y = rows.begin; y < rows.end; ++y)
      check_callback_result(stream_.write_row(stream_.user, y, output_.get_address(y, 0)));
  }

 private:
  void check_callback_result(int callback_result) {
    if (callback_result == 0) engine::throw_cancelled();
    progress_.check_cancelled();
  }

  const octavo_stream& stream_;
  const image::RunConfig& config_;
  const image::View& input_;
  const image::View& output_;
  ProgressReporter& progress_;
  int read_row_count_ = 0;
};

image::RunConfig make_stream_config(const Context& context, const octavo_stream& stream) {
  return context.make_run_config(
      {stream.height, stream.width},
      channel_count(stream.input_channels) >= 3 && channel_count(stream.output_channels) >= 3,
      has_alpha(stream.input_channels) && has_alpha(stream.output_channels));
}

ImageBuffers make_stream_buffers(const Context& context, const image::RunConfig& config, const octavo_stream& stream,
                                 engine::PlanRequest& request) {
  return {context.runner(),
          config,
          config.geometry.get_output_region(),
          {stream.output_channels, stream.output_type},
          PixelFormat{stream.input_channels, stream.input_type},
          request};
}

}  // namespace

std::string describe_stream(const Context& context, const octavo_stream& stream) {
  const image::RunConfig config = make_stream_config(context, stream);
  engine::PlanRequest request;
  const size_t scratch_bytes = make_stream_buffers(context, config, stream, request).scratch.size();
  std::string text = context.runner().describe_plan(request, scratch_bytes);
  if (config.size.is_tiled()) {
    text += "\nTiles:   this plan runs on each of " +
            format::format_size({config.size.tiles.y.count, config.size.tiles.x.count}) + " tiles of " +
            format::format_size(config.size.padded_size) + " pixels, whose seams and rows take " +
            std::to_string(scratch_bytes) + " bytes more\n";
  } else if (scratch_bytes != 0) {
    text += "\nImage:   resampling and wrapped borders take " + std::to_string(scratch_bytes) + " bytes more\n";
  }
  return text;
}

void run_stream(Context& context, const octavo_stream& stream) {
  if (stream.read_row == nullptr || stream.write_row == nullptr) {
    throw_invalid_argument("the stream's read_row or write_row is null; set both callbacks");
  }
  const image::RunConfig config = make_stream_config(context, stream);
  ImageRunner& image_runner = context.start_image_run(config.geometry.input_size);
  engine::PlanRequest request;
  ImageBuffers buffers = make_stream_buffers(context, config, stream, request);
  Runner& runner = context.runner();
  runner.begin_call();
  const engine::Plan& plan = runner.prepare_plan(request, buffers.scratch.size());

  const RowRings::Ring input_ring = buffers.rings->get_input_ring(runner, plan);
  const RowRings::Ring output_ring =
      buffers.resampler
          ? RowRings::Ring{runner.get_scratch() + buffers.output_ring_offset, image::Resampler::kMaxStepRowCount}
          : buffers.rings->get_result_ring(runner, plan);
  const octavo_image input_rows{input_ring.data, stream.width, input_ring.row_count, stream.input_channels,
                                stream.input_type};
  const octavo_image output_rows{output_ring.data, config.geometry.output_size.x, output_ring.row_count,
                                 stream.output_channels, stream.output_type};
  const image::View input = image::View(input_rows, "input stream").as_ring({{0, stream.height}, {0, stream.width}});
  const image::View output = image::View(output_rows, "output stream").as_ring(config.geometry.get_output_region());
  HostStreamCallbacks callbacks(stream, config, input, output, runner.progress());
  if (config.geometry.wraps_borders()) callbacks.read_input_until(stream.height);
  image_runner.run_image(config, buffers, plan, input, output, &callbacks);
  // read_row is called for every row, including those that the model does not read.
  callbacks.read_input_until(stream.height);
  runner.progress().report_completion();
}

}  // namespace octavo::api
