#include "tests/reference/attention.h"

#include <algorithm>
#include <cmath>

#include "tests/reference/scalar.h"

namespace octavo::reference {
namespace {

using Pixel = format::PerAxis<int32_t>;

// The sum of get_factors(i).first * get_factors(i).second for i < count: exact for integers, and in order for floats.
template <class GetFactors>
float sum_products(bool is_integer, size_t count, GetFactors get_factors) {
  int64_t integer_sum = 0;
  float float_sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto [a, b] = get_factors(i);
    if (is_integer) integer_sum += static_cast<int64_t>(a) * static_cast<int64_t>(b);
    float_sum = float_sum + a * b;
  }
  return is_integer ? static_cast<float>(integer_sum) : float_sum;
}

float sum_weights(bool is_integer, const std::vector<float>& weights) {
  return sum_products(is_integer, weights.size(), [&](size_t i) { return std::pair(weights[i], 1.F); });
}

float compute_float_weight(float difference) { return compute_exp(select_max(difference, -64)); }

float compute_integer_weight(float difference, size_t key_count) {
  const auto multiply = [](int p, int q) { return (p * q + (1 << 14)) >> 15; };
  const auto logarithm = static_cast<int>(round_to_nearest_even(select_max(difference, -32768)));
  const int fraction = (logarithm & 255) << 7;
  const int shift = key_count <= 1024 ? 0 : (key_count <= 2048 ? 1 : 2);
  const int mantissa = multiply(multiply(5525 >> shift, fraction) + (10774 >> shift), fraction) + (16412 >> shift);
  return static_cast<float>(multiply(mantissa, (1 << 14) >> std::min(-(logarithm >> 8), 15)));
}

// A key along one axis, for one query.
struct KeyPosition {
  int32_t coordinate;
  int32_t bias_index;
};

int32_t get_bias_extent(const format::WindowAttention& op, const format::AttentionWindow& window) {
  return op.is_bias_relative ? window.query_count + window.key_count - 1 : window.key_count;
}

std::vector<KeyPosition> list_keys(const format::WindowAttention& op, const format::AttentionWindow& window,
                                   int32_t query, int32_t key_length) {
  std::vector<KeyPosition> keys;
  if (op.is_global()) {
    for (int32_t i = 0; i < key_length; ++i) keys.push_back({i, 0});
    return keys;
  }
  const int32_t window_index = (query - window.query_offset) / window.query_count;
  const int32_t query_index = (query - window.query_offset) % window.query_count;
  for (int32_t i = 0; i < window.key_count; ++i) {
    const int32_t coordinate = window_index * window.key_stride + window.key_offset + i;
    if (op.border == format::WindowAttention::Border::kExcluded && (coordinate < 0 || coordinate >= key_length))
      continue;
    keys.push_back({coordinate, op.is_bias_relative ? i - query_index + window.query_count - 1 : i});
  }
  return keys;
}

float get_bias(const format::WindowAttention& op, int32_t head, Pixel query, KeyPosition row, KeyPosition column) {
  if (op.bias.empty()) return 0;
  size_t index = head;
  if (!op.is_bias_relative) {
    index = index * op.window.y.query_count + (query.y - op.window.y.query_offset) % op.window.y.query_count;
    index = index * op.window.x.query_count + (query.x - op.window.x.query_offset) % op.window.x.query_count;
  }
  index = index * get_bias_extent(op, op.window.y) + row.bias_index;
  return op.bias[index * get_bias_extent(op, op.window.x) + column.bias_index];
}

float read_or_zero(const FeatureMap& map, Pixel pixel, size_t channel) {
  const bool is_inside = pixel.y >= 0 && pixel.y < map.size.y && pixel.x >= 0 && pixel.x < map.size.x;
  return is_inside ? map.at(pixel.y, pixel.x, static_cast<int32_t>(channel)) : 0;
}

void attend_to_window(const format::WindowAttention& op, const AttentionInputs& inputs, Pixel query, int32_t head,
                      FeatureMap& result) {
  const size_t key_depth = inputs.keys.channel_count / op.scale.size();
  const auto value_depth = static_cast<int32_t>(inputs.values.channel_count / op.scale.size());
  const float unit = inputs.is_integer ? 369.329926F : 1;
  std::vector<Pixel> keys;
  std::vector<float> weights;
  const std::vector<KeyPosition> columns = list_keys(op, op.window.x, query.x, inputs.keys.size.x);
  for (const KeyPosition row : list_keys(op, op.window.y, query.y, inputs.keys.size.y)) {
    for (const KeyPosition column : columns) {
      keys.push_back({row.coordinate, column.coordinate});
      const float dot_product = sum_products(inputs.is_integer, key_depth, [&](size_t c) {
        return std::pair(read_or_zero(inputs.queries, query, head * key_depth + c),
                         read_or_zero(inputs.keys, keys.back(), head * key_depth + c));
      });
      weights.push_back(dot_product * (op.scale[head] * unit) + get_bias(op, head, query, row, column) * unit);
    }
  }
  const float max_score = reduce_max(weights);
  for (float& weight : weights) {
    weight = inputs.is_integer ? compute_integer_weight(weight - max_score, keys.size())
                               : compute_float_weight(weight - max_score);
  }
  const float reciprocal_sum = 1 / sum_weights(inputs.is_integer, weights);
  for (int32_t c = head * value_depth; c < (head + 1) * value_depth; ++c) {
    const auto get_factors = [&](size_t i) { return std::pair(weights[i], read_or_zero(inputs.values, keys[i], c)); };
    result.at(query.y, query.x, c) = sum_products(inputs.is_integer, keys.size(), get_factors) * reciprocal_sum;
  }
}

// The pixels of a group, as the segments whose float sums are added exactly.
using Segments = std::vector<std::vector<Pixel>>;

std::vector<Segments> list_groups(const format::ChannelAttention& op, format::Size size, bool is_integer) {
  const bool has_phases = op.grouping == format::ChannelAttention::Grouping::kPhases;
  const format::Size group_counts = has_phases ? op.period : format::Size{size.y / op.period.y, size.x / op.period.x};
  const int32_t segment_width = (64 + op.period.x - 1) / op.period.x * op.period.x;
  std::vector<Segments> groups(size_t{1} * group_counts.y * group_counts.x);
  for (int32_t y = 0; y < size.y; ++y) {
    for (int32_t x = 0; x < size.x; ++x) {
      const Pixel index =
          has_phases ? Pixel{y % op.period.y, x % op.period.x} : Pixel{y / op.period.y, x / op.period.x};
      Segments& segments = groups[index.y * group_counts.x + index.x];
      if (segments.empty() || (has_phases && !is_integer && x % segment_width < op.period.x)) segments.emplace_back();
      segments.back().push_back({y, x});
    }
  }
  return groups;
}

void attend_to_channels(const format::ChannelAttention& op, const AttentionInputs& inputs, const Segments& segments,
                        FeatureMap& result) {
  const auto compute_dot_product = [&](const FeatureMap& a, size_t i, const FeatureMap& b, size_t j) {
    std::vector<float> partial_sums;
    for (const std::vector<Pixel>& pixels : segments) {
      partial_sums.push_back(sum_products(inputs.is_integer, pixels.size(), [&](size_t p) {
        return std::pair(read_or_zero(a, pixels[p], i), read_or_zero(b, pixels[p], j));
      }));
    }
    return static_cast<float>(compute_exact_sum(partial_sums));
  };
  const auto compute_factor = [&](const FeatureMap& map, size_t c, float epsilon) {
    return op.is_normalized ? 1 / select_max(std::sqrt(compute_dot_product(map, c, map, c)), epsilon) : 1.F;
  };
  const size_t depth = result.channel_count / op.scale.size();
  std::vector<float> key_factors(result.channel_count);
  for (int32_t c = 0; c < result.channel_count; ++c) key_factors[c] = compute_factor(inputs.keys, c, op.key_epsilon);
  for (int32_t i = 0; i < result.channel_count; ++i) {
    const size_t first_channel = i / depth * depth;
    const float query_factor = compute_factor(inputs.queries, i, op.query_epsilon);
    std::vector<float> weights;
    for (size_t j = first_channel; j < first_channel + depth; ++j) {
      weights.push_back(compute_dot_product(inputs.queries, i, inputs.keys, j) * key_factors[j] * query_factor *
                        op.scale[i / depth]);
    }
    const float max_score = reduce_max(weights);
    for (float& weight : weights) weight = compute_float_weight(weight - max_score);
    const float reciprocal_sum = 1 / sum_weights(false, weights);
    for (float& weight : weights) {
      weight = weight * reciprocal_sum;
      if (inputs.is_integer) weight = round_to_nearest_even(weight * 0x1p14F);
    }
    for (const std::vector<Pixel>& pixels : segments) {
      for (const Pixel pixel : pixels) {
        const float sum = sum_products(inputs.is_integer, depth, [&](size_t j) {
          return std::pair(weights[j], read_or_zero(inputs.values, pixel, first_channel + j));
        });
        result.at(pixel.y, pixel.x, i) = inputs.is_integer ? sum * 0x1p-14F : sum;
      }
    }
  }
}

}  // namespace

FeatureMap apply_attention(const format::WindowAttention& op, const AttentionInputs& inputs) {
  FeatureMap result(inputs.queries.size, inputs.values.channel_count);
  for (int32_t y = 0; y < result.size.y; ++y) {
    for (int32_t x = 0; x < result.size.x; ++x) {
      for (int32_t head = 0; head < std::ssize(op.scale); ++head) attend_to_window(op, inputs, {y, x}, head, result);
    }
  }
  return result;
}

FeatureMap apply_attention(const format::ChannelAttention& op, const AttentionInputs& inputs) {
  FeatureMap result(inputs.values.size, inputs.values.channel_count);
  for (const Segments& segments : list_groups(op, result.size, inputs.is_integer))
    attend_to_channels(op, inputs, segments, result);
  return result;
}

}  // namespace octavo::reference
