// The implementation of octavo_context: validates the caller's arrays, images and frames and binds them to the engine.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "runtime/api/arrays.h"
#include "runtime/api/image_controls.h"
#include "runtime/api/image_runner.h"
#include "runtime/api/model.h"
#include "runtime/api/runner.h"
#include "runtime/image/rows.h"

namespace octavo::api {

// Per-call containers are members, so that a repeated call reuses their capacity and allocates nothing.
class Context {
 public:
  Context(std::shared_ptr<const Model> model, const octavo_context_options& options);

  const format::Graph& graph() const { return model_->graph(); }
  Runner& runner() { return runner_; }
  const Runner& runner() const { return runner_; }

  // Each span has one element per port.
  void run(std::span<const octavo_tensor> inputs, std::span<const octavo_tensor> outputs);
  void run(std::span<const octavo_buffer> inputs, std::span<const octavo_buffer> outputs);
  // Without `region_origin`, `output` receives the entire result.
  void run(const octavo_image& input, const octavo_image& output, std::optional<format::Size> region_origin);
  void run(const octavo_frame& input, const octavo_frame& output);

  // See octavo_context_bind_inputs.
  void bind_inputs(std::span<const octavo_buffer> inputs);
  // Validates the bound inputs against an image of `size`, registers their memory and passes them to the runner.
  ImageRunner& start_image_run(format::Size size);

  void set_color_mode(octavo_colour color_mode);
  ImageControls& controls() { return controls_; }
  // `size` is the input size. The flags are true if both the input and the output have color, or alpha.
  image::RunConfig make_run_config(format::Size size, bool preserves_color, bool preserves_alpha) const;

 private:
  const image::PixelKernels& get_pixel_kernels() const;
  void cache_fit(const image::RunConfig& config);
  format::Size check_input(size_t input_index, const octavo_buffer& input, int64_t batch_size);
  void check_inputs(std::span<const octavo_buffer> inputs, int64_t batch_size);
  void check_outputs(std::span<const octavo_buffer> outputs, int64_t batch_size);
  void register_memory(const image::Footprint& footprint, bool is_output);
  void register_memory(const image::View& view, bool is_output);
  void bind_reader(size_t input_index, const octavo_buffer& input, format::Size size);
  void bind_buffers(std::span<const octavo_buffer> inputs, std::span<const octavo_buffer> outputs);

  std::shared_ptr<const Model> model_;
  Runner runner_;
  ImageRunner image_runner_;
  ImageControls controls_;
  bool is_per_channel_;
  size_t image_input_index_;
  // One element per input, with std::monostate for the image input. Empty if no inputs are bound.
  std::vector<std::variant<std::monostate, octavo_tensor, octavo_image>> bound_inputs_;

  engine::PlanRequest request_;
  std::vector<format::Size> cached_input_sizes_;  // the cache key of tensor_sizes_ and output_shapes_
  std::vector<format::Size> tensor_sizes_;
  std::vector<octavo_shape> output_shapes_;
  std::optional<ImageControls::Fit> cached_fit_;
  ImageControls cached_fit_controls_;

  std::vector<octavo_buffer> buffers_;
  std::vector<image::Footprint> registered_memory_;
  std::vector<std::variant<std::monostate, engine::ArrayReader, image::ImageReader>> readers_;
  std::vector<std::variant<std::monostate, engine::ArrayWriter, image::ImageWriter>> writers_;
  std::vector<const engine::RowReader*> reader_pointers_;
  std::vector<const engine::RowWriter*> writer_pointers_;
};

}  // namespace octavo::api
