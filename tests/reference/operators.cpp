#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "tests/reference/attention.h"
#include "tests/reference/interpreter.h"
#include "tests/reference/scalar.h"

namespace octavo::reference {
namespace {

using format::PerAxis;
using format::Reduction;
using format::Size;
using format::WindowParams;

const FeatureMap kEmptyFeatureMap;

class OperatorEvaluator {
 public:
  OperatorEvaluator(const format::Graph& graph, const format::Node& node, std::span<const FeatureMap> tensors,
                    Size size)
      : graph_(graph),
        node_(node),
        tensors_(tensors),
        input_(node.inputs.empty() ? kEmptyFeatureMap : tensors[node.inputs[0]]),
        size_(size),
        channel_count_(format::get_node_channel_count(graph, node)) {}

  FeatureMap operator()(const format::Pointwise&) const { return input_; }

  FeatureMap operator()(const format::Conv& conv) const {
    if (!conv.float_weights.empty()) return convolve<float>(conv, conv.float_weights, concatenate_inputs().values);
    const size_t tap_count = conv.weights.size() / conv.out_channels;
    std::vector<int16_t> weights(conv.weights.begin(), conv.weights.end());
    if (!conv.weight_zero_points.empty()) {
      for (size_t i = 0; i < weights.size(); ++i) weights[i] -= conv.weight_zero_points[i / tap_count];
    }
    const FeatureMap input = concatenate_inputs();
    return convolve<int32_t>(conv, weights, std::vector<int16_t>(input.values.begin(), input.values.end()));
  }

  FeatureMap operator()(const format::Rearrange& op) const {
    const FeatureMap input = concatenate_inputs();
    return generate_output([&](int32_t cropped_y, int32_t cropped_x, int32_t c) {
      const int32_t y = cropped_y + op.crop_begin.y;
      const int32_t x = cropped_x + op.crop_begin.x;
      const int32_t phase = y % op.block.y * op.block.x + x % op.block.x;
      return input.at(y / op.block.y, x / op.block.x, op.source_channels[phase * channel_count_ + c]);
    });
  }

  FeatureMap operator()(const format::PadSlice& pad_slice) const {
    const std::vector<Size> sizes = get_tensor_sizes();
    const PerAxis<int64_t> start{format::evaluate_as_int(pad_slice.start.y, sizes),
                                 format::evaluate_as_int(pad_slice.start.x, sizes)};
    // Adding 0 turns -0 into +0: a quantized value is never read as -0.
    const bool is_quantized = graph_.tensors[node_.inputs[0]].storage == format::Storage::kQuantized;
    const float constant = is_quantized ? pad_slice.constant + 0.F : pad_slice.constant;
    return generate_output([&](int64_t y, int64_t x, int32_t c) {
      const int32_t row =
          format::resolve_border_index(pad_slice.border, start.y + y * pad_slice.stride.y, input_.size.y);
      const int32_t column =
          format::resolve_border_index(pad_slice.border, start.x + x * pad_slice.stride.x, input_.size.x);
      return row < 0 || column < 0 ? constant : input_.at(row, column, c);
    });
  }

  FeatureMap operator()(const format::Resize& resize) const {
    const auto compute_axis_taps = [&](float scale, int32_t input_length, int32_t output_length) {
      std::vector<format::ResizeTaps> taps(output_length);
      for (int32_t i = 0; i < output_length; ++i)
        taps[i] = format::compute_resize_taps(resize, scale, input_length, output_length, i);
      return taps;
    };
    const auto row_taps = compute_axis_taps(resize.scale.y, input_.size.y, size_.y);
    const auto column_taps = compute_axis_taps(resize.scale.x, input_.size.x, size_.x);
    const auto blend_taps = [](const format::ResizeTaps& taps, auto get_sample) {
      if (taps.count == 1) return get_sample(taps.index[0]);
      float sum = taps.weight[0] * get_sample(taps.index[0]);
      for (int32_t i = 1; i < taps.count; ++i) sum = sum + taps.weight[i] * get_sample(taps.index[i]);
      return sum;
    };
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      return blend_taps(column_taps[x], [&](int32_t column) {
        return blend_taps(row_taps[y], [&](int32_t row) { return input_.at(row, column, c); });
      });
    });
  }

  FeatureMap operator()(const format::Pool& pool) const {
    const auto get_extent = [&](const WindowParams& window, int32_t index, int32_t input_length) {
      const int32_t start = index * window.stride - window.pad_begin;
      const int32_t begin = std::max(start, 0);
      const int32_t end = std::min(start + window.kernel, input_length);
      return Extent{begin, end,
                    pool.count_padding ? std::min(window.kernel, input_length + window.pad_end - start) : end - begin};
    };
    const PerAxis<WindowParams> window = resolve_windows(pool.window);
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      return pool_window(pool.reduction, get_extent(window.y, y, input_.size.y), get_extent(window.x, x, input_.size.x),
                         c);
    });
  }

  FeatureMap operator()(const format::GlobalPool& pool) const {
    return generate_output([&](int32_t, int32_t, int32_t c) {
      float max_value = -std::numeric_limits<float>::infinity();
      int64_t integer_sum = 0;
      int64_t fraction_sum = 0;
      for (size_t i = c; i < input_.values.size(); i += channel_count_) {
        max_value = select_max(input_.values[i], max_value);
        const double value = clamp_value(input_.values[i], -0x1p30F, 0x1p30F);
        integer_sum += static_cast<int64_t>(std::floor(value));
        fraction_sum += static_cast<int64_t>((value - std::floor(value)) * 0x1p32);
      }
      if (pool.reduction == Reduction::kMax) return max_value + 0.F;
      const double pixel_count = static_cast<double>(input_.size.y) * input_.size.x;
      return static_cast<float>((static_cast<double>(integer_sum) + static_cast<double>(fraction_sum) / 0x1p32) /
                                pixel_count);
    });
  }

  FeatureMap operator()(const format::Softmax& softmax) const {
    FeatureMap result = input_;
    for (size_t group_begin = 0; group_begin < result.values.size(); group_begin += softmax.class_count) {
      const std::span<float> group = std::span(result.values).subspan(group_begin, softmax.class_count);
      float max_value = group[0];
      for (const float value : group.subspan(1)) max_value = select_max(max_value, value);
      for (float& value : group) value = compute_exp(value - max_value);
      float sum = group[0];
      for (const float value : group.subspan(1)) sum = sum + value;
      for (float& value : group) value = value / sum;
    }
    return result;
  }

  FeatureMap operator()(const format::Flatten&) const {
    FeatureMap result(size_, channel_count_);
    auto output_it = result.values.begin();
    for (const format::TensorId id : node_.inputs) {
      output_it = std::copy(tensors_[id].values.begin(), tensors_[id].values.end(), output_it);
    }
    return result;
  }

  FeatureMap operator()(const format::ReduceChannels& op) const {
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      using Kind = format::ReduceChannels::Kind;
      const std::span<const float> group(&input_.at(y, x, c * op.group_size), op.group_size);
      if (op.kind == Kind::kSum) return reduce_sum(group);
      const float extremum = op.kind == Kind::kMax || op.kind == Kind::kArgMax ? reduce_max(group) : reduce_min(group);
      if (op.kind == Kind::kMax || op.kind == Kind::kMin) return extremum;
      return static_cast<float>((std::find(group.begin(), group.end(), extremum) - group.begin()) % op.group_size);
    });
  }

  FeatureMap operator()(const format::NormalizeChannels& op) const {
    FeatureMap result = input_;
    const auto group_size = static_cast<float>(op.group_size);
    for (size_t group_begin = 0; group_begin < result.values.size(); group_begin += op.group_size) {
      const std::span<float> group = std::span(result.values).subspan(group_begin, op.group_size);
      const float mean = op.subtract_mean ? reduce_sum(group) / group_size : 0;
      std::vector<float> squares;
      for (float& value : group) {
        value = value - mean;
        squares.push_back(value * value);
      }
      const float factor = 1 / std::sqrt(reduce_sum(squares) / group_size + op.epsilon);
      for (float& value : group) value = value * factor;
    }
    return result;
  }

  FeatureMap operator()(const format::CellPool& pool) const {
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      const Extent row_extent = get_bin_extent(y, input_.size.y, size_.y);
      const Extent column_extent = get_bin_extent(x, input_.size.x, size_.x);
      std::vector<float> values;
      for (int32_t row = row_extent.begin; row < row_extent.end; ++row) {
        for (int32_t column = column_extent.begin; column < column_extent.end; ++column)
          values.push_back(input_.at(row, column, c));
      }
      if (pool.reduction == Reduction::kMax) return reduce_max(values);
      return static_cast<float>(compute_exact_sum(values) / static_cast<double>(values.size()));
    });
  }

  FeatureMap operator()(const format::AdaptivePool& pool) const {
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      return pool_window(pool.reduction, get_bin_extent(y, input_.size.y, size_.y),
                         get_bin_extent(x, input_.size.x, size_.x), c);
    });
  }

  FeatureMap operator()(const format::GridSample& op) const {
    const FeatureMap& positions = tensors_[node_.inputs[1]];
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      const int32_t group = c / (channel_count_ / op.group_count);
      const auto column_taps = compute_grid_taps(op, positions.at(y, x, 2 * group), input_.size.x);
      const auto row_taps = compute_grid_taps(op, positions.at(y, x, 2 * group + 1), input_.size.y);
      const auto compute_term = [&](Tap row, Tap column) {
        return input_.at(row.index, column.index, c) * (row.weight * column.weight);
      };
      return compute_term(row_taps[0], column_taps[0]) + compute_term(row_taps[0], column_taps[1]) +
             compute_term(row_taps[1], column_taps[0]) + compute_term(row_taps[1], column_taps[1]);
    });
  }

  FeatureMap operator()(const format::FixedImage& fixed_image) const {
    FeatureMap result(size_, channel_count_);
    result.values = fixed_image.values;
    return result;
  }

  FeatureMap operator()(const format::Ramp& ramp) const {
    const std::vector<Size> sizes = get_tensor_sizes();
    const auto evaluate_expression = [&](const format::SizeExpression& expression) {
      return format::evaluate_as_double(expression, sizes);
    };
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      const format::Ramp::Plane& plane = ramp.planes[c];
      return static_cast<float>(evaluate_expression(plane.offset) + y * evaluate_expression(plane.slope.y) +
                                x * evaluate_expression(plane.slope.x));
    });
  }

  FeatureMap operator()(const format::WindowAttention& op) const { return apply_attention(op, get_attention_inputs()); }
  FeatureMap operator()(const format::ChannelAttention& op) const {
    return apply_attention(op, get_attention_inputs());
  }

  FeatureMap operator()(const format::Interleave& op) const {
    const auto get_source_index = [&](int32_t index, int32_t length, int32_t part_count) {
      const int32_t count = op.is_inverse ? length / part_count : part_count;
      return index % count * (length / count) + index / count;
    };
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      return input_.at(get_source_index(y, size_.y, op.part_count.y), get_source_index(x, size_.x, op.part_count.x), c);
    });
  }

 private:
  AttentionInputs get_attention_inputs() const {
    const auto is_quantized = [&](format::TensorId id) {
      return graph_.tensors[id].storage == format::Storage::kQuantized;
    };
    return {input_, tensors_[node_.inputs[1]], tensors_[node_.inputs[2]],
            std::ranges::all_of(node_.inputs, is_quantized)};
  }

  struct Extent {
    int32_t begin, end, count;
  };

  static Extent get_bin_extent(int32_t index, double input_length, double bin_count) {
    const auto begin = static_cast<int32_t>(std::floor(index * input_length / bin_count));
    const auto end = static_cast<int32_t>(std::ceil((index + 1) * input_length / bin_count));
    return {begin, end, end - begin};
  }

  float pool_window(Reduction reduction, Extent row_extent, Extent column_extent, int32_t c) const {
    const auto reduce_axis = [&](Extent extent, auto get_sample) {
      float x = get_sample(extent.begin);
      for (int32_t i = extent.begin + 1; i < extent.end; ++i) {
        x = reduction == Reduction::kMax ? select_max(x, get_sample(i)) : x + get_sample(i);
      }
      return x;
    };
    const float result = reduce_axis(column_extent, [&](int32_t column) {
      return reduce_axis(row_extent, [&](int32_t row) { return input_.at(row, column, c); });
    });
    return reduction == Reduction::kMax ? result : result / static_cast<float>(row_extent.count * column_extent.count);
  }

  struct Tap {
    int32_t index;
    float weight;
  };

  static std::array<Tap, 2> compute_grid_taps(const format::GridSample& op, float position, int32_t size) {
    using Border = format::GridSample::Border;
    const auto input_length = static_cast<float>(size);
    const float coordinate_range = op.align_corners ? input_length - 1 : input_length;
    const float low = op.align_corners ? 0 : -0.5F;
    float pixel_position = (position + 1) * 0.5F * coordinate_range + low;
    if (op.border == Border::kReflect) {
      const float phase = std::abs(pixel_position - low) -
                          std::floor(std::abs(pixel_position - low) / (2 * coordinate_range)) * (2 * coordinate_range);
      pixel_position = select_min(phase, 2 * coordinate_range - phase) + low;
    }
    pixel_position = op.border == Border::kZeros ? clamp_value(pixel_position, -1, input_length)
                                                 : clamp_value(pixel_position, 0, input_length - 1);
    pixel_position =
        (op.filter == format::GridSample::Filter::kNearest ? std::nearbyint(pixel_position) : pixel_position) + 0.F;
    const auto make_tap = [&](float coordinate, float weight) {
      const auto index = static_cast<int32_t>(coordinate);
      return Tap{std::clamp(index, 0, size - 1), index >= 0 && index < size ? weight : 0};
    };
    const float fraction = pixel_position - std::floor(pixel_position);
    return {make_tap(std::floor(pixel_position), 1 - fraction), make_tap(std::floor(pixel_position) + 1, fraction)};
  }

  std::vector<Size> get_tensor_sizes() const {
    std::vector<Size> sizes;
    for (const FeatureMap& tensor : tensors_) sizes.push_back(tensor.size);
    return sizes;
  }

  template <class ComputeElement>
  FeatureMap generate_output(ComputeElement compute_element) const {
    FeatureMap result(size_, channel_count_);
    for (int32_t y = 0; y < size_.y; ++y) {
      for (int32_t x = 0; x < size_.x; ++x) {
        for (int32_t c = 0; c < channel_count_; ++c) result.at(y, x, c) = compute_element(y, x, c);
      }
    }
    return result;
  }

  int32_t count_input_channels() const {
    int32_t channel_count = 0;
    for (const format::TensorId id : node_.inputs) channel_count += tensors_[id].channel_count;
    return channel_count;
  }

  FeatureMap concatenate_inputs() const {
    FeatureMap result(input_.size, count_input_channels());
    auto output_it = result.values.begin();
    for (ptrdiff_t pixel = 0; output_it != result.values.end(); ++pixel) {
      for (const format::TensorId id : node_.inputs) {
        output_it = std::copy_n(tensors_[id].values.begin() + pixel * tensors_[id].channel_count,
                                tensors_[id].channel_count, output_it);
      }
    }
    return result;
  }

  PerAxis<WindowParams> resolve_windows(const PerAxis<WindowParams>& window) const {
    return {format::resolve_padding(window.y, input_.size.y), format::resolve_padding(window.x, input_.size.x)};
  }

  // `values` contains the concatenated inputs.
  template <class Accumulator, class Value>
  FeatureMap convolve(const format::Conv& conv, const std::vector<Value>& weights,
                      const std::vector<Value>& values) const {
    const PerAxis<WindowParams> window = resolve_windows(conv.window);
    const ptrdiff_t depth = count_input_channels();
    const ptrdiff_t group_depth = depth / conv.group_count;
    std::vector<Value> padding;
    for (const format::TensorId id : node_.inputs) {
      const format::Tensor& tensor = graph_.tensors[id];
      for (const int quantized_value : tensor.padding_values)
        padding.push_back(static_cast<Value>(quantized_value - tensor.zero_point));
      if (tensor.padding_values.empty()) padding.resize(padding.size() + tensor.channel_count);
    }
    return generate_output([&](int32_t y, int32_t x, int32_t c) {
      const ptrdiff_t group_begin = c / (channel_count_ / conv.group_count) * group_depth;
      Accumulator accumulator = 0;
      ptrdiff_t begin = 0;
      for (const format::TensorId id : node_.inputs) {
        const ptrdiff_t end = begin + tensors_[id].channel_count / conv.group_count;
        const Value* weight = &weights[c * group_depth * window.y.kernel * window.x.kernel];
        for (int32_t ky = 0; ky < window.y.kernel; ++ky) {
          for (int32_t kx = 0; kx < window.x.kernel; ++kx, weight += group_depth) {
            const ptrdiff_t row = y * window.y.stride - window.y.pad_begin + ky * window.y.dilation;
            const ptrdiff_t column = x * window.x.stride - window.x.pad_begin + kx * window.x.dilation;
            const bool is_in_bounds = row >= 0 && row < input_.size.y && column >= 0 && column < input_.size.x;
            const Value* pixel =
                is_in_bounds ? &values[(row * input_.size.x + column) * depth + group_begin] : &padding[group_begin];
            for (ptrdiff_t i = begin; i < end; ++i) accumulator = accumulator + pixel[i] * weight[i];
          }
        }
        begin = end;
      }
      return static_cast<float>(accumulator) * conv.scale[c] + conv.bias[c];
    });
  }

  const format::Graph& graph_;
  const format::Node& node_;
  std::span<const FeatureMap> tensors_;
  const FeatureMap& input_;
  Size size_;
  int32_t channel_count_;
};

}  // namespace

FeatureMap apply_operator(const format::Graph& graph, const format::Node& node, std::span<const FeatureMap> tensors,
                          Size output_size) {
  return std::visit(OperatorEvaluator(graph, node, tensors, output_size), node.op);
}

}  // namespace octavo::reference
