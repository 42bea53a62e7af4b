#include "runtime/tools/run/video.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "format/text.h"
#include "runtime/tools/common/common.h"
#include "runtime/tools/common/system.h"
#include "runtime/tools/run/y4m_pipeline.h"

namespace octavo::tool {
namespace {

void scale_aspect_ratio(int64_t numerator, int64_t denominator, OutputGeometry& geometry) {
  const int64_t divisor = std::gcd(numerator, denominator);
  geometry.aspect_numerator *= numerator / divisor;
  geometry.aspect_denominator *= denominator / divisor;
}

// A model with different horizontal and vertical scale factors changes the pixel aspect ratio; one that crops the edges
// does not. To tell them apart, the factors are measured as the growth between two input sizes, unless the size is
// fixed.
void compensate_model_scale(const Model& model, size_t input_index, ImageSize input_size, OutputGeometry& geometry) {
  const ImageSize size = model.output_size(input_size.width, input_size.height);
  if (model.input(input_index).fixed_width == 0 && model.input(input_index).fixed_height == 0) {
    constexpr int32_t kSizeIncrement = 1680;
    const ImageSize enlarged = model.output_size(input_size.width + kSizeIncrement, input_size.height + kSizeIncrement);
    if (enlarged.width > size.width && enlarged.height > size.height)
      return scale_aspect_ratio(enlarged.height - size.height, enlarged.width - size.width, geometry);
  }
  scale_aspect_ratio(int64_t{size.height} * input_size.width, int64_t{size.width} * input_size.height, geometry);
}

class ModelFrameProcessor final : public FrameProcessor {
 public:
  ModelFrameProcessor(const Model& model, Context& context, size_t input_index, const RunOptions& options,
                      const ProgressCallback& on_progress)
      : model_(model), context_(context), input_index_(input_index), options_(options), on_progress_(on_progress) {}

  OutputGeometry start_video(ImageSize input_size, bool is_subsampled, bool is_transposed) override {
    // --output-size refers to the video as it is displayed.
    ImageSize requested = options_.output_size;
    if (is_transposed) std::swap(requested.width, requested.height);
    if (options_.scale == 0) context_.set_output_size(requested);
    size_ = context_.output_size(input_size.width, input_size.height);
    const ImageSize model_size = model_.output_size(input_size.width, input_size.height);
    const bool is_resampled = size_.width != model_size.width || size_.height != model_size.height;
    if (is_resampled && is_subsampled && requested.width == 0) size_.width += size_.width % 2;
    if (is_resampled && is_subsampled && requested.height == 0) size_.height += size_.height % 2;
    // Later frames may have other sizes.
    context_.set_output_size(size_);

    OutputGeometry geometry{size_};
    compensate_model_scale(model_, input_index_, input_size, geometry);
    // Resampling that distorts the frame only by the rounding of its size leaves square pixels square.
    const int64_t vertical_scale = int64_t{size_.height} * model_size.width;
    const int64_t horizontal_scale = int64_t{size_.width} * model_size.height;
    if (std::abs(vertical_scale - horizontal_scale) > 2 * std::max<int64_t>(model_size.width, model_size.height))
      scale_aspect_ratio(vertical_scale, horizontal_scale, geometry);
    return geometry;
  }

  bool is_output_gray(bool is_input_gray) const override {
    const bool adds_color = model_.input(input_index_).channels == 1 && model_.output().channels >= 3;
    return options_.gray || (is_input_gray && !adds_color);
  }

  void run_frame(const octavo_frame& input, const octavo_frame& output) override { context_.run_frame(input, output); }
  void run_image(const octavo_image& input, const octavo_image& output) override { context_.run(input, output); }

  void count_frame(float progress, bool is_duplicate) override {
    ++frame_count_;
    if (is_duplicate) ++duplicate_count_;
    if (on_progress_) on_progress_(progress, format_frame_rate());
  }

  void print_warning(const std::string& message) override { print_error(kProgramName, message); }

  std::string format_summary() const {
    const std::string text = format::format_size({size_.height, size_.width}) + ", " + format_frame_rate();
    return duplicate_count_ != 0 ? text + ", including " + std::to_string(duplicate_count_) + " duplicates" : text;
  }

 private:
  std::string format_frame_rate() const {
    char fps_text[32];
    std::snprintf(fps_text, sizeof fps_text, "%.1f",
                  1000 * static_cast<double>(frame_count_) / std::max(stopwatch_.get_elapsed_ms(), 1e-3));
    return std::to_string(frame_count_) + (frame_count_ == 1 ? " frame at " : " frames at ") + fps_text + " fps";
  }

  const Model& model_;
  Context& context_;
  size_t input_index_;
  const RunOptions& options_;
  const ProgressCallback& on_progress_;
  ImageSize size_;
  Stopwatch stopwatch_;
  int64_t frame_count_ = 0;
  int64_t duplicate_count_ = 0;
};

ProcessVideoFile load_video_module() {
  const std::string alternative =
      "pipe Y4M through FFmpeg: ffmpeg -i in.mkv -f yuv4mpegpipe - | octavo-run MODEL - -o - | ffmpeg -i - out.mkv";
#ifdef OCTAVO_VIDEO_MODULE
  std::string error_message;
  if (void* function = io::load_module_function(OCTAVO_VIDEO_MODULE, kProcessVideoFileSymbol, error_message))
    return reinterpret_cast<ProcessVideoFile>(function);
  throw_invalid_argument("cannot load the video module (" + error_message +
                         "). Install it and FFmpeg's libraries, or " + alternative);
#else
  throw_invalid_argument("this octavo-run was built without video files. Build it with -DOCTAVO_WITH_FFMPEG=ON, or " +
                         alternative);
#endif
}

}  // namespace

std::string process_video(const Model& model, Context& context, size_t input_index, const Input& input,
                          const Output& output, const RunOptions& options, const ProgressCallback& on_progress) {
  ModelFrameProcessor processor(model, context, input_index, options, on_progress);
  io::AtomicFile& file = *output.file;
  std::string description;
  if (input.format == FileFormat::kY4m && output.format == FileFormat::kY4m) {
    description = process_y4m(processor, input.video.get(), input.name, file, options.video_options);
  } else {
    const VideoFileJob job{input.video.get(),
                           input.name,
                           file.stream(),
                           file.path(),
                           output.extension,
                           file.is_new_file(),
                           options.video_options,
                           options.encoder_options.thread_count,
                           options.encoder_options.strip_metadata,
                           options.encoder_options.keep_location};
    try {
      load_video_module()(job, processor, description);
    } catch (const std::runtime_error& error) {
      throw_invalid_argument("'" + input.name + "': " + error.what());
    }
  }
  return processor.format_summary() + ", " + description;
}

}  // namespace octavo::tool
