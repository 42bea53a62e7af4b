// The entry points of the C API. Each validates its pointers and runs inside catch_exceptions().
#include <algorithm>
#include <atomic>
#include <cstdio>
#include <memory>
#include <new>

#include "format/file.h"
#include "format/limits.h"
#include "octavo/octavo.h"
#include "runtime/api/arguments.h"
#include "runtime/api/context.h"
#include "runtime/api/image_buffers.h"
#include "runtime/api/resources.h"
#include "runtime/api/stream.h"
#include "runtime/api/tensors.h"
#include "runtime/io/input_file.h"
#include "runtime/layers/float_mode.h"

using namespace octavo;
using api::make_port_span;
using api::require_non_null;

struct octavo_model {
  std::shared_ptr<const api::Model> model;
};

struct octavo_shared_budget {
  std::shared_ptr<api::SharedBudget> budget;
};

struct octavo_context {
  api::Context context;
  std::atomic<bool> is_busy{false};
};

namespace {

// A char array can report an allocation failure, and has no destructor to block the unloading of a plug-in.
thread_local char last_error[2048];

octavo_status set_last_error(octavo_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

octavo_status to_status(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalidArgument:
      return OCTAVO_INVALID_ARGUMENT;
    case ErrorKind::kInvalidModel:
      return OCTAVO_INVALID_MODEL;
    case ErrorKind::kUnsupported:
      return OCTAVO_UNSUPPORTED;
    case ErrorKind::kOutOfMemory:
      return OCTAVO_OUT_OF_MEMORY;
    case ErrorKind::kIo:
      return OCTAVO_IO_ERROR;
    case ErrorKind::kCancelled:
      return OCTAVO_CANCELLED;
  }
  return OCTAVO_SYSTEM_ERROR;
}

// Must be called from a catch block. Rethrowing here compiles the handlers once, not per template instantiation.
octavo_status report_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return set_last_error(to_status(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return set_last_error(OCTAVO_OUT_OF_MEMORY, "the system is out of memory; free some and try again");
  } catch (const std::exception& error) {
    return set_last_error(OCTAVO_SYSTEM_ERROR, error.what());
  } catch (...) {
    return set_last_error(OCTAVO_SYSTEM_ERROR, "a callback threw an exception");
  }
}

template <class Function>
octavo_status catch_exceptions(Function function) noexcept {
  const engine::DefaultFloatMode float_mode;
  try {
    function();
    return OCTAVO_OK;
  } catch (...) {
    return report_current_exception();
  }
}

// Wraps a call that modifies a context, and rejects concurrent or reentrant use of that context.
template <class Function>
octavo_status run_exclusively(octavo_context* handle, Function function) noexcept {
  const octavo_status lock_status = catch_exceptions([&] {
    if (require_non_null(handle, "context").is_busy.exchange(true)) {
      api::throw_invalid_argument("the context is in use by another call; give each thread a context of its own");
    }
  });
  if (lock_status != OCTAVO_OK) return lock_status;
  const octavo_status status = catch_exceptions([&] { function(handle->context); });
  handle->context.runner().end_call();
  handle->is_busy = false;
  return status;
}

const api::Model& get_model(const octavo_model* model) { return *require_non_null(model, "model").model; }
const api::Context& get_context(const octavo_context* context) { return require_non_null(context, "context").context; }
const api::Runner& get_runner(const octavo_context* context) { return get_context(context).runner(); }

template <class GraphReader>
octavo_status load_model(const octavo_model_options* options, octavo_model** model, GraphReader read_graph) noexcept {
  return catch_exceptions([&] {
    require_non_null(model, "model") = nullptr;
    auto handle = std::make_unique<octavo_model>();
    handle->model = std::make_shared<api::Model>(read_graph(), options ? *options : octavo_model_options{});
    *model = handle.release();
  });
}

template <class Buffer>
octavo_status run_buffers(octavo_context* handle, const Buffer* inputs, size_t input_count, const Buffer* outputs,
                          size_t output_count) noexcept {
  return run_exclusively(handle, [&](api::Context& context) {
    const auto checked_inputs = make_port_span(inputs, input_count, context.graph().inputs.size(), "inputs");
    context.run(checked_inputs, make_port_span(outputs, output_count, context.graph().outputs.size(), "outputs"));
  });
}

octavo_status run_image(octavo_context* handle, const octavo_image* input, const octavo_image* output,
                        std::optional<format::Size> region_origin) noexcept {
  return run_exclusively(handle, [&](api::Context& context) {
    context.run(require_non_null(input, "input"), require_non_null(output, "output"), region_origin);
  });
}

std::vector<format::Size> get_checked_input_sizes(const format::Graph& graph, const octavo_shape* inputs,
                                                  size_t input_count) {
  return api::get_input_sizes(graph, make_port_span(inputs, input_count, graph.inputs.size(), "inputs"));
}

engine::PlanRequest make_array_request(const api::Runner& runner, const octavo_shape* inputs, size_t input_count) {
  std::vector<format::Size> sizes = get_checked_input_sizes(runner.graph(), inputs, input_count);
  return {std::move(sizes),
          {},
          runner.thread_count(),
          runner.memory_budget(),
          api::get_batch_size(runner.graph(), {inputs, input_count})};
}

}  // namespace

const char* octavo_last_error(void) { return last_error; }
const char* octavo_version(void) { return OCTAVO_VERSION; }
const char* octavo_available_isa(size_t index) { return api::get_available_isa(index); }

octavo_matrix octavo_default_matrix(int32_t width, int32_t height) { return image::get_default_matrix(width, height); }

int32_t octavo_default_threads(void) {
  int32_t thread_count = 1;
  catch_exceptions([&] { thread_count = api::count_usable_processors(); });
  return thread_count;
}

octavo_status octavo_model_load_file(const char* path, const octavo_model_options* options, octavo_model** model) {
  return load_model(options, model, [&] {
    const std::vector<uint8_t> bytes = io::read_file(&require_non_null(path, "path"), format::kMaxFileBytes);
    try {
      return format::deserialize(bytes);
    } catch (const Error& error) {
      throw Error(error.kind(), std::string("'") + path + "': " + error.what());
    }
  });
}

octavo_status octavo_model_load_memory(const void* bytes, size_t size, const octavo_model_options* options,
                                       octavo_model** model) {
  return load_model(options, model, [&] {
    const auto* data = static_cast<const uint8_t*>(bytes);
    return format::deserialize({size == 0 ? data : &require_non_null(data, "bytes"), size});
  });
}

void octavo_model_free(octavo_model* model) { delete model; }

octavo_status octavo_model_describe(const octavo_model* model, octavo_model_info* info) {
  return catch_exceptions([&] { require_non_null(info, "info") = get_model(model).get_info(); });
}

octavo_status octavo_model_input(const octavo_model* model, size_t index, octavo_port_info* info) {
  return catch_exceptions([&] {
    require_non_null(info, "info") =
        get_model(model).get_port_info(api::get_checked_element(get_model(model).graph().inputs, index, "input"), true);
  });
}

octavo_status octavo_model_output(const octavo_model* model, size_t index, octavo_port_info* info) {
  return catch_exceptions([&] {
    require_non_null(info, "info") = get_model(model).get_port_info(
        api::get_checked_element(get_model(model).graph().outputs, index, "output"), false);
  });
}

octavo_status octavo_model_layer(const octavo_model* model, size_t index, octavo_layer_info* info) {
  return catch_exceptions([&] { require_non_null(info, "info") = get_model(model).get_layer_info(index); });
}

octavo_status octavo_model_pictures(const octavo_model* model, const char** description) {
  return catch_exceptions(
      [&] { require_non_null(description, "description") = get_model(model).image_mapping_text().c_str(); });
}

octavo_status octavo_model_output_shapes(const octavo_model* model, const octavo_shape* inputs, size_t input_count,
                                         octavo_shape* outputs, size_t output_count) {
  return catch_exceptions([&] {
    const format::Graph& graph = get_model(model).graph();
    const std::vector<format::Size> sizes =
        format::infer_sizes(graph, get_checked_input_sizes(graph, inputs, input_count));
    std::ranges::copy(api::compute_output_shapes(graph, sizes, api::get_batch_size(graph, {inputs, input_count})),
                      make_port_span(outputs, output_count, graph.outputs.size(), "outputs").begin());
  });
}

octavo_status octavo_model_output_size(const octavo_model* model, int32_t width, int32_t height, int32_t* output_width,
                                       int32_t* output_height) {
  return catch_exceptions([&] {
    const format::Size size =
        get_model(model).fit_image({height, width}, get_model(model).image_mapping().image_input_index).output_size;
    require_non_null(output_width, "output_width") = size.x;
    require_non_null(output_height, "output_height") = size.y;
  });
}

octavo_status octavo_context_create(const octavo_model* model, const octavo_context_options* options,
                                    octavo_context** context) {
  return catch_exceptions([&] {
    require_non_null(context, "context") = nullptr;
    *context =
        new octavo_context{{require_non_null(model, "model").model, options ? *options : octavo_context_options{}}};
  });
}

void octavo_context_free(octavo_context* context) { delete context; }

octavo_status octavo_context_set_progress(octavo_context* context, octavo_progress progress, void* user) {
  return run_exclusively(
      context, [&](api::Context& locked_context) { locked_context.runner().progress().set_callback(progress, user); });
}

octavo_status octavo_context_set_storage(octavo_context* context, const octavo_storage* storage) {
  return run_exclusively(context, [&](api::Context& locked_context) { locked_context.runner().set_storage(storage); });
}

octavo_status octavo_shared_budget_create(octavo_shared_budget** budget) {
  return catch_exceptions([&] {
    octavo_shared_budget*& result = require_non_null(budget, "budget");
    result = nullptr;
    result = new octavo_shared_budget{std::make_shared<api::SharedBudget>(api::get_available_memory_bytes)};
  });
}

void octavo_shared_budget_free(octavo_shared_budget* budget) { delete budget; }

octavo_status octavo_context_set_shared_budget(octavo_context* context, const octavo_shared_budget* budget) {
  return run_exclusively(context, [&](api::Context& locked_context) {
    locked_context.runner().set_shared_budget(budget != nullptr ? budget->budget : nullptr);
  });
}

octavo_status octavo_context_set_colour(octavo_context* context, octavo_colour colour) {
  return run_exclusively(context, [&](api::Context& locked_context) { locked_context.set_color_mode(colour); });
}

octavo_status octavo_context_set_alpha(octavo_context* context, octavo_alpha alpha) {
  return run_exclusively(context, [&](api::Context& locked_context) { locked_context.controls().set_alpha(alpha); });
}

octavo_status octavo_context_set_border(octavo_context* context, octavo_border border) {
  return run_exclusively(context, [&](api::Context& locked_context) { locked_context.controls().set_border(border); });
}

octavo_status octavo_context_set_scale(octavo_context* context, double scale) {
  return run_exclusively(context, [&](api::Context& locked_context) { locked_context.controls().set_scale(scale); });
}

octavo_status octavo_context_set_output_size(octavo_context* context, int32_t width, int32_t height) {
  return run_exclusively(context, [&](api::Context& locked_context) {
    locked_context.controls().set_output_size({height, width});
  });
}

octavo_status octavo_context_output_size(const octavo_context* context, int32_t width, int32_t height,
                                         int32_t* output_width, int32_t* output_height) {
  return catch_exceptions([&] {
    const format::Size size = get_context(context).make_run_config({height, width}, false, false).geometry.output_size;
    require_non_null(output_width, "output_width") = size.x;
    require_non_null(output_height, "output_height") = size.y;
  });
}

octavo_status octavo_context_bind_inputs(octavo_context* context, const octavo_buffer* inputs, size_t input_count) {
  return run_exclusively(context, [&](api::Context& locked_context) {
    if (input_count == 0) return locked_context.bind_inputs({});
    locked_context.bind_inputs(make_port_span(inputs, input_count, locked_context.graph().inputs.size(), "inputs"));
  });
}

octavo_status octavo_query_memory(const octavo_context* context, const octavo_shape* inputs, size_t input_count,
                                  octavo_memory* memory) {
  return catch_exceptions([&] {
    const api::Runner& runner = get_runner(context);
    require_non_null(memory, "memory") = runner.query_memory(make_array_request(runner, inputs, input_count));
  });
}

octavo_status octavo_query_image_memory(const octavo_context* context, int32_t width, int32_t height,
                                        octavo_memory* memory) {
  return catch_exceptions([&] {
    const api::Runner& runner = get_runner(context);
    const image::RunConfig config = get_context(context).make_run_config({height, width}, true, true);
    engine::PlanRequest request;
    const api::ImageBuffers buffers(runner, config, config.geometry.get_output_region(), {OCTAVO_RGBA, OCTAVO_FLOAT32},
                                    std::nullopt, request);
    require_non_null(memory, "memory") = runner.query_memory(request, buffers.scratch.size());
  });
}

octavo_status octavo_describe_plan(const octavo_context* context, const octavo_shape* inputs, size_t input_count,
                                   octavo_print print, void* user) {
  return catch_exceptions([&] {
    const api::Runner& runner = get_runner(context);
    require_non_null(print, "print")(user,
                                     runner.describe_plan(make_array_request(runner, inputs, input_count)).c_str());
  });
}

octavo_status octavo_describe_stream_plan(const octavo_context* context, const octavo_stream* stream,
                                          octavo_print print, void* user) {
  return catch_exceptions([&] {
    require_non_null(print, "print")(
        user, api::describe_stream(get_context(context), require_non_null(stream, "stream")).c_str());
  });
}

octavo_status octavo_run(octavo_context* context, const octavo_tensor* inputs, size_t input_count,
                         const octavo_tensor* outputs, size_t output_count) {
  return run_buffers(context, inputs, input_count, outputs, output_count);
}

octavo_status octavo_run_mixed(octavo_context* context, const octavo_buffer* inputs, size_t input_count,
                               const octavo_buffer* outputs, size_t output_count) {
  return run_buffers(context, inputs, input_count, outputs, output_count);
}

octavo_status octavo_run_image(octavo_context* context, const octavo_image* input, const octavo_image* output) {
  return run_image(context, input, output, std::nullopt);
}

octavo_status octavo_run_region(octavo_context* context, const octavo_image* input, const octavo_image* output,
                                int32_t x, int32_t y) {
  return run_image(context, input, output, format::Size{y, x});
}

octavo_status octavo_run_frame(octavo_context* context, const octavo_frame* input, const octavo_frame* output) {
  return run_exclusively(context, [&](api::Context& locked_context) {
    locked_context.run(require_non_null(input, "input"), require_non_null(output, "output"));
  });
}

octavo_status octavo_run_stream(octavo_context* context, const octavo_stream* stream) {
  return run_exclusively(context, [&](api::Context& locked_context) {
    api::run_stream(locked_context, require_non_null(stream, "stream"));
  });
}

octavo_status octavo_context_set_profiling(octavo_context* context, int enabled) {
  return run_exclusively(context,
                         [&](api::Context& locked_context) { locked_context.runner().set_profiling(enabled != 0); });
}

octavo_status octavo_context_run_stats(const octavo_context* context, octavo_run_stats* stats) {
  return catch_exceptions([&] { require_non_null(stats, "stats") = get_runner(context).get_run_stats(); });
}

octavo_status octavo_context_layer_stats(const octavo_context* context, size_t layer, octavo_layer_stats* stats) {
  return catch_exceptions([&] { require_non_null(stats, "stats") = get_runner(context).get_layer_stats(layer); });
}
