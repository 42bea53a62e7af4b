#include "runtime/api/context.h"

#include <algorithm>
#include <cassert>
#include <numeric>
#include <string>
#include <utility>

#include "format/text.h"
#include "octavo/octavo.hpp"
#include "ops/kernels.h"
#include "runtime/api/arguments.h"
#include "runtime/api/tensors.h"
#include "runtime/image/sample_limit.h"
#include "runtime/image/transparency.h"

namespace octavo::api {
namespace {

constexpr const char* kInputImage = "input image";
constexpr const char* kOutputImage = "output image";
constexpr const char* kOutputFrame = "output frame";

format::Size get_image_size(const octavo_image& image) { return {image.height, image.width}; }

void require_output_size(const char* description, format::Size size, format::Size expected) {
  if (size == expected) return;
  throw_invalid_argument(std::string("the ") + description + " is " + format::format_size(size) +
                         ", but this input gives " + format::format_size(expected));
}

void require_inside(const octavo_image& image, format::Size region_origin, format::Size output_size) {
  if (region_origin.x >= 0 && region_origin.y >= 0 && region_origin.x <= output_size.x - image.width &&
      region_origin.y <= output_size.y - image.height)
    return;
  throw_invalid_argument("the " + format::format_size(get_image_size(image)) + " region at (" +
                         std::to_string(region_origin.x) + ", " + std::to_string(region_origin.y) +
                         ") is not inside the " + format::format_size(output_size) +
                         " result; move it or reduce the size of the output image");
}

// Returns the input pixels that correspond to `region` of the output.
ops::Region find_source_region(const format::ImageSizeRule& size, ops::Region region) {
  return {ops::intersect(image::Interpolation(size.scale.y).get_source_range(region.y), {0, size.input_size.y}),
          ops::intersect(image::Interpolation(size.scale.x).get_source_range(region.x), {0, size.input_size.x})};
}

format::ImageScale compute_ratio(int32_t output_length, int32_t input_length) {
  const int32_t divisor = std::gcd(output_length, input_length);
  return {output_length / divisor, input_length / divisor};
}

// A call with any image buffer has a batch size of 1.
int64_t get_batch_size(const format::Graph& graph, std::span<const octavo_buffer> inputs,
                       std::span<const octavo_buffer> outputs) {
  bool has_image = false;
  for (const auto buffers : {inputs, outputs}) {
    for (const octavo_buffer& buffer : buffers) {
      if ((buffer.tensor == nullptr) == (buffer.image == nullptr)) {
        throw_invalid_argument("exactly one of 'tensor' and 'image' must be set in each octavo_buffer");
      }
      has_image = has_image || buffer.image != nullptr;
    }
  }
  const size_t input_index = find_batched_input(graph);
  if (has_image || input_index == inputs.size() || inputs[input_index].tensor->shape.rank < 1) return 1;
  return inputs[input_index].tensor->shape.dimensions[0];
}

}  // namespace

Context::Context(std::shared_ptr<const Model> model, const octavo_context_options& options)
    : model_(std::move(model)),
      runner_(model_->program(), options),
      image_runner_(runner_),
      is_per_channel_(model_->image_mapping().runs_per_channel),
      image_input_index_(model_->image_mapping().image_input_index),
      request_{{}, {}, runner_.thread_count(), runner_.memory_budget()},
      readers_(graph().inputs.size()),
      writers_(graph().outputs.size()),
      reader_pointers_(readers_.size()),
      writer_pointers_(writers_.size()) {}

void Context::run(std::span<const octavo_tensor> inputs, std::span<const octavo_tensor> outputs) {
  buffers_.clear();
  for (const auto tensors : {inputs, outputs}) {
    for (const octavo_tensor& tensor : tensors) buffers_.push_back({&tensor, nullptr});
  }
  const std::span<const octavo_buffer> buffers = buffers_;
  run(buffers.first(inputs.size()), buffers.last(outputs.size()));
}

void Context::run(std::span<const octavo_buffer> inputs, std::span<const octavo_buffer> outputs) {
  assert(inputs.size() == readers_.size() && outputs.size() == writers_.size());
  const int64_t batch_size = get_batch_size(graph(), inputs, outputs);
  registered_memory_.clear();
  check_inputs(inputs, batch_size);
  require_batch_size(graph(), batch_size);
  check_outputs(outputs, batch_size);
  request_.output_regions.clear();
  request_.batch_size = batch_size;
  request_.output_margin = {};
  request_.stream.reset();
  runner_.begin_call();
  runner_.prepare_plan(request_);
  bind_buffers(inputs, outputs);
  runner_.run_plan(reader_pointers_, writer_pointers_);
  runner_.progress().report_completion();
}

void Context::run(const octavo_image& input, const octavo_image& output, std::optional<format::Size> region_origin) {
  const image::View input_view(input, kInputImage);
  image::View output_view(output, kOutputImage);
  ImageRunner& image_runner = start_image_run(get_image_size(input));
  register_memory(input_view, false);
  register_memory(output_view, true);
  image::RunConfig config = make_run_config(get_image_size(input), input_view.is_color() && output_view.is_color(),
                                            input_view.has_alpha() && output_view.has_alpha());
  cache_fit(config);
  if (region_origin) {
    require_inside(output, *region_origin, config.geometry.output_size);
    output_view = output_view.with_origin(region_origin->x, region_origin->y);
  } else {
    require_output_size(kOutputImage, get_image_size(output), config.geometry.output_size);
  }
  const auto make_buffers = [&] {
    return ImageBuffers(runner_, config, output_view.region(), {output.channels, output.type}, std::nullopt, request_);
  };
  const ops::Region source_region = region_origin && !config.geometry.wraps_borders()
                                        ? find_source_region(config.size, make_buffers().result_region)
                                        : input_view.region();
  image::require_representable(get_pixel_kernels(), config.input, input_view, source_region);
  config.runs_alpha = config.runs_alpha && image::has_transparency(get_pixel_kernels(), input_view, source_region);
  ImageBuffers buffers = make_buffers();
  runner_.begin_call();
  image_runner.run_image(config, buffers, runner_.prepare_plan(request_, buffers.scratch.size()), input_view,
                         output_view);
  runner_.progress().report_completion();
}

void Context::run(const octavo_frame& input, const octavo_frame& output) {
  const image::Frame input_frame(input, "input frame");
  const image::Frame output_frame(output, kOutputFrame);
  ImageRunner& image_runner = start_image_run(input_frame.get_size());
  input_frame.for_each_view([&](const image::View& view) { register_memory(view, false); });
  output_frame.for_each_view([&](const image::View& view) { register_memory(view, true); });
  const image::RunConfig config = make_run_config(input_frame.get_size(), false, false);
  cache_fit(config);
  require_output_size(kOutputFrame, output_frame.get_size(), config.geometry.output_size);
  runner_.begin_call();
  image_runner.run_frame(config, input_frame, output_frame, request_);
  runner_.progress().report_completion();
}

void Context::bind_inputs(std::span<const octavo_buffer> inputs) {
  const auto is_empty = [](const octavo_buffer& input) { return input.tensor == nullptr && input.image == nullptr; };
  const auto is_ambiguous = [](const octavo_buffer& input) {
    return input.tensor != nullptr && input.image != nullptr;
  };
  if (!inputs.empty() && (std::ranges::count_if(inputs, is_empty) != 1 || std::ranges::any_of(inputs, is_ambiguous))) {
    throw_invalid_argument(
        "octavo_context_bind_inputs: the buffer of the image input must be empty, and every other buffer must set "
        "exactly one of 'tensor' and 'image'");
  }
  bound_inputs_.assign(inputs.size(), {});
  const size_t previous_index = std::exchange(image_input_index_, model_->image_mapping().image_input_index);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor != nullptr) bound_inputs_[i] = *inputs[i].tensor;
    if (inputs[i].image != nullptr) bound_inputs_[i] = *inputs[i].image;
    if (is_empty(inputs[i])) image_input_index_ = i;
  }
  if (image_input_index_ != previous_index) cached_fit_.reset();
}

ImageRunner& Context::start_image_run(format::Size size) {
  const size_t input_count = graph().inputs.size();
  if (input_count > 1 && bound_inputs_.empty()) {
    throw_invalid_argument("the model takes " + std::to_string(input_count) +
                           " inputs, not one image; pass the others to octavo_context_bind_inputs");
  }
  registered_memory_.clear();
  for (size_t i = 0; i < input_count; ++i) {
    if (i == image_input_index_) continue;
    const octavo_buffer input{std::get_if<octavo_tensor>(&bound_inputs_[i]),
                              std::get_if<octavo_image>(&bound_inputs_[i])};
    const format::Size actual = check_input(i, input, 1);
    const format::Size expected = format::is_spatial_input(graph(), graph().inputs[i]) ? size : format::Size{1, 1};
    if (actual != expected) {
      throw_invalid_argument(format::format_label("input", graph().inputs[i].name, i) + " is " +
                             format::format_size(actual) + ", but must be " + format::format_size(expected) +
                             " for this image; octavo_run_mixed takes inputs of different sizes");
    }
    bind_reader(i, input, actual);
  }
  image_runner_.set_auxiliary_inputs(reader_pointers_, image_input_index_);
  return image_runner_;
}

void Context::set_color_mode(octavo_colour color_mode) {
  if (static_cast<unsigned>(color_mode) > OCTAVO_COLOUR_EACH_CHANNEL) {
    throw_invalid_argument("the argument 'colour' is " + std::to_string(static_cast<int>(color_mode)) +
                           "; use OCTAVO_COLOUR_DEFAULT, OCTAVO_COLOUR_LUMA or OCTAVO_COLOUR_EACH_CHANNEL");
  }
  const format::ImageMapping& mapping = model_->image_mapping();
  const bool is_requested = color_mode == OCTAVO_COLOUR_EACH_CHANNEL && mapping.is_single_channel();
  is_per_channel_ = color_mode == OCTAVO_COLOUR_DEFAULT ? mapping.runs_per_channel : is_requested;
}

const image::PixelKernels& Context::get_pixel_kernels() const {
  return *ops::get_kernels(model_->program().isa()).pixel_kernels;
}

image::RunConfig Context::make_run_config(format::Size size, bool preserves_color, bool preserves_alpha) const {
  const bool is_cached = cached_fit_ && cached_fit_->geometry.input_size == size && cached_fit_controls_ == controls_;
  const ImageControls::Fit fit = is_cached ? *cached_fit_ : controls_.fit_image(*model_, image_input_index_, size);
  const format::ImageMapping& mapping = model_->image_mapping();
  const format::ImagePort& input = mapping.inputs[image_input_index_];
  const bool has_alpha_channel = input.channel_count == 4 || mapping.outputs[0].channel_count == 4;
  return {ops::get_kernels(model_->program().isa()),
          input,
          mapping.outputs[0],
          fit.size,
          fit.geometry,
          is_per_channel_ && preserves_color && image_input_index_ == mapping.image_input_index,
          controls_.runs_model_on_alpha() && preserves_alpha && !has_alpha_channel};
}

void Context::cache_fit(const image::RunConfig& config) {
  cached_fit_ = {config.size, config.geometry};
  cached_fit_controls_ = controls_;
}

format::Size Context::check_input(size_t input_index, const octavo_buffer& input, int64_t batch_size) {
  if (input.tensor != nullptr) {
    const format::Size size = get_input_size(graph(), input_index, input.tensor->shape, batch_size);
    register_memory(get_tensor_footprint(graph().inputs[input_index], *input.tensor), false);
    return size;
  }
  const format::ImagePort& port = model_->image_mapping().inputs[input_index];
  port.check_supports_images();
  const image::View view(*input.image, kInputImage);
  image::require_representable(get_pixel_kernels(), port, view, view.region());
  register_memory(view, false);
  return get_image_size(*input.image);
}

void Context::check_inputs(std::span<const octavo_buffer> inputs, int64_t batch_size) {
  request_.input_sizes.clear();
  for (size_t i = 0; i < inputs.size(); ++i) request_.input_sizes.push_back(check_input(i, inputs[i], batch_size));
}

void Context::check_outputs(std::span<const octavo_buffer> outputs, int64_t batch_size) {
  if (cached_input_sizes_ != request_.input_sizes) {
    cached_input_sizes_.clear();
    tensor_sizes_ = format::infer_sizes(graph(), request_.input_sizes);
    output_shapes_ = compute_output_shapes(graph(), tensor_sizes_, batch_size);
    cached_input_sizes_ = request_.input_sizes;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    const format::Port& port = graph().outputs[i];
    if (const octavo_tensor* tensor = outputs[i].tensor) {
      if (port.form != format::PortForm::kUnbatched) output_shapes_[i].dimensions[0] = batch_size;
      require_output_shape(port, tensor->shape, output_shapes_[i]);
      register_memory(get_tensor_footprint(port, *tensor), true);
    } else {
      model_->image_mapping().outputs[i].check_supports_images();
      require_output_size(kOutputImage, get_image_size(*outputs[i].image), tensor_sizes_[port.tensor]);
      register_memory(image::View(*outputs[i].image, kOutputImage), true);
    }
  }
}

// Rejects an output that overlaps previously registered memory, so all inputs must be registered before the outputs.
void Context::register_memory(const image::Footprint& footprint, bool is_output) {
  const auto is_overlapping = [&](const image::Footprint& registered_footprint) {
    return image::are_overlapping(registered_footprint, footprint);
  };
  if (is_output && std::any_of(registered_memory_.begin(), registered_memory_.end(), is_overlapping)) {
    throw_invalid_argument("an output overlaps an input or another output; allocate a separate buffer for it");
  }
  registered_memory_.push_back(footprint);
}

void Context::register_memory(const image::View& view, bool is_output) {
  for (int plane_index = 0; plane_index < view.get_plane_count(); ++plane_index)
    register_memory(view.get_footprint(plane_index), is_output);
}

void Context::bind_reader(size_t input_index, const octavo_buffer& input, format::Size size) {
  auto& reader = readers_[input_index];
  if (input.tensor != nullptr) {
    reader_pointers_[input_index] =
        &reader.emplace<engine::ArrayReader>(model_->program(), input_index, size, input.tensor->data);
  } else {
    const image::View view(*input.image, kInputImage);
    reader_pointers_[input_index] =
        &reader.emplace<image::ImageReader>(get_pixel_kernels(), model_->image_mapping().inputs[input_index], view);
  }
}

void Context::bind_buffers(std::span<const octavo_buffer> inputs, std::span<const octavo_buffer> outputs) {
  const format::ImageMapping& mapping = model_->image_mapping();
  for (size_t i = 0; i < inputs.size(); ++i) bind_reader(i, inputs[i], request_.input_sizes[i]);
  const octavo_image* source = inputs[mapping.image_input_index].image;
  bool is_first_image = true;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const format::Size size = tensor_sizes_[graph().outputs[i].tensor];
    if (const octavo_tensor* tensor = outputs[i].tensor) {
      const ops::Region region{{0, size.y}, {0, size.x}};
      writer_pointers_[i] = &writers_[i].emplace<engine::ArrayWriter>(model_->program(), i, region, tensor->data);
      continue;
    }
    const image::View output_view(*outputs[i].image, kOutputImage);
    if (source == nullptr) {
      writer_pointers_[i] =
          &writers_[i].emplace<image::ImageWriter>(get_pixel_kernels(), mapping.outputs[i], output_view);
      continue;
    }
    const image::View input_view(*source, kInputImage);
    const format::Size source_size = get_image_size(*source);
    const image::RunConfig config{
        ops::get_kernels(model_->program().isa()),
        mapping.inputs[mapping.image_input_index],
        mapping.outputs[i],
        {source_size, source_size, size, {compute_ratio(size.y, source_size.y), compute_ratio(size.x, source_size.x)}}};
    writer_pointers_[i] = &writers_[i].emplace<image::ImageWriter>(config, output_view, input_view);
    if (std::exchange(is_first_image, false)) {
      reader_pointers_[mapping.image_input_index] =
          &readers_[mapping.image_input_index].emplace<image::ImageReader>(config, input_view, output_view);
    }
  }
}

}  // namespace octavo::api
