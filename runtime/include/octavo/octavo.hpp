// A header-only C++ wrapper of the C API, with RAII handles. A failed call throws octavo::Exception. octavo.h documents
// the function that each method wraps.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "octavo/octavo.h"

namespace octavo {

class Exception : public std::runtime_error {
 public:
  explicit Exception(octavo_status status) : std::runtime_error(octavo_last_error()), status_(status) {}
  octavo_status status() const { return status_; }

 private:
  octavo_status status_;
};

inline void throw_on_error(octavo_status status) {
  if (status != OCTAVO_OK) throw Exception(status);
}

namespace wrapper {

// Calls a C function whose last parameter receives the result.
template <class Result, class Function, class... Arguments>
Result call_for_result(Function function, Arguments... arguments) {
  Result result{};
  throw_on_error(function(arguments..., &result));
  return result;
}

}  // namespace wrapper

inline size_t element_size(octavo_type type) { return type == OCTAVO_FLOAT32 ? 4 : type == OCTAVO_UINT16 ? 2 : 1; }

inline size_t element_count(const octavo_shape& shape) {
  size_t count = 1;
  for (int32_t i = 0; i < shape.rank; ++i) count *= static_cast<size_t>(shape.dimensions[i]);
  return count;
}

inline int channel_count(octavo_channels channels) {
  if (channels == OCTAVO_GREY) return 1;
  if (channels == OCTAVO_GREY_ALPHA) return 2;
  return channels == OCTAVO_RGB || channels == OCTAVO_BGR ? 3 : 4;
}

inline bool has_alpha(octavo_channels channels) {
  return channels == OCTAVO_GREY_ALPHA || channels == OCTAVO_RGBA || channels == OCTAVO_BGRA;
}

// Returns the array shape of input `port` for the given size, in the port's layout. For a port that is not an image,
// ignores `width` and `height`.
inline octavo_shape shape_of(const octavo_port_info& port, int64_t width, int64_t height, int64_t batch = 1) {
  if (port.form != OCTAVO_FORM_IMAGE) {
    octavo_shape shape = port.shape;
    if (port.form == OCTAVO_FORM_BATCHED) shape.dimensions[0] = batch;
    return shape;
  }
  if (port.layout == OCTAVO_NHWC) return {4, {batch, height, width, port.channels}};
  return {4, {batch, port.channels, height, width}};
}

struct ImageSize {
  int32_t width = 0;
  int32_t height = 0;
};

// A shared handle: copies refer to the same immutable model, and any number of threads may use it.
class Model {
 public:
  static Model from_file(const std::string& path, const octavo_model_options& options = {}) {
    return Model(wrapper::call_for_result<octavo_model*>(octavo_model_load_file, path.c_str(), &options));
  }
  static Model from_memory(const void* bytes, size_t size, const octavo_model_options& options = {}) {
    return Model(wrapper::call_for_result<octavo_model*>(octavo_model_load_memory, bytes, size, &options));
  }

  octavo_model_info info() const { return wrapper::call_for_result<octavo_model_info>(octavo_model_describe, get()); }
  octavo_port_info input(size_t index = 0) const {
    return wrapper::call_for_result<octavo_port_info>(octavo_model_input, get(), index);
  }
  octavo_port_info output(size_t index = 0) const {
    return wrapper::call_for_result<octavo_port_info>(octavo_model_output, get(), index);
  }
  octavo_layer_info layer(size_t index) const {
    return wrapper::call_for_result<octavo_layer_info>(octavo_model_layer, get(), index);
  }
  const char* pictures() const { return wrapper::call_for_result<const char*>(octavo_model_pictures, get()); }
  std::vector<octavo_shape> output_shapes(std::span<const octavo_shape> inputs) const {
    std::vector<octavo_shape> outputs(info().outputs);
    throw_on_error(octavo_model_output_shapes(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
    return outputs;
  }
  ImageSize output_size(int32_t width, int32_t height) const {
    ImageSize size;
    throw_on_error(octavo_model_output_size(get(), width, height, &size.width, &size.height));
    return size;
  }
  const octavo_model* get() const { return model_.get(); }

 private:
  explicit Model(octavo_model* model) : model_(model, octavo_model_free) {}
  std::shared_ptr<octavo_model> model_;
};

// See octavo_shared_budget.
class SharedBudget {
 public:
  SharedBudget()
      : budget_(wrapper::call_for_result<octavo_shared_budget*>(octavo_shared_budget_create),
                octavo_shared_budget_free) {}
  const octavo_shared_budget* get() const { return budget_.get(); }

 private:
  std::unique_ptr<octavo_shared_budget, void (*)(octavo_shared_budget*)> budget_;
};

// Owns threads and working memory, and serves one call at a time. It may outlive the Model that it was created from.
class Context {
 public:
  using Progress = std::function<bool(float completed_fraction)>;

  explicit Context(const Model& model, const octavo_context_options& options = {})
      : context_(wrapper::call_for_result<octavo_context*>(octavo_context_create, model.get(), &options),
                 octavo_context_free) {}

  // Returning false or throwing cancels the run. An empty function removes the callback.
  void set_progress(Progress progress) {
    auto stored_callback = progress ? std::make_unique<Progress>(std::move(progress)) : nullptr;
    const octavo_progress trampoline = [](void* user, float completed_fraction) -> int {
      return (*static_cast<Progress*>(user))(completed_fraction);
    };
    throw_on_error(octavo_context_set_progress(get(), stored_callback ? trampoline : nullptr, stored_callback.get()));
    progress_ = std::move(stored_callback);
  }

  // The context retains `owner`, which may own storage.user.
  void set_storage(const octavo_storage& storage, std::shared_ptr<void> owner = {}) {
    throw_on_error(octavo_context_set_storage(get(), &storage));
    storage_owner_ = std::move(owner);
  }
  void set_shared_budget(const SharedBudget& budget) {
    throw_on_error(octavo_context_set_shared_budget(get(), budget.get()));
  }

  void set_colour(octavo_colour colour) { throw_on_error(octavo_context_set_colour(get(), colour)); }
  void set_alpha(octavo_alpha alpha) { throw_on_error(octavo_context_set_alpha(get(), alpha)); }
  void set_border(octavo_border border) { throw_on_error(octavo_context_set_border(get(), border)); }
  void set_scale(double scale) { throw_on_error(octavo_context_set_scale(get(), scale)); }
  void set_output_size(ImageSize size) {
    throw_on_error(octavo_context_set_output_size(get(), size.width, size.height));
  }
  ImageSize output_size(int32_t width, int32_t height) const {
    ImageSize size;
    throw_on_error(octavo_context_output_size(get(), width, height, &size.width, &size.height));
    return size;
  }

  void bind_inputs(std::span<const octavo_buffer> inputs) {
    throw_on_error(octavo_context_bind_inputs(get(), inputs.data(), inputs.size()));
  }

  octavo_memory query_memory(std::span<const octavo_shape> inputs) const {
    return wrapper::call_for_result<octavo_memory>(octavo_query_memory, get(), inputs.data(), inputs.size());
  }
  octavo_memory query_memory(int32_t width, int32_t height) const {
    return wrapper::call_for_result<octavo_memory>(octavo_query_image_memory, get(), width, height);
  }

  std::string describe_plan(std::span<const octavo_shape> inputs) const {
    std::string text;
    throw_on_error(octavo_describe_plan(get(), inputs.data(), inputs.size(), store_text, &text));
    return text;
  }
  std::string describe_plan(const octavo_stream& stream) const {
    std::string text;
    throw_on_error(octavo_describe_stream_plan(get(), &stream, store_text, &text));
    return text;
  }

  void run(std::span<const octavo_tensor> inputs, std::span<const octavo_tensor> outputs) {
    throw_on_error(octavo_run(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }
  void run(std::span<const octavo_buffer> inputs, std::span<const octavo_buffer> outputs) {
    throw_on_error(octavo_run_mixed(get(), inputs.data(), inputs.size(), outputs.data(), outputs.size()));
  }
  void run(const octavo_image& input, const octavo_image& output) {
    throw_on_error(octavo_run_image(get(), &input, &output));
  }
  void run_region(const octavo_image& input, const octavo_image& output, int32_t x, int32_t y) {
    throw_on_error(octavo_run_region(get(), &input, &output, x, y));
  }
  void run_frame(const octavo_frame& input, const octavo_frame& output) {
    throw_on_error(octavo_run_frame(get(), &input, &output));
  }
  void run(const octavo_stream& stream) { throw_on_error(octavo_run_stream(get(), &stream)); }

  void set_profiling(bool enabled) { throw_on_error(octavo_context_set_profiling(get(), enabled)); }
  octavo_run_stats run_stats() const {
    return wrapper::call_for_result<octavo_run_stats>(octavo_context_run_stats, get());
  }
  octavo_layer_stats layer_stats(size_t layer) const {
    return wrapper::call_for_result<octavo_layer_stats>(octavo_context_layer_stats, get(), layer);
  }
  octavo_context* get() const { return context_.get(); }

 private:
  static void store_text(void* destination, const char* text) { *static_cast<std::string*>(destination) = text; }

  std::unique_ptr<octavo_context, void (*)(octavo_context*)> context_;
  std::unique_ptr<Progress> progress_;
  std::shared_ptr<void> storage_owner_;
};

}  // namespace octavo
