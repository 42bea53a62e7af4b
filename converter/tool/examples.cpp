#include "converter/tool/examples.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <mutex>

#include "converter/source/arrays.h"
#include "converter/source/attributes.h"
#include "format/image_mapping.h"
#include "format/limits.h"
#include "runtime/tools/codecs/image_files.h"
#include "runtime/tools/common/common.h"

namespace octavo::converter {
namespace {

using calibrate::ExampleSource;
using calibrate::ImageMapping;
using source::quote_name;

// A view of a decoded image, or of one batch item of an array.
struct ImageView {
  std::shared_ptr<const void> owner;
  const void* data = nullptr;
  octavo_type type = OCTAVO_UINT8;
  format::Size size;
  int32_t channel_count = 0;
  size_t offset = 0;
  bool is_channels_first = false;

  float at(int32_t y, int32_t x, int32_t c) const {
    const size_t pixel_index = size_t{1} * y * size.x + x;
    const size_t index = offset + (is_channels_first ? c * calibrate::count_pixels(size) + pixel_index
                                                     : pixel_index * channel_count + c);
    if (type == OCTAVO_FLOAT32) return static_cast<const float*>(data)[index];
    if (type == OCTAVO_UINT16) return static_cast<const uint16_t*>(data)[index];
    if (type == OCTAVO_INT8) return static_cast<const int8_t*>(data)[index];
    return static_cast<const uint8_t*>(data)[index];
  }
};

std::array<float, 4> get_rgba(const ImageView& image, int32_t y, int32_t x) {
  const float white_level = image.type == OCTAVO_FLOAT32 ? 1 : image.type == OCTAVO_UINT16 ? 65535 : 255;
  std::array<float, 4> rgba{0, 0, 0, 1};
  for (int32_t c = 0; c < 3; ++c) rgba[c] = image.at(y, x, image.channel_count < 3 ? 0 : c) / white_level;
  if (image.channel_count % 2 == 0) rgba[3] = image.at(y, x, image.channel_count - 1) / white_level;
  return rgba;
}

std::optional<ImageMapping> make_port_mapping(const format::ImagePort& port) {
  if (!port.error_message.empty()) return std::nullopt;
  ImageMapping mapping{.bgr = port.bgr};
  for (int32_t c = 0; c < port.channel_count; ++c) {
    mapping.offset.push_back(port.value_range.map_sample(c, 0));
    mapping.gain.push_back(port.value_range.map_sample(c, 1) - port.value_range.map_sample(c, 0));
  }
  return mapping;
}

// image_name identifies the rejected data in the error message.
void check_accepts_images(const format::Graph& graph, const format::Port& port, const format::ImagePort& image_port,
                          const std::string& image_name) {
  if (!format::is_image_port(graph, port) || port.fixed_size == format::Size{1, 1}) {
    tool::throw_invalid_argument("the input " + quote_name(port.name) + " is not an image, so " + image_name +
                                 " cannot calibrate it. Give --calibrate .npy files of real inputs; for a model with "
                                 "several inputs, put them into the subdirectories 0, 1, ...");
  }
  image_port.check_supports_images();
}

// The files of one input, as a list of images.
class InputFiles {
 public:
  InputFiles(const std::vector<std::string>& paths, const format::Graph& graph, const format::Port& port,
             format::ImagePort image_port)
      : paths_(paths),
        graph_(graph),
        port_(port),
        tensor_(graph.tensors[port.tensor]),
        image_port_(std::move(image_port)) {
    size_t image_count = 0;
    for (const std::string& path : paths) {
      image_count += is_array_file(path) ? count_images(io::open_npy(io::open_for_reading(path), path).shape) : 1;
      end_indices_.push_back(image_count);
    }
  }

  size_t get_image_count() const { return end_indices_.back(); }

  ExampleSource read_example(size_t index) {
    const size_t file_index = std::upper_bound(end_indices_.begin(), end_indices_.end(), index) - end_indices_.begin();
    assert(file_index < paths_.size());
    const std::string& path = paths_[file_index];
    if (!is_array_file(path)) {
      const auto decoded_image = std::make_shared<tool::ImageBuffer>(tool::read_image(path));
      const octavo_image& image = decoded_image->image();
      return make_image_source(
          path, {decoded_image, image.data, image.type, {image.height, image.width}, channel_count(image.channels)});
    }
    const std::lock_guard lock(*array_mutex_);
    if (!array_ || array_file_index_ != file_index) {
      array_.reset();
      array_ = std::make_shared<io::Array>(io::read_npy(path));
      array_file_index_ = file_index;
    }
    return make_array_source(path, index - (file_index == 0 ? 0 : end_indices_[file_index - 1]));
  }

 private:
  bool is_vector() const { return port_.fixed_size == format::Size{1, 1}; }

  size_t count_images(const octavo_shape& shape) const {
    if (is_vector()) return std::max<size_t>(element_count(shape) / tensor_.channel_count, 1);
    return shape.rank == 4 ? std::max<int64_t>(shape.dimensions[0], 1) : 1;
  }

  ExampleSource make_image_source(const std::string& path, const ImageView& image) const {
    check_accepts_images(graph_, port_, image_port_, quote_name(path));
    const auto read_pixel = [image, mapping = *make_port_mapping(image_port_)](int32_t y, int32_t x, float* values) {
      mapping.convert_pixel(get_rgba(image, y, x), values);
    };
    return {path, image.size, true, read_pixel};
  }

  ExampleSource make_array_source(const std::string& path, size_t batch_index) const {
    const octavo_tensor& array = array_->tensor();
    std::vector<int64_t> shape(array.shape.dimensions, array.shape.dimensions + array.shape.rank);
    const size_t total_element_count = element_count(array.shape);
    const auto throw_shape_mismatch = [&] {
      tool::throw_invalid_argument(quote_name(path) + " contains " + tool::get_type_name(array.type) + " " +
                                   source::to_text(shape) + ", which does not match the input " +
                                   quote_name(port_.name) + " with its " + std::to_string(tensor_.channel_count) +
                                   " channel(s). Save arrays in the layout of that input");
    };
    if (total_element_count == 0) throw_shape_mismatch();
    ImageView view{array_, array.data, array.type, {1, 1}, tensor_.channel_count};
    bool is_image = false;
    if (is_vector()) {
      if (total_element_count % tensor_.channel_count != 0) throw_shape_mismatch();
    } else {
      const bool is_unsigned = array.type == OCTAVO_UINT8 || array.type == OCTAVO_UINT16;
      is_image = is_unsigned && (shape.size() < 4 || port_.type == format::ElementType::kFloat32);
      view.is_channels_first = !is_image && port_.layout == format::Layout::kChannelsFirst;
      if (shape.size() < 2 || shape.size() > 4 || std::ranges::max(shape) > format::kMaxImageDimension)
        throw_shape_mismatch();
      std::vector<int32_t> image_shape(shape.begin() + (shape.size() == 4 ? 1 : 0), shape.end());
      if (image_shape.size() == 2) {
        image_shape.push_back(1);
      } else if (view.is_channels_first) {
        std::rotate(image_shape.begin(), image_shape.begin() + 1, image_shape.end());
      }
      view.size = {image_shape[0], image_shape[1]};
      view.channel_count = image_shape[2];
      if (is_image ? view.channel_count > 4 : view.channel_count != tensor_.channel_count) throw_shape_mismatch();
    }
    view.offset = batch_index * calibrate::count_pixels(view.size) * view.channel_count;
    return is_image ? make_image_source(path, view) : make_value_source(path, view);
  }

  ExampleSource make_value_source(const std::string& path, const ImageView& view) const {
    const auto zero_point =
        static_cast<float>(tensor_.zero_point - (port_.type == format::ElementType::kInt8 ? 128 : 0));
    const auto read_pixel = [view, zero_point, scale = tensor_.scale](int32_t y, int32_t x, float* values) {
      for (int32_t c = 0; c < view.channel_count; ++c) values[c] = (view.at(y, x, c) - zero_point) * scale;
    };
    return {path, view.size, false, read_pixel};
  }

  std::vector<std::string> paths_;
  const format::Graph& graph_;
  const format::Port& port_;
  const format::Tensor& tensor_;
  format::ImagePort image_port_;
  std::vector<size_t> end_indices_;  // the cumulative image count after each file
  std::unique_ptr<std::mutex> array_mutex_ = std::make_unique<std::mutex>();
  std::shared_ptr<io::Array> array_;  // the file that was read last
  size_t array_file_index_ = 0;
};

}  // namespace

calibrate::Examples open_examples(const SelectedExamples& files, const format::Graph& graph) {
  calibrate::Examples examples{.is_paired = files.path_lists.size() > 1};
  for (const format::Port& port : graph.inputs)
    examples.input_channel_counts.push_back(graph.tensors[port.tensor].channel_count);
  const format::ImageMapping mapping = format::get_image_mapping(graph);
  for (const format::ImagePort& port : mapping.inputs) examples.input_mappings.push_back(make_port_mapping(port));
  for (const format::ImagePort& port : mapping.outputs) examples.output_mappings.push_back(make_port_mapping(port));
  if (files.path_lists.empty()) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      check_accepts_images(graph, graph.inputs[i], mapping.inputs[i], "the content that --quantize generates");
    }
    return examples;
  }
  const auto inputs = std::make_shared<std::vector<InputFiles>>();
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    inputs->emplace_back(files.path_lists[examples.is_paired ? i : 0], graph, graph.inputs[i], mapping.inputs[i]);
    examples.count = std::max(examples.count, inputs->back().get_image_count());
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const size_t example_count = (*inputs)[i].get_image_count();
    if (example_count == examples.count || graph.inputs[i].fixed_size == format::Size{1, 1}) continue;
    tool::throw_invalid_argument("the input " + quote_name(graph.inputs[i].name) + " has " +
                                 std::to_string(example_count) + " examples to calibrate on, and another has " +
                                 std::to_string(examples.count) + "; they are paired in the order of their names");
  }
  // An input with fewer examples, such as a noise level, repeats them cyclically.
  examples.read_example = [inputs](size_t index) {
    std::vector<ExampleSource> sources;
    for (InputFiles& input : *inputs) sources.push_back(input.read_example(index % input.get_image_count()));
    return sources;
  };
  return examples;
}

}  // namespace octavo::converter
