// A convolution is a linear map from patches of input levels to output pixels. On a sample of those, the weights are
// refitted by least squares and then rounded against the patches' covariance. Time and memory are quadratic in the
// patch length, so long patches are split into blocks. Each block starts from the errors that remain after the
// preceding blocks, and the bias absorbs the final mean error.
#include "converter/calibrate/weights.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "converter/calibrate/random.h"
#include "converter/calibrate/regression.h"
#include "format/shapes.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

constexpr int32_t kMaxBlockDepth = 576;
constexpr size_t kSamplesPerWeight = 100;
constexpr size_t kMinSampleCount = 4096;
constexpr double kMaxCovarianceMultiplyAdds = 1e11;  // over the entire network

static_assert(255 * std::max(kMaxCopyCount, kResidualScaleRatio) <= kMaxSampleMagnitude);

struct Span {
  int32_t begin = 0;
  int32_t end = 0;

  int32_t size() const { return end - begin; }
};

// A subset of the weights of each output in one group.
struct WeightBlock {
  Span taps;
  Span channels;  // within the group

  size_t get_depth() const { return size_t{1} * taps.size() * channels.size(); }
};

int32_t count_taps(const ir::Conv& conv) { return conv.window.y.kernel * conv.window.x.kernel; }
size_t get_filter_length(const ir::Conv& conv) { return conv.weights.size() / conv.scale.size(); }

std::vector<Span> split_evenly(int32_t length, int32_t max_length) {
  const int64_t span_count = (length + max_length - 1) / max_length;
  std::vector<Span> spans;
  spans.reserve(span_count);
  for (int64_t i = 0; i < span_count; ++i) {
    spans.push_back(
        {static_cast<int32_t>(i * length / span_count), static_cast<int32_t>((i + 1) * length / span_count)});
  }
  return spans;
}

// The taps of one channel stay in one block, since they have the highest correlation.
std::vector<WeightBlock> split_into_blocks(const ir::Conv& conv) {
  const auto channel_count = static_cast<int32_t>(get_filter_length(conv) / count_taps(conv));
  std::vector<WeightBlock> blocks;
  for (const Span channel_span : split_evenly(channel_count, std::max(kMaxBlockDepth / count_taps(conv), 1))) {
    for (const Span taps : split_evenly(count_taps(conv), kMaxBlockDepth)) blocks.push_back({taps, channel_span});
  }
  return blocks;
}

// One channel of the layer's concatenated inputs. All its copies are fitted as one, with finer levels.
struct InputChannel {
  double scale;
  int32_t sublevel_count;  // for each level
};

std::vector<InputChannel> list_input_channels(const Layer& layer) {
  std::vector<InputChannel> channels;
  for (const Quantizer& input : layer.inputs) {
    for (size_t c = 0; c < input.scales.size(); ++c) {
      channels.push_back({input.scales[c], input.has_residual ? kResidualScaleRatio : input.split.get_copy_count(c)});
    }
  }
  return channels;
}

// The layer's concatenated inputs on one crop, in sublevels relative to the zero point.
std::vector<int16_t> quantize_inputs(const std::vector<Batch>& inputs, size_t crop_index, const Layer& layer,
                                     const std::vector<InputChannel>& channels) {
  const size_t pixel_count = count_pixels(inputs[0][crop_index]->size);
  std::vector<int16_t> sublevels(pixel_count * channels.size());
  size_t first_channel = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t channel_count = layer.inputs[i].scales.size();
    std::vector<float> factors(channel_count);
    std::vector<float> max_values(channel_count);
    std::vector<int32_t> zero_points(channel_count);
    for (size_t c = 0; c < channel_count; ++c) {
      const InputChannel& channel = channels[first_channel + c];
      factors[c] = static_cast<float>(channel.sublevel_count / channel.scale);
      max_values[c] = static_cast<float>(255 * channel.sublevel_count);
      zero_points[c] = layer.inputs[i].zero_points[c] * channel.sublevel_count;
    }
    for (size_t pixel_index = 0; pixel_index < pixel_count; ++pixel_index) {
      const float* values = &inputs[i][crop_index]->values[pixel_index * channel_count];
      int16_t* pixel_sublevels = &sublevels[pixel_index * channels.size() + first_channel];
      for (size_t c = 0; c < channel_count; ++c) {
        // Truncating the non-negative sum rounds to nearest, and vectorizes where rint() does not.
        float value = values[c] * factors[c] + static_cast<float>(zero_points[c]) + 0.5F;
        value = value > 0 ? value : 0;
        value = value < max_values[c] ? value : max_values[c];
        pixel_sublevels[c] = static_cast<int16_t>(static_cast<int32_t>(value) - zero_points[c]);
      }
    }
    first_channel += channel_count;
  }
  return sublevels;
}

// An output pixel.
struct Sample {
  size_t crop_index;
  int32_t y;
  int32_t x;
};

// About total_count output pixels, divided among the crops in proportion to crop_weights, and stratified in each.
std::vector<Sample> choose_samples(Size size, const std::vector<double>& crop_weights, size_t total_count) {
  const double total_weight = std::accumulate(crop_weights.begin(), crop_weights.end(), 0.0);
  const size_t pixel_count = count_pixels(size);
  Random random(0);
  std::vector<Sample> samples;
  for (size_t crop_index = 0; crop_index < crop_weights.size(); ++crop_index) {
    const auto requested_count =
        static_cast<size_t>(std::ceil(crop_weights[crop_index] / total_weight * static_cast<double>(total_count)));
    const size_t sample_count = std::min(requested_count, pixel_count);
    for (size_t i = 0; i < sample_count; ++i) {
      const size_t first_pixel = i * pixel_count / sample_count;
      const size_t pixel_index = first_pixel + random.draw_index((i + 1) * pixel_count / sample_count - first_pixel);
      samples.push_back(
          {crop_index, static_cast<int32_t>(pixel_index / size.x), static_cast<int32_t>(pixel_index % size.x)});
    }
  }
  return samples;
}

// The data that all groups of a convolution are fitted on.
struct FitData {
  const ir::Conv& conv;
  const Batch& expected;
  std::vector<WeightBlock> blocks;
  std::vector<InputChannel> channels;
  WeightBound bound;
  Size input_size;
  std::vector<std::vector<int16_t>> sublevels;  // for each crop
  std::vector<Sample> samples;
};

class GroupFitter {
 public:
  GroupFitter(const FitData& data, size_t group_index, int32_t thread_count, Layer& layer)
      : data_(data),
        conv_(data.conv),
        thread_count_(thread_count),
        layer_(layer),
        input_count_(data.channels.size() / conv_.group_count),
        output_count_(conv_.scale.size() / conv_.group_count),
        first_input_(group_index * input_count_),
        first_output_(group_index * output_count_),
        budgets_(output_count_, data.bound.make_budget()),
        errors_((data.samples.size() + kSamplesPerChunk - 1) / kSamplesPerChunk) {}

  void fit_group() {
    initialize_errors();
    // In reverse, so that the first block's patches are gathered only once.
    Patches patches;
    for (auto block = data_.blocks.rbegin(); block != data_.blocks.rend(); ++block) {
      patches = gather_patches(*block);
      subtract_products(get_float_weights(*block), patches, thread_count_, errors_);
    }
    for (const WeightBlock& block : data_.blocks) {
      if (&block != &data_.blocks.front()) patches = gather_patches(block);
      const PatchStatistics statistics = compute_patch_statistics(patches, thread_count_);
      const std::vector<double> weight_deltas = fit_block(block, patches, statistics);
      if (&block != &data_.blocks.back()) {
        subtract_products(weight_deltas, patches, thread_count_, errors_);
      } else {
        correct_biases(weight_deltas, statistics.means);
      }
    }
  }

 private:
  const InputChannel& get_channel(const WeightBlock& block, size_t row) const {
    return data_.channels[first_input_ + block.channels.begin + row % block.channels.size()];
  }

  // Calls visit(output within the group, input channel, index in the block's matrix, index in the layer's weights).
  template <class Visitor>
  void for_each_weight(const WeightBlock& block, const Visitor& visit) const {
    size_t index = 0;
    for (size_t output = 0; output < output_count_; ++output) {
      for (int32_t tap = block.taps.begin; tap < block.taps.end; ++tap) {
        const size_t tap_offset = (first_output_ + output) * get_filter_length(conv_) + tap * input_count_;
        for (int32_t c = block.channels.begin; c < block.channels.end; ++c) {
          visit(output, data_.channels[first_input_ + c], index++, tap_offset + c);
        }
      }
    }
  }

  // Calls visit(index within the chunk, sample).
  template <class Visitor>
  void for_each_sample(size_t chunk_index, const Visitor& visit) const {
    const size_t first_sample = chunk_index * kSamplesPerChunk;
    for (size_t i = 0; i < std::min(kSamplesPerChunk, data_.samples.size() - first_sample); ++i) {
      visit(i, data_.samples[first_sample + i]);
    }
  }

  // The float weights, multiplied by the input scales so that they apply to levels.
  std::vector<double> get_float_weights(const WeightBlock& block) const {
    std::vector<double> weights(block.get_depth() * output_count_);
    for_each_weight(block, [&](size_t output, const InputChannel& channel, size_t index, size_t weight_index) {
      weights[index] = conv_.weights[weight_index] * conv_.scale[first_output_ + output] * channel.scale;
    });
    return weights;
  }

  void initialize_errors() {
    tool::parallel_for(thread_count_, errors_.size(), [&](size_t chunk_index) {
      errors_[chunk_index].resize(output_count_ * kSamplesPerChunk);
      for_each_sample(chunk_index, [&](size_t column, const Sample& sample) {
        const float* expected = data_.expected[sample.crop_index]->pixel(sample.y, sample.x) + first_output_;
        for (size_t output = 0; output < output_count_; ++output) {
          // A clamp after the layer can hide an overflow from the range collection.
          const auto error = static_cast<float>(expected[output] - conv_.bias[first_output_ + output]);
          errors_[chunk_index][output * kSamplesPerChunk + column] = std::isfinite(error) ? error : 0;
        }
      });
    });
  }

  Patches gather_patches(const WeightBlock& block) const {
    Patches patches{SampleMatrix(block.get_depth(), errors_.size()), {}, data_.samples.size()};
    for (size_t row = 0; row < block.get_depth(); ++row) {
      patches.row_units.push_back(1.0 / get_channel(block, row).sublevel_count);
    }
    const Size size = data_.input_size;
    const format::WindowParams window_y = format::resolve_padding(conv_.window.y, size.y);
    const format::WindowParams window_x = format::resolve_padding(conv_.window.x, size.x);
    tool::parallel_for(thread_count_, errors_.size(), [&](size_t chunk_index) {
      int16_t* rows = patches.values.allocate_chunk(chunk_index);
      for (int32_t tap = block.taps.begin; tap < block.taps.end; ++tap) {
        const int32_t offset_y = tap / window_x.kernel * window_y.dilation - window_y.pad_begin;
        const int32_t offset_x = tap % window_x.kernel * window_x.dilation - window_x.pad_begin;
        for_each_sample(chunk_index, [&](size_t column, const Sample& sample) {
          const int32_t y = sample.y * window_y.stride + offset_y;
          const int32_t x = sample.x * window_x.stride + offset_x;
          if (y < 0 || y >= size.y || x < 0 || x >= size.x) return;
          const int16_t* sublevels =
              &data_.sublevels[sample.crop_index][(size_t{1} * y * size.x + x) * data_.channels.size() + first_input_ +
                                                  block.channels.begin];
          for (int32_t c = 0; c < block.channels.size(); ++c) rows[c * kSamplesPerChunk + column] = sublevels[c];
        });
        rows += block.channels.size() * kSamplesPerChunk;
      }
    });
    return patches;
  }

  // The minimum scale of each output at which no weight is clamped. Later blocks are not refitted yet, so their float
  // weights are used.
  void choose_scales(const std::vector<double>& first_block_weights, std::span<double> scales) const {
    const size_t filter_length = get_filter_length(conv_);
    std::vector<double> filters(output_count_ * filter_length);
    for (const WeightBlock& block : data_.blocks) {
      const std::vector<double> weights =
          &block == &data_.blocks.front() ? first_block_weights : get_float_weights(block);
      for_each_weight(block, [&](size_t, const InputChannel&, size_t index, size_t weight_index) {
        filters[weight_index - first_output_ * filter_length] = weights[index];
      });
    }
    for (size_t output = 0; output < output_count_; ++output)
      scales[output] = data_.bound.compute_min_scale(std::span(filters).subspan(output * filter_length, filter_length));
    std::replace(scales.begin(), scales.end(), 0.0, 1.0);
  }

  // Writes the block's integer weights to the layer, and returns their dequantized values minus the float weights.
  std::vector<double> fit_block(const WeightBlock& block, const Patches& patches, const PatchStatistics& statistics) {
    const std::vector<double> float_weights = get_float_weights(block);
    std::vector<double> weights = refit_weights(patches, statistics, errors_, thread_count_);
    for (size_t i = 0; i < weights.size(); ++i) weights[i] += float_weights[i];

    const std::span<double> scales = std::span(layer_.scale).subspan(first_output_, output_count_);
    if (&block == &data_.blocks.front()) choose_scales(weights, scales);
    BlockLimits limits{data_.bound, {}, budgets_};
    for_each_weight(block, [&](size_t output, const InputChannel&, size_t, size_t weight_index) {
      if (output == 0) limits.weight_indices.push_back(weight_index % get_filter_length(conv_));
    });
    const std::vector<double> integer_weights =
        round_weights(statistics, weights, limits, data_.blocks.size() == 1, thread_count_, scales);
    std::vector<double> weight_deltas(weights.size());
    for_each_weight(block, [&](size_t output, const InputChannel&, size_t index, size_t weight_index) {
      layer_.weights[weight_index] = static_cast<float>(integer_weights[index]);
      weight_deltas[index] = integer_weights[index] * scales[output] - float_weights[index];
    });
    return weight_deltas;
  }

  // errors_ does not include the last block's weight_deltas, whose mean effect follows from patch_means.
  void correct_biases(const std::vector<double>& weight_deltas, const std::vector<double>& patch_means) {
    const std::vector<double> mean_errors = compute_mean_errors(errors_, data_.samples.size());
    for (size_t output = 0; output < output_count_; ++output) {
      const double mean_change =
          std::inner_product(patch_means.begin(), patch_means.end(), &weight_deltas[output * patch_means.size()], 0.0);
      layer_.bias[first_output_ + output] = conv_.bias[first_output_ + output] + mean_errors[output] - mean_change;
    }
  }

  const FitData& data_;
  const ir::Conv& conv_;
  int32_t thread_count_;
  Layer& layer_;
  size_t input_count_;
  size_t output_count_;
  size_t first_input_;
  size_t first_output_;
  std::vector<WeightBound::Budget> budgets_;
  ErrorChunks errors_;
};

}  // namespace

size_t compute_max_sample_count(const ir::Network& network, const std::vector<Layer>& layers) {
  double multiply_adds_per_sample = 1;
  for (const Layer& layer : layers) {
    const ir::Conv& conv = *network[layer.id].as<ir::Conv>();
    if (conv.has_integer_weights) continue;
    const auto depth = static_cast<double>(split_into_blocks(conv)[0].get_depth());
    multiply_adds_per_sample += depth / 2 * static_cast<double>(get_filter_length(conv)) * conv.group_count;
  }
  // A large network may exceed the budget to get 16 samples per weight, and at least the 12 that the refit needs.
  const double count_in_budget = kMaxCovarianceMultiplyAdds / multiply_adds_per_sample;
  const double min_count = std::clamp(6 * count_in_budget, 12.0 * kMaxBlockDepth, 16.0 * kMaxBlockDepth);
  return static_cast<size_t>(std::max(count_in_budget, min_count));
}

void copy_trained_weights(const ir::Conv& conv, Layer& layer) {
  assert(conv.has_integer_weights && !layer.has_extended_precision());
  const std::vector<double> scales = layer.concatenate_input_scales();
  const size_t outputs_per_group = conv.scale.size() / conv.group_count;
  layer.weights = conv.weights;
  layer.bias = conv.bias;
  for (size_t c = 0; c < conv.scale.size(); ++c) {
    layer.scale.push_back(conv.scale[c] * scales[c / outputs_per_group * (scales.size() / conv.group_count)]);
  }
}

void fit_weights(const ir::Conv& conv, const std::vector<Batch>& inputs, const Batch& expected,
                 const Sampling& sampling, int32_t thread_count, Layer& layer) {
  assert(inputs.size() == layer.inputs.size() && expected.size() == sampling.crop_weights.size());
  FitData data{conv,
               expected,
               split_into_blocks(conv),
               list_input_channels(layer),
               WeightBound(conv, layer),
               inputs[0][0]->size};
  data.sublevels.resize(expected.size());
  tool::parallel_for(thread_count, expected.size(), [&](size_t crop_index) {
    data.sublevels[crop_index] = quantize_inputs(inputs, crop_index, layer, data.channels);
  });
  const size_t sufficient_count = std::max(kSamplesPerWeight * data.blocks[0].get_depth(), kMinSampleCount);
  data.samples =
      choose_samples(expected[0]->size, sampling.crop_weights, std::min(sufficient_count, sampling.max_count));

  layer.weights.resize(conv.weights.size());
  layer.scale.resize(conv.scale.size());
  layer.bias.resize(conv.scale.size());
  tool::parallel_for(thread_count, conv.group_count, [&](size_t group_index) {
    GroupFitter(data, group_index, std::max(thread_count / conv.group_count, 1), layer).fit_group();
  });
}

}  // namespace octavo::calibrate
