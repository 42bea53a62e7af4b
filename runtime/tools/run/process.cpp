#include "runtime/tools/run/process.h"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <deque>
#include <exception>
#include <optional>
#include <utility>

#include "format/text.h"
#include "runtime/io/path.h"
#include "runtime/tools/common/common.h"
#include "runtime/tools/run/read_ahead.h"
#include "runtime/tools/run/video.h"

namespace octavo::tool {
namespace {

std::unique_ptr<Encoder> start_encoding(const Output& output, ImageHeader header, const RunOptions& options) {
  return make_encoder(output.format, *output.file, std::move(header), options.encoder_options);
}

// Copies `source`, except where the model adds or removes color, or `format` does not support the sample type.
ImageHeader make_output_header(const ImageHeader& source, int input_channel_count, int output_channel_count,
                               ImageSize size, FileFormat format, bool gray) {
  const bool model_preserves_color = (input_channel_count >= 3) == (output_channel_count >= 3);
  const bool is_color = !gray && (model_preserves_color ? source.is_color() : output_channel_count >= 3);
  ImageHeader header = source;
  header.size = size;
  header.channels = select_channels(is_color, has_alpha(source.channels) || output_channel_count == 4);
  header.type = select_sample_type(format, source.type);
  return header;
}

// Finds the input from which the outputs inherit alpha, sample type and metadata: as in the library, the first image
// file among those with the max channel count in the model.
std::optional<size_t> find_image_input(const Model& model, const std::vector<Input>& inputs) {
  std::optional<size_t> image_input_index;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].decoder && (!image_input_index || model.input(i).channels > model.input(*image_input_index).channels))
      image_input_index = i;
  }
  return image_input_index;
}

// Input files that are read into memory.
class InputBuffers {
 public:
  // The input at `skipped_index` gets an empty buffer.
  InputBuffers(const std::vector<Input>& inputs, std::optional<size_t> skipped_index) : buffers_(inputs.size()) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i == skipped_index) continue;
      if (inputs[i].array) buffers_[i].tensor = &arrays_.emplace_back(inputs[i].array->read_array()).tensor();
      if (inputs[i].decoder) buffers_[i].image = &images_.emplace_back(*inputs[i].decoder).image();
    }
  }
  const std::vector<octavo_buffer>& get_buffers() const { return buffers_; }

 private:
  std::deque<ImageBuffer> images_;
  std::deque<io::Array> arrays_;
  std::vector<octavo_buffer> buffers_;
};

// The user data of the row callbacks. Exceptions must not cross the C API, so they are stored and rethrown later.
struct RowStreamState {
  Decoder& decoder;
  Encoder& encoder;
  std::exception_ptr exception;

  template <class Callback>
  static int invoke_callback(void* user_data, Callback callback) {
    auto& state = *static_cast<RowStreamState*>(user_data);
    try {
      callback(state);
    } catch (...) {
      state.exception = std::current_exception();
    }
    return state.exception == nullptr;
  }
};

// A stream cannot know in advance that its alpha is opaque, so a file is decoded up to its first transparent pixel.
bool is_opaque_file(const std::string& path) {
  std::error_code error;
  if (path == kStandardStream || !std::filesystem::is_regular_file(io::to_path(path), error)) return false;
  const Input input(path);
  const ImageHeader& header = input.decoder->header();
  const size_t sample_bytes = element_size(header.type);
  const size_t pixel_bytes = sample_bytes * channel_count(header.channels);
  const float opaque_float = 1;
  const uint16_t opaque_integer = UINT16_MAX;
  const void* opaque = header.type == OCTAVO_FLOAT32 ? static_cast<const void*>(&opaque_float) : &opaque_integer;
  std::vector<uint8_t> row(pixel_bytes * header.size.width);
  for (int32_t y = 0; y < header.size.height; ++y) {
    input.decoder->read_row(row.data());
    for (size_t offset = pixel_bytes - sample_bytes; offset < row.size(); offset += pixel_bytes) {
      if (std::memcmp(&row[offset], opaque, sample_bytes) != 0) return false;
    }
  }
  return true;
}

std::string stream_image(const Model& model, Context& context, const std::vector<Input>& inputs,
                         size_t image_input_index, const Output& output, const RunOptions& options) {
  assert(image_input_index < inputs.size() && inputs[image_input_index].decoder);
  Decoder& decoder = *inputs[image_input_index].decoder;
  const ImageHeader& input_header = decoder.header();
  const InputBuffers auxiliary_inputs(inputs, image_input_index);
  context.bind_inputs(auxiliary_inputs.get_buffers());
  if (options.alpha == OCTAVO_ALPHA_MODEL && has_alpha(input_header.channels) &&
      is_opaque_file(inputs[image_input_index].path))
    context.set_alpha(OCTAVO_ALPHA_BILINEAR);
  const ImageHeader output_header = make_output_header(
      input_header, model.input(image_input_index).channels, model.output().channels,
      context.output_size(input_header.size.width, input_header.size.height), output.format, options.gray);
  const std::unique_ptr<Encoder> encoder = start_encoding(output, output_header, options);
  ReadAheadDecoder read_ahead(decoder, options.read_ahead_bytes);
  RowStreamState state{read_ahead, *encoder};
  const auto read_row = [](void* user_data, int32_t, void* pixels) {
    return RowStreamState::invoke_callback(
        user_data, [&](RowStreamState& stream_state) { stream_state.decoder.read_row(static_cast<uint8_t*>(pixels)); });
  };
  const auto write_row = [](void* user_data, int32_t, const void* pixels) {
    return RowStreamState::invoke_callback(user_data, [&](RowStreamState& stream_state) {
      stream_state.encoder.write_row(static_cast<const uint8_t*>(pixels));
    });
  };
  const octavo_stream stream{input_header.size.width,
                             input_header.size.height,
                             input_header.channels,
                             input_header.type,
                             output_header.channels,
                             output_header.type,
                             read_row,
                             write_row,
                             &state};
  const octavo_status status = octavo_run_stream(context.get(), &stream);
  if (state.exception) std::rethrow_exception(state.exception);
  throw_on_error(status);
  encoder->finish();
  return format::format_size({output_header.size.height, output_header.size.width});
}

std::string format_shape(const octavo_shape& shape) {
  std::string text = "shape";
  for (int32_t i = 0; i < shape.rank; ++i) text.append(i ? "x" : " ").append(std::to_string(shape.dimensions[i]));
  return text;
}

// `shape` may lack the batch dimension, or the channel dimension of a gray image.
ImageSize get_output_image_size(const octavo_port_info& port, const octavo_shape& shape) {
  std::span<const int64_t> extents(shape.dimensions, shape.rank);
  const bool is_single_item = port.form == OCTAVO_FORM_UNBATCHED || (shape.rank > 0 && extents[0] == 1);
  if (is_single_item && port.form != OCTAVO_FORM_UNBATCHED) extents = extents.subspan(1);
  if (extents.size() == 3) extents = extents.subspan(port.layout == OCTAVO_NCHW ? 1 : 0, 2);
  if (!is_single_item || extents.size() != 2 || port.channels == 2 || port.channels > 4) {
    throw_invalid_argument("the output '" + std::string(port.name) + "' has the " + format_shape(shape) +
                           ", which is not one image; write it to a .npy file");
  }
  return {static_cast<int32_t>(extents[1]), static_cast<int32_t>(extents[0])};
}

std::vector<octavo_shape> get_input_shapes(const Model& model, const std::vector<Input>& inputs) {
  std::vector<octavo_shape> shapes;
  for (const Input& input : inputs) {
    if (input.array) {
      shapes.push_back(input.array->shape);
    } else {
      assert(input.decoder);
      const ImageSize size = input.decoder->header().size;
      shapes.push_back(shape_of(model.input(shapes.size()), size.width, size.height));
    }
  }
  return shapes;
}

// Whether every input with spatial dimensions has `size`, so that all can be padded and tiled together.
bool all_inputs_have_size(const Model& model, const std::vector<Input>& inputs, ImageSize size) {
  const std::vector<octavo_shape> shapes = get_input_shapes(model, inputs);
  for (size_t i = 0; i < shapes.size(); ++i) {
    const octavo_port_info port = model.input(i);
    if (port.form != OCTAVO_FORM_IMAGE || (port.fixed_width == 1 && port.fixed_height == 1)) continue;
    if (!std::ranges::equal(shapes[i].dimensions, shape_of(port, size.width, size.height).dimensions)) return false;
  }
  return true;
}

// Handles array outputs, multiple outputs and inputs of different sizes, with one copy of each file in memory.
std::string run_in_memory(const Model& model, Context& context, const std::vector<Input>& inputs,
                          const std::vector<Output>& outputs, const RunOptions& options) {
  // Rejects an invalid size before any pixel is read.
  const std::vector<octavo_shape> shapes = model.output_shapes(get_input_shapes(model, inputs));
  const InputBuffers input_buffers(inputs, std::nullopt);
  const std::optional<size_t> image_input_index = find_image_input(model, inputs);

  std::deque<ImageBuffer> images;
  std::deque<io::Array> arrays;
  std::vector<octavo_buffer> output_buffers;
  std::vector<const ImageBuffer*> output_images(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const octavo_port_info port = model.output(i);
    if (outputs[i].format == FileFormat::kNpy) {
      output_buffers.push_back({&arrays.emplace_back(port.type, shapes[i]).tensor(), nullptr});
    } else {
      const int input_channel_count = image_input_index ? model.input(*image_input_index).channels : 1;
      const ImageHeader source = image_input_index ? inputs[*image_input_index].decoder->header() : ImageHeader();
      const ImageHeader header =
          make_output_header(source, input_channel_count, port.channels, get_output_image_size(port, shapes[i]),
                             outputs[i].format, options.gray);
      output_images[i] = &images.emplace_back(header);
      output_buffers.push_back({nullptr, &output_images[i]->image()});
    }
  }
  context.run(input_buffers.get_buffers(), output_buffers);

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_images[i] == nullptr) {
      io::write_npy(*outputs[i].file, *output_buffers[i].tensor);
    } else {
      output_images[i]->write_rows(*start_encoding(outputs[i], output_images[i]->header(), options));
    }
  }
  return format_shape(shapes[0]);
}

// Installs the context's progress callback for the lifetime of this object.
class ScopedProgressCallback {
 public:
  ScopedProgressCallback(Context& context, const ProgressCallback& on_progress) : context_(context) {
    if (!on_progress) return;
    context.set_progress([&on_progress](float progress) {
      on_progress(progress, "");
      return true;
    });
  }
  ~ScopedProgressCallback() { octavo_context_set_progress(context_.get(), nullptr, nullptr); }
  ScopedProgressCallback(const ScopedProgressCallback&) = delete;
  ScopedProgressCallback& operator=(const ScopedProgressCallback&) = delete;

 private:
  Context& context_;
};

std::string run_files(const Model& model, Context& context, const std::vector<Input>& inputs,
                      const std::vector<Output>& outputs, const RunOptions& options,
                      const ProgressCallback& on_progress) {
  const ScopedProgressCallback progress_scope(context, on_progress);
  const std::optional<size_t> image_input_index = find_image_input(model, inputs);
  if (image_input_index && outputs.size() == 1 && is_image_format(outputs[0].format) &&
      all_inputs_have_size(model, inputs, inputs[*image_input_index].decoder->header().size)) {
    return stream_image(model, context, inputs, *image_input_index, outputs[0], options);
  }
  if (options.scale != 0 || options.output_size.width != 0 || options.output_size.height != 0 ||
      options.alpha != OCTAVO_ALPHA_BILINEAR || options.border != OCTAVO_BORDER_DEFAULT) {
    throw_invalid_argument(
        "--scale, --output-size, --alpha and --border require an image or a video as the input and "
        "as the only output, and other inputs of the same size; remove these options");
  }
  return run_in_memory(model, context, inputs, outputs, options);
}

// Returns the index of the video among `inputs`, or nullopt if the job has none. Throws an Error for an invalid mix.
std::optional<size_t> find_video_input(const std::vector<Input>& inputs, const std::vector<Output>& outputs,
                                       const RunOptions& options) {
  const auto is_video = [](const auto& file) { return is_video_format(file.format); };
  const auto video = std::ranges::find_if(inputs, is_video);
  const bool has_video_output = std::ranges::any_of(outputs, is_video);
  if (video == inputs.end() && !has_video_output) return std::nullopt;
  if (video == inputs.end())
    throw_invalid_argument("'" + inputs[0].name +
                           "' is not a video, so the output cannot be one; choose another format");
  if (!has_video_output && video->format == FileFormat::kY4m)
    throw_invalid_argument("'" + video->name + "' is a video; write a .y4m, .mkv or .mp4 file, or use -o -");
  if (!has_video_output) {
    throw_invalid_argument("'" + video->name +
                           "' is not a PNG, JPEG, TIFF, WebP, Y4M or .npy file; convert it to one, or "
                           "write a .mkv or .mp4 file if it is a video");
  }
  if (std::ranges::count_if(inputs, is_video) != 1 || outputs.size() != 1)
    throw_invalid_argument(
        "video requires a model with 1 output, and arrays or images as its other inputs; process the frames as image "
        "files");
  if (options.color == OCTAVO_COLOUR_EACH_CHANNEL)
    throw_invalid_argument("video runs a one-channel model on its luma; remove --colour each-channel");
  return video - inputs.begin();
}

}  // namespace

void configure_context(Context& context, const RunOptions& options) {
  context.set_colour(options.color);
  context.set_alpha(options.alpha);
  context.set_border(options.border);
  options.scale != 0 ? context.set_scale(options.scale) : context.set_output_size(options.output_size);
}

JobResult process_job(const Model& model, Context& context, const Job& job, const RunOptions& options,
                      const ProgressCallback& on_progress) {
  assert(!job.inputs.empty() && !job.outputs.empty());
  const std::vector<Input> inputs(job.inputs.begin(), job.inputs.end());
  JobResult result;
  for (const std::string& path : job.outputs) {
    result.outputs.emplace_back(path, job.stdout_extension, inputs[0].format);
  }
  configure_context(context, options);
  try {
    if (const std::optional<size_t> video_index = find_video_input(inputs, result.outputs, options)) {
      const InputBuffers auxiliary_inputs(inputs, video_index);
      context.bind_inputs(auxiliary_inputs.get_buffers());
      result.description =
          process_video(model, context, *video_index, inputs[*video_index], result.outputs[0], options, on_progress);
    } else {
      result.description = run_files(model, context, inputs, result.outputs, options, on_progress);
    }
  } catch (const Exception& error) {
    throw_invalid_argument("'" + inputs[0].name + "': " + error.what());
  }
  return result;
}

}  // namespace octavo::tool
