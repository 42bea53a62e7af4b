// Lowers a transposed convolution to an ordinary convolution and a pixel shuffle (polyphase decomposition).
#include <algorithm>
#include <cassert>
#include <cmath>
#include <span>

#include "converter/passes/passes.h"
#include "converter/source/arrays.h"
#include "converter/source/attributes.h"

namespace octavo::passes {
namespace {

using format::WindowParams;
using ir::Conv;

int32_t floor_divide(int32_t a, int32_t b) { return a / b - (a % b < 0 ? 1 : 0); }

// The decomposition along one axis. Before cropping, output[q * stride + r] is the sum over t of
// input[q - t] * weight[t * stride + r]: for each phase r, an ordinary convolution with the taps reversed.
struct PolyphaseAxis {
  explicit PolyphaseAxis(const WindowParams& params) : transposed_window(params) {
    const int32_t stride = transposed_window.stride;
    assert(stride >= 1 && transposed_window.dilation >= 1);
    const int32_t effective_kernel_size = (transposed_window.kernel - 1) * transposed_window.dilation + 1;
    const int32_t phase_kernel_size = (effective_kernel_size + stride - 1) / stride;
    window.kernel = stride == 1 ? transposed_window.kernel : phase_kernel_size;
    window.dilation = stride == 1 ? transposed_window.dilation : 1;
    const int32_t first_position = std::min(floor_divide(transposed_window.pad_begin, stride), phase_kernel_size - 1);
    window.pad_begin = phase_kernel_size - 1 - first_position;
    window.pad_end = std::max(floor_divide(effective_kernel_size - transposed_window.pad_end - 1, stride), 0);
    crop_begin = transposed_window.pad_begin - first_position * stride;
    crop_end = (window.pad_end + 1) * stride - (effective_kernel_size - transposed_window.pad_end);
  }

  // The transposed convolution's tap that corresponds to `tap` of `phase`, or -1 if that weight is zero.
  int32_t find_source_tap(int32_t phase, int32_t tap) const {
    assert(phase < transposed_window.stride && tap < window.kernel);
    const int32_t offset = (window.kernel - 1 - tap) * window.dilation * transposed_window.stride + phase;
    return offset % transposed_window.dilation == 0 && offset / transposed_window.dilation < transposed_window.kernel
               ? offset / transposed_window.dilation
               : -1;
  }

  WindowParams transposed_window;
  WindowParams window;
  int32_t crop_begin = 0;
  int32_t crop_end = 0;
};

void append_filter(const Conv& transposed, int32_t channel, const PolyphaseAxis& y, const PolyphaseAxis& x,
                   int32_t phase, Conv& lowered) {
  const size_t input_channels_per_group =
      transposed.weights.size() / transposed.scale.size() / y.transposed_window.kernel / x.transposed_window.kernel;
  for (int32_t row = 0; row < y.window.kernel; ++row) {
    for (int32_t column = 0; column < x.window.kernel; ++column) {
      const int32_t source_row = y.find_source_tap(phase / x.transposed_window.stride, row);
      const int32_t source_column = x.find_source_tap(phase % x.transposed_window.stride, column);
      if (source_row < 0 || source_column < 0) {
        lowered.weights.resize(lowered.weights.size() + input_channels_per_group);
        continue;
      }
      const int64_t tap =
          (int64_t{channel} * y.transposed_window.kernel + source_row) * x.transposed_window.kernel + source_column;
      const auto weights =
          std::span(transposed.weights).subspan(tap * input_channels_per_group, input_channels_per_group);
      lowered.weights.insert(lowered.weights.end(), weights.begin(), weights.end());
    }
  }
  lowered.scale.push_back(transposed.scale[channel]);
  lowered.bias.push_back(transposed.bias[channel]);
}

void quantize_weights(Conv& conv) {
  // Symmetric, like PyTorch's convert(). PyTorch's observer divides by 127.5, which gives each channel's maximum weight
  // an error of half a level; 127 represents it exactly.
  assert(conv.is_unquantized);
  const size_t filter_size = conv.weights.size() / conv.scale.size();
  for (size_t c = 0; c < conv.scale.size(); ++c) {
    const auto weights = std::span(conv.weights).subspan(c * filter_size, filter_size);
    float max_magnitude = 0;
    for (const float weight : weights) max_magnitude = std::max(max_magnitude, std::abs(weight));
    const ir::QuantizationParams quantization{std::max(max_magnitude / 127, 0x1p-23F), 128, -127, 127};
    for (float& weight : weights) weight = static_cast<float>(quantize_to_level(quantization, weight));
    conv.scale[c] *= quantization.scale;
  }
  conv.has_integer_weights = true;
  conv.is_unquantized = false;
  conv.weight_origin = "rounded per output channel by the converter (--keep-float keeps them)";
}

}  // namespace

RuleResult quantize_transposed_weights(Network& network, Id id) {
  if (network[id].as<ir::Quantize>() == nullptr) return std::nullopt;
  constexpr size_t kMaxSearchNodes = 32;  // ample for an activation and a skip connection
  RuleResult result;
  std::vector<Id> ancestors = network[id].inputs;
  for (size_t ancestor_index = 0; ancestor_index < std::min(ancestors.size(), kMaxSearchNodes); ++ancestor_index) {
    ir::Node& node = network[ancestors[ancestor_index]];
    if (node.as<ir::Elementwise>() != nullptr)
      ancestors.insert(ancestors.end(), node.inputs.begin(), node.inputs.end());
    auto* conv = node.as<Conv>();
    if (conv == nullptr || !conv->is_transposed || !conv->is_unquantized || !network[node.inputs[0]].quantization)
      continue;
    quantize_weights(*conv);
    result = id;
  }
  return result;
}

RuleResult lower_transposed_convolution(Network& network, Id id) {
  const ir::Node& node = network[id];
  const auto* conv = node.as<Conv>();
  if (conv == nullptr || !conv->is_transposed) return std::nullopt;
  const PolyphaseAxis y(conv->window.y);
  const PolyphaseAxis x(conv->window.x);
  const int32_t phase_count = y.transposed_window.stride * x.transposed_window.stride;
  const int64_t weight_count =
      source::count_elements({phase_count, node.channel_count, y.window.kernel, x.window.kernel,
                              network.count_input_channels(id) / conv->group_count});
  if (weight_count > 4096 + 64 * std::ssize(conv->weights)) {
    source::throw_unsupported("node ", source::quote_name(node.name), " (ConvTranspose): strides ",
                              source::Shape{conv->window.y.stride, conv->window.x.stride}, " and dilations ",
                              source::Shape{conv->window.y.dilation, conv->window.x.dilation},
                              " are far beyond the kernel size: lowering would expand ", conv->weights.size(),
                              " weights to ", weight_count, ". Use a Resize and a Conv instead");
  }

  Conv lowered{.group_count = conv->group_count,
               .window = {y.window, x.window},
               .has_integer_weights = conv->has_integer_weights,
               .is_unquantized = conv->is_unquantized,
               .weight_origin = conv->weight_origin};
  ir::Rearrange shuffle{{y.transposed_window.stride, x.transposed_window.stride},
                        std::vector<int32_t>(phase_count * node.channel_count),
                        {y.crop_begin, x.crop_begin},
                        {y.crop_end, x.crop_end}};
  const int32_t channels_per_group = node.channel_count / conv->group_count;
  for (int32_t first_channel = 0; first_channel < node.channel_count; first_channel += channels_per_group) {
    for (int32_t phase = 0; phase < phase_count; ++phase) {
      for (int32_t channel = first_channel; channel < first_channel + channels_per_group; ++channel) {
        shuffle.source_channels[phase * node.channel_count + channel] = static_cast<int32_t>(lowered.scale.size());
        append_filter(*conv, channel, y, x, phase, lowered);
      }
    }
  }
  const Id conv_id = network.add_node(std::move(lowered), node.inputs, phase_count * node.channel_count, node.name);
  return ir::preserves_size(shuffle) ? conv_id
                                     : network.add_node(std::move(shuffle), {conv_id}, node.channel_count, node.name);
}

}  // namespace octavo::passes
