// octavo._core: the public API, with arrays that the Python side has already allocated and made contiguous.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "format/error.h"
#include "octavo/octavo.hpp"
#ifdef OCTAVO_PYTHON_ONEDNN
#include "octavo/onednn.h"
#endif

namespace nb = nanobind;

namespace octavo {
namespace {

using InputArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using OutputArray = nb::ndarray<nb::c_contig, nb::device::cpu>;
using Shape = std::vector<int64_t>;

// Names and messages quote the model file, which need not be valid UTF-8.
nb::object decode_utf8(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace"));
}

[[noreturn]] void throw_invalid_argument(const std::string& message) {
  throw Error(ErrorKind::kInvalidArgument, message);
}

octavo_type to_element_type(nb::dlpack::dtype type) {
  if (type == nb::dtype<float>()) return OCTAVO_FLOAT32;
  if (type == nb::dtype<uint8_t>()) return OCTAVO_UINT8;
  if (type == nb::dtype<int8_t>()) return OCTAVO_INT8;
  if (type == nb::dtype<uint16_t>()) return OCTAVO_UINT16;
  throw_invalid_argument("the dtype of an array must be float32, uint8, int8 or uint16");
}

octavo_shape to_shape(std::span<const int64_t> dimensions) {
  if (dimensions.size() > OCTAVO_MAX_RANK) {
    throw_invalid_argument("an array has " + std::to_string(dimensions.size()) + " dimensions; the maximum is " +
                           std::to_string(OCTAVO_MAX_RANK));
  }
  octavo_shape shape{static_cast<int32_t>(dimensions.size()), {}};
  std::copy(dimensions.begin(), dimensions.end(), shape.dimensions);
  return shape;
}

template <class Array>
std::vector<octavo_tensor> to_tensors(const std::vector<Array>& arrays) {
  std::vector<octavo_tensor> tensors;
  tensors.reserve(arrays.size());
  for (const Array& array : arrays) {
    void* data = const_cast<void*>(static_cast<const void*>(array.data()));  // the API only reads inputs
    tensors.push_back({data, to_element_type(array.dtype()), to_shape({array.shape_ptr(), array.ndim()})});
  }
  return tensors;
}

template <class Array>
octavo_image to_image(const Array& array, octavo_channels channels) {
  if (array.ndim() != 3 || array.shape(2) != static_cast<size_t>(channel_count(channels)) ||
      std::max(array.shape(0), array.shape(1)) > INT32_MAX) {
    throw_invalid_argument("an image must be height x width x channels");
  }
  void* data = const_cast<void*>(static_cast<const void*>(array.data()));
  return {data, static_cast<int32_t>(array.shape(1)), static_cast<int32_t>(array.shape(0)), channels,
          to_element_type(array.dtype())};
}

using Clock = std::chrono::steady_clock;

// Daemon threads may still be running models when the interpreter has shut down.
std::atomic<bool> process_is_exiting{false};
std::atomic<int> active_run_count{0};

// Cancels those runs before the libraries that they use are torn down. The wait is bounded because a forked child
// inherits the count without the threads.
void cancel_active_runs() {
  process_is_exiting = true;
  const Clock::time_point deadline = Clock::now() + std::chrono::seconds(2);
  while (active_run_count != 0 && Clock::now() < deadline) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

// After shutdown has begun, Python before 3.14 ends a thread that asks for the GIL by unwinding its stack, which
// aborts at the first noexcept function. This blocks the thread instead, as later versions do.
void acquire_gil(PyThreadState* thread_state) {
  struct UnwindBlocker {
    bool is_unwinding = true;
    ~UnwindBlocker() {
      while (is_unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } unwind_blocker;
  PyEval_RestoreThread(thread_state);
  unwind_blocker.is_unwinding = false;
}

// Releases the GIL for the duration of one run.
class ScopedGilRelease {
 public:
  ScopedGilRelease() : thread_state_(PyEval_SaveThread()) { ++active_run_count; }
  ~ScopedGilRelease() {
    --active_run_count;
    acquire_gil(thread_state_);
  }
  ScopedGilRelease(const ScopedGilRelease&) = delete;
  ScopedGilRelease& operator=(const ScopedGilRelease&) = delete;

 private:
  PyThreadState* thread_state_;
};

// A context whose runs release the GIL and stop when a signal handler raises, as Ctrl-C's does.
class InterruptibleContext {
 public:
  InterruptibleContext(const Model& model, int32_t thread_count, size_t memory_budget,
                       const SharedBudget& shared_budget)
      : context_(std::make_unique<Context>(model, octavo_context_options{thread_count, memory_budget})) {
    context_->set_shared_budget(shared_budget);
    context_->set_progress([this](float) { return should_continue(); });
  }
  InterruptibleContext(const InterruptibleContext&) = delete;
  InterruptibleContext& operator=(const InterruptibleContext&) = delete;

  // Applies to the next image, and returns its output size. The enumerations are those of the C API.
  std::pair<int32_t, int32_t> configure_image(std::pair<int32_t, int32_t> input_size, int color_mode, int alpha,
                                              int border, double scale, std::pair<int32_t, int32_t> output_size) {
    context_->set_colour(static_cast<octavo_colour>(color_mode));
    context_->set_alpha(static_cast<octavo_alpha>(alpha));
    context_->set_border(static_cast<octavo_border>(border));
    scale != 0 ? context_->set_scale(scale) : context_->set_output_size({output_size.first, output_size.second});
    const ImageSize size = context_->output_size(input_size.first, input_size.second);
    return {size.width, size.height};
  }

  void bind_inputs(const std::vector<octavo_tensor>& other_inputs, size_t image_index) {
    assert(image_index <= other_inputs.size());
    std::vector<octavo_buffer> buffers(other_inputs.size() + 1);
    for (size_t i = 0; i < other_inputs.size(); ++i) buffers[i < image_index ? i : i + 1].tensor = &other_inputs[i];
    context_->bind_inputs(buffers);
  }

  // Only Python's main thread handles signals, so no other thread needs the GIL during a run.
  template <class Source, class Destination>
  void run(const Source& source, const Destination& destination, bool on_main_thread) {
    signal_thread_id_ = on_main_thread ? std::this_thread::get_id() : std::thread::id();
    next_signal_check_ = Clock::now() + kSignalCheckInterval;
    try {
      const ScopedGilRelease gil_release;
      context_->run(source, destination);
    } catch (const Exception&) {
      if (PyErr_Occurred() == nullptr) throw;
    }
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  }

  // After a fork the context's threads are gone, and freeing it would wait for them forever.
  void abandon() { static_cast<void>(context_.release()); }  // NOLINT(bugprone-unused-return-value)

 private:
  // Acquiring the GIL can stall for the interpreter's switch interval of 5 ms, so it has to be rare.
  static constexpr std::chrono::milliseconds kSignalCheckInterval{100};

  bool should_continue() {
    if (process_is_exiting) return false;
    if (std::this_thread::get_id() != signal_thread_id_ || Clock::now() < next_signal_check_) return true;
    const nb::gil_scoped_acquire gil_lock;
    next_signal_check_ = Clock::now() + kSignalCheckInterval;
    return PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0;
  }

  std::unique_ptr<Context> context_;
  std::thread::id signal_thread_id_;
  Clock::time_point next_signal_check_;
};

Model load_model(const nb::bytes& model_bytes, const std::optional<std::string>& isa) {
  octavo_model_options options{isa ? isa->c_str() : nullptr, nullptr};
#ifdef OCTAVO_PYTHON_ONEDNN
  options.fallback = octavo_onednn_fallback();
#endif
  return Model::from_memory(model_bytes.data(), model_bytes.size(), options);
}

nb::list describe_ports(const Model& model, bool is_output) {
  nb::list ports;
  for (size_t i = 0; i < (is_output ? model.info().outputs : model.info().inputs); ++i) {
    const octavo_port_info port = is_output ? model.output(i) : model.input(i);
    const char* type = port.type == OCTAVO_FLOAT32 ? "float32" : port.type == OCTAVO_INT8 ? "int8" : "uint8";
    const char* layout = port.form != OCTAVO_FORM_IMAGE ? "other" : port.layout == OCTAVO_NHWC ? "NHWC" : "NCHW";
    ports.append(nb::make_tuple(decode_utf8(port.name), type, layout, port.channels, port.scale, port.zero_point));
  }
  return ports;
}

std::vector<Shape> compute_output_shapes(const Model& model, const std::vector<Shape>& input_dimensions) {
  std::vector<octavo_shape> input_shapes(input_dimensions.size());
  std::transform(input_dimensions.begin(), input_dimensions.end(), input_shapes.begin(), to_shape);
  std::vector<Shape> output_shapes;
  for (const octavo_shape& shape : model.output_shapes(input_shapes)) {
    output_shapes.emplace_back(shape.dimensions, shape.dimensions + shape.rank);
  }
  return output_shapes;
}

void translate_exception(const std::exception_ptr& exception, void* /*payload*/) {
  const auto set_python_error = [](const std::exception& error) {
    PyErr_SetObject(nb::module_::import_("octavo.errors").attr("Error").ptr(), decode_utf8(error.what()).ptr());
  };
  try {
    std::rethrow_exception(exception);
  } catch (const Exception& error) {
    set_python_error(error);
  } catch (const Error& error) {
    set_python_error(error);
  }
}

}  // namespace
}  // namespace octavo

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own signature
  using namespace octavo;
  nb::register_exception_translator(translate_exception);
  nb::set_leak_warnings(false);  // what a daemon thread holds at exit is never freed
  Py_AtExit(cancel_active_runs);

  nb::class_<Model>(module, "Model")
      .def_static("load", load_model, nb::arg("file"), nb::arg("isa").none())
      .def("isa", [](const Model& model) { return model.info().isa; })
      .def("pictures", [](const Model& model) { return decode_utf8(model.pictures()); })
      .def("ports", describe_ports)
      .def("output_shapes", compute_output_shapes);

  nb::class_<SharedBudget>(module, "SharedBudget").def(nb::init<>());

  nb::class_<InterruptibleContext>(module, "Context")
      .def(nb::init<const Model&, int32_t, size_t, const SharedBudget&>())
      .def("abandon", &InterruptibleContext::abandon)
      .def("configure_image", &InterruptibleContext::configure_image)
      .def(
          "run",
          [](InterruptibleContext& context, const std::vector<InputArray>& inputs,
             const std::vector<OutputArray>& outputs,
             bool on_main_thread) { context.run(to_tensors(inputs), to_tensors(outputs), on_main_thread); },
          nb::arg("inputs").noconvert(), nb::arg("outputs").noconvert(), nb::arg("on_main_thread"))
      .def(
          "run_image",
          [](InterruptibleContext& context, const InputArray& input, int input_channels, const OutputArray& output,
             int output_channels, bool on_main_thread, const std::vector<InputArray>& other_inputs,
             size_t image_index) {
            context.bind_inputs(to_tensors(other_inputs), image_index);
            context.run(to_image(input, static_cast<octavo_channels>(input_channels)),
                        to_image(output, static_cast<octavo_channels>(output_channels)), on_main_thread);
          },
          nb::arg("input").noconvert(), nb::arg("input_channels"), nb::arg("output").noconvert(),
          nb::arg("output_channels"), nb::arg("on_main_thread"), nb::arg("other_inputs").noconvert(),
          nb::arg("image_index"));
}
