#include "converter/mapping/probe.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <variant>

#include "converter/mapping/geometry.h"
#include "format/file.h"
#include "format/image_mapping.h"
#include "format/shapes.h"

namespace octavo::mapping {
namespace {

using format::Graph;
using format::ImageSizeRule;
using format::Size;

// In operations per run. Above kTargetCost a smaller image is tried; above kMaxCost the model is not run.
constexpr double kTargetCost = 1e10;
constexpr double kMaxCost = 3e11;
// Of any input, and of the measured output.
constexpr int64_t kMaxElements = int64_t{1} << 24;
// Probing allocates two more copies of the weights.
constexpr size_t kMaxWeightCount = size_t{1} << 27;
constexpr size_t kMemoryBudget = size_t{512} << 20;

constexpr float kNoiseStddev = 0.1F;
// The value of a non-image input, such as a strength or a noise level.
constexpr float kArbitraryValue = 0.1F;

size_t count_weights(const format::Node& node) {
  const auto* conv = std::get_if<format::Conv>(&node.op);
  return conv != nullptr ? conv->weights.size() + conv->float_weights.size() : 0;
}

// Returns infinity if an input or the output exceeds kMaxElements.
double estimate_cost(const Graph& graph, const ImageSizeRule& size) {
  const std::vector<Size> sizes = format::infer_sizes(graph, format::make_input_sizes(graph, size.padded_size));
  const auto count_pixels = [](Size extent) { return int64_t{extent.y} * extent.x; };
  const auto is_too_large = [&](const format::Port& input) {
    return count_pixels(sizes[input.tensor]) * graph.tensors[input.tensor].channel_count > kMaxElements;
  };
  if (std::ranges::any_of(graph.inputs, is_too_large) || 4 * count_pixels(size.output_size) > kMaxElements)
    return HUGE_VAL;
  double cost = 0;
  for (const format::Node& node : graph.nodes) {
    const size_t cost_per_pixel =
        count_weights(node) + format::get_node_channel_count(graph, node) * node.epilogue.size();
    cost += static_cast<double>(cost_per_pixel) * static_cast<double>(count_pixels(sizes[node.epilogue.back().tensor]));
  }
  return cost;
}

// A fixed-size model gets one tile, of which only the test image's part is computed.
std::optional<ImageSizeRule> fit_test_image(const Graph& graph, int32_t length) {
  const Size fixed_size = graph.inputs[format::find_image_input(graph)].fixed_size;
  const auto choose_length = [&](int32_t fixed_length, const format::ImageAxis& axis) {
    if (fixed_length == 0) return length;
    return axis.scale_numerator == 0 ? fixed_length : std::min(length, fixed_length - 2 * axis.margin);
  };
  const format::PerAxis<format::ImageAxis>& geometry = graph.image_geometry;
  return try_fit_image(graph, {choose_length(fixed_size.y, geometry.y), choose_length(fixed_size.x, geometry.x)});
}

std::optional<ImageSizeRule> choose_test_size(const Graph& graph) {
  std::optional<ImageSizeRule> selected_size;
  for (const int32_t length : {48, 32, 24}) {
    const std::optional<ImageSizeRule> size = fit_test_image(graph, length);
    if (!size || (selected_size && size->padded_size == selected_size->padded_size)) break;
    selected_size = size;
    if (estimate_cost(graph, *size) <= kTargetCost) break;
  }
  for (const int32_t length : {128, 512}) {
    if (!selected_size) selected_size = fit_test_image(graph, length);
  }
  return selected_size && estimate_cost(graph, *selected_size) <= kMaxCost ? selected_size : std::nullopt;
}

// Makes every port an interleaved array, and crops the only output to the test image's result, as floats.
void adapt_ports(const ImageSizeRule& size, Graph& graph) {
  for (format::Port& input : graph.inputs) {
    input = {input.name, input.tensor, input.type, format::Layout::kChannelsLast, input.fixed_size};
    if (input.type == format::ElementType::kInt8) input.type = format::ElementType::kUint8;
  }
  const auto to_expressions = [](Size extent) {
    using Kind = format::SizeTerm::Kind;
    return format::PerAxis<format::SizeExpression>{{{Kind::kConstant, 1.0 * extent.y}},
                                                   {{Kind::kConstant, 1.0 * extent.x}}};
  };
  const format::TensorId source = graph.outputs[0].tensor;
  const auto cropped_tensor = static_cast<format::TensorId>(graph.tensors.size());
  graph.tensors.push_back(format::Tensor(graph.tensors[source]));
  graph.nodes.push_back({"",
                         format::PadSlice{to_expressions(size.offset), to_expressions(size.output_size)},
                         {source},
                         {{.tensor = cropped_tensor}}});
  graph.outputs = {{"", cropped_tensor, format::ElementType::kFloat32, format::Layout::kChannelsLast}};
  graph.fixed_batch = 0;
}

Model load_model(const Graph& graph) {
  const std::vector<uint8_t> file = format::serialize(graph);
  return Model::from_memory(file.data(), file.size());
}

std::vector<uint8_t> quantize_raster(const Raster& raster, const octavo_port_info& port) {
  std::vector<uint8_t> quantized(raster.values.size());
  std::ranges::transform(raster.values, quantized.begin(), [&](float value) {
    const float element = std::round(value / port.scale) + static_cast<float>(port.zero_point);
    return static_cast<uint8_t>(element > 0 ? std::min(element, 255.F) : 0);
  });
  return quantized;
}

class Moments {
 public:
  void add_sample(double value) {
    ++count_;
    sum_ += value;
    square_sum_ += value * value;
  }
  double get_mean() const { return sum_ / count_; }
  double get_rms() const { return std::sqrt(square_sum_ / count_); }
  double get_stddev() const { return std::sqrt(std::max(square_sum_ / count_ - get_mean() * get_mean(), 0.0)); }

 private:
  double count_ = 0;
  double sum_ = 0;
  double square_sum_ = 0;
};

}  // namespace

std::optional<ModelProbe> ModelProbe::create(const Graph& graph, size_t output_index, int32_t thread_count) {
  assert(output_index < graph.outputs.size());
  size_t weight_count = 0;
  for (const format::Node& node : graph.nodes) weight_count += count_weights(node);
  if (weight_count > kMaxWeightCount) return std::nullopt;
  Graph adapted_graph = graph;
  adapted_graph.outputs = {graph.outputs[output_index]};
  record_image_geometry(adapted_graph);
  const std::optional<ImageSizeRule> size = choose_test_size(adapted_graph);
  if (!size) return std::nullopt;
  adapt_ports(*size, adapted_graph);
  return ModelProbe(adapted_graph, *size, thread_count);
}

ModelProbe::ModelProbe(const Graph& graph, const ImageSizeRule& size, int32_t thread_count)
    : model_(load_model(graph)),
      context_(model_, {thread_count, kMemoryBudget}),
      margin_(size.margin),
      image_({}, 0),
      ground_truth_({}, 0) {
  const int32_t channel_count = model_.input(format::find_image_input(graph)).channels;
  const std::vector<Size> sizes = format::make_input_sizes(graph, size.padded_size);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const bool is_image = format::is_image_port(graph, graph.inputs[i]) && sizes[i] != Size{1, 1};
    inputs_.push_back({sizes[i], is_image && model_.input(i).channels == channel_count});
  }
  const bool is_gray = channel_count == 1 || model_.output().channels == 1;
  image_ = render_scene(size.input_size, is_gray);
  ground_truth_ = render_scene(size.output_size, is_gray);
  if (!is_upscaler()) add_noise(kNoiseStddev, image_);
  baseline_error_ = compute_metrics(resize_bilinear(image_, size.output_size), {}).error;
}

bool ModelProbe::has_arbitrary_input() const { return !std::ranges::all_of(inputs_, &Input::is_image_input); }

Raster ModelProbe::fill_input(size_t index, const format::ValueRange& value_range) const {
  Raster raster(inputs_[index].size, model_.input(index).channels);
  if (!inputs_[index].is_image_input) {
    const bool is_latent = std::ranges::none_of(inputs_, &Input::is_image_input);
    is_latent ? add_noise(1, raster) : void(std::ranges::fill(raster.values, kArbitraryValue));
    return raster;
  }
  for (int32_t y = 0; y < raster.size.y; ++y) {
    const int32_t row = std::max(y - margin_.y, 0) % image_.size.y;
    for (int32_t x = 0; x < raster.size.x; ++x) {
      const int32_t column = std::max(x - margin_.x, 0) % image_.size.x;
      for (int32_t c = 0; c < raster.channel_count; ++c) {
        raster.at(y, x, c) = value_range.map_sample(c, c < 3 ? image_.at(row, column, c) : 1);
      }
    }
  }
  return raster;
}

Raster ModelProbe::run_model(const format::ValueRange& value_range) {
  std::vector<Raster> real_inputs;
  std::vector<std::vector<uint8_t>> quantized_inputs;
  std::vector<octavo_tensor> tensors;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const octavo_port_info port = model_.input(i);
    Raster& raster = real_inputs.emplace_back(fill_input(i, value_range));
    void* data = raster.values.data();
    if (port.type != OCTAVO_FLOAT32) data = quantized_inputs.emplace_back(quantize_raster(raster, port)).data();
    tensors.push_back({data, port.type, shape_of(port, raster.size.x, raster.size.y)});
  }
  Raster output(ground_truth_.size, model_.output().channels);
  const octavo_tensor result{output.values.data(), OCTAVO_FLOAT32,
                             shape_of(model_.output(), output.size.x, output.size.y)};
  context_.run(tensors, {&result, 1});
  return output;
}

ImageMetrics ModelProbe::compute_metrics(const Raster& output, const format::ValueRange& value_range) const {
  assert(output.size == ground_truth_.size);
  constexpr int32_t kBlocksPerAxis = 6;
  constexpr double kHalfLevel = 0.5 / 255;
  constexpr double kMaxSample = 1e9;  // also replaces NaN and infinity
  Moments samples;
  Moments errors;
  Moments excesses;
  Moments saturation;
  Moments block_errors;
  Moments contrasts;
  const Size block_counts{std::min(kBlocksPerAxis, output.size.y), std::min(kBlocksPerAxis, output.size.x)};
  for (int32_t c = 0; c < std::min(output.channel_count, 3); ++c) {
    const double black = value_range.map_sample(c, 0);
    const double gain = value_range.map_sample(c, 1) - black;
    std::vector<Moments> block_samples(size_t{1} * block_counts.y * block_counts.x);
    std::vector<Moments> block_differences(block_samples.size());
    for (int32_t y = 0; y < output.size.y; ++y) {
      for (int32_t x = 0; x < output.size.x; ++x) {
        const double raw_sample = (output.at(y, x, c) - black) / gain;
        const double sample = std::abs(raw_sample) < kMaxSample ? raw_sample : kMaxSample;
        const size_t block_index =
            y * block_counts.y / output.size.y * block_counts.x + x * block_counts.x / output.size.x;
        samples.add_sample(sample);
        errors.add_sample(sample - ground_truth_.at(y, x, c));
        excesses.add_sample(sample - std::clamp(sample, -kHalfLevel, 1 + kHalfLevel));
        saturation.add_sample(sample < kHalfLevel || sample > 1 - kHalfLevel ? 1 : 0);
        block_samples[block_index].add_sample(sample);
        block_differences[block_index].add_sample(sample - ground_truth_.at(y, x, c));
      }
    }
    Moments block_means;
    for (const Moments& block : block_samples) block_means.add_sample(block.get_mean());
    for (const Moments& block : block_differences) block_errors.add_sample(block.get_mean());
    contrasts.add_sample(block_means.get_stddev());
  }
  return {errors.get_rms(), block_errors.get_rms(), contrasts.get_rms(),
          excesses.get_rms() / std::max(samples.get_stddev(), kHalfLevel), saturation.get_mean()};
}

}  // namespace octavo::mapping
