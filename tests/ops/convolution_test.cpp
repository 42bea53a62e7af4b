// Compares every candidate algorithm for a layer, not only the selected one, with a scalar reference.
#include <doctest/doctest.h>

#include <random>
#include <set>

#include "ops/conv/algorithms.h"
#include "tests/ops/images.h"

namespace octavo::testing {
namespace {

// kMaxTransformedPoint maximizes a transformed input and a transformed weight at the same Winograd point.
enum class DataPattern { kRandom, kExtreme, kMaxAccumulators, kMaxTransformedPoint };

struct LayerShape {
  std::vector<int> input_channel_counts;
  int output_count = 0;
  ops::ConvAxis y;
  ops::ConvAxis x;
  int group_count = 1;
  bool has_weight_zero_points = false;
  int width = 29;
  ops::Range weight_limits{-128, 127};  // inclusive
};

class ConvolutionTester {
 public:
  ConvolutionTester(const LayerShape& layer, DataPattern data_pattern, unsigned seed)
      : width_(layer.width), generator_(seed) {
    problem_ = {.out_channels = layer.output_count,
                .group_count = layer.group_count,
                .y = layer.y,
                .x = layer.x,
                .typical_pixel_count = 1.0 * width_ * width_};
    for (const int channel_count : layer.input_channel_counts) add_input(channel_count, data_pattern);
    const int weights_per_output = layer.y.kernel_size * layer.x.kernel_size * problem_.count_group_channels();
    for (int i = 0; i < layer.output_count * weights_per_output; ++i) {
      const int extreme_value = (data_pattern >= DataPattern::kMaxAccumulators ? i / weights_per_output
                                                                               : static_cast<int>(generator_() % 2)) %
                                            2 ==
                                        0
                                    ? layer.weight_limits.end
                                    : layer.weight_limits.begin;
      const int random_value =
          layer.weight_limits.begin + static_cast<int>(generator_() % (layer.weight_limits.size() + 1));
      weights_.push_back(static_cast<int8_t>(data_pattern == DataPattern::kRandom ? random_value : extreme_value));
    }
    for (int k = 0; k < layer.output_count && layer.has_weight_zero_points; ++k) {
      zero_points_.push_back(
          static_cast<int8_t>(data_pattern == DataPattern::kRandom ? generator_() % 64 : (k % 2 == 0 ? -128 : 127)));
    }
    problem_.weights = weights_;
    problem_.weight_zero_points = zero_points_;
    for (int y = 0; y < kHeight; ++y) {
      for (int i = 0; i < width_ * layer.output_count; ++i)
        expected_.push_back(compute_reference(y, i / layer.output_count, i % layer.output_count));
    }
  }

  // Checks the output `channels`. Returns the names of the algorithms that ran.
  std::set<std::string> check_all_algorithms(ops::Isa isa, ops::Range channels = {0, INT_MAX}) const {
    std::set<std::string> names;
    for (const ops::Candidate& candidate : ops::enumerate_candidates(problem_, ops::get_kernels(isa))) {
      const auto convolution = candidate.make_convolution();
      INFO(std::string(ops::get_isa_name(isa)), " ", convolution->get_name());
      CHECK(count_mismatches(*convolution, ops::get_kernels(isa), channels) == 0);
      names.insert(convolution->get_name());
    }
    return names;
  }

 private:
  static constexpr int kHeight = 10;

  void add_input(int channel_count, DataPattern data_pattern) {
    const int zero_point = data_pattern >= DataPattern::kMaxAccumulators ? 0 : static_cast<int>(generator_() % 256);
    problem_.inputs.push_back({static_cast<int>(images_.size()), channel_count, zero_point});
    const int height = problem_.y.get_input_extent(kHeight) - 1;
    const int width = problem_.x.get_input_extent(width_) - 1;
    const TestImage& image = images_.emplace_back(problem_.inputs.back(), height, width);
    for (int y = 0; y < height; ++y) {
      for (int i = 0; i < width * channel_count; ++i) {
        bool is_high = data_pattern == DataPattern::kMaxAccumulators || generator_() % 2 == 0;
        if (data_pattern == DataPattern::kMaxTransformedPoint) is_high = y % 4 / 2 == i / channel_count % 4 / 2;
        const unsigned extreme_value = is_high ? 255 : 0;
        image.get_pixel<uint8_t>(y, 0)[i] =
            static_cast<uint8_t>(data_pattern == DataPattern::kRandom ? generator_() : extreme_value);
      }
    }
  }

  // With one row and one column of padding.
  float compute_reference(int y, int x, int k) const {
    const int channel_count = problem_.count_group_channels();
    const int8_t* weight = &weights_[size_t{1} * k * problem_.y.kernel_size * problem_.x.kernel_size * channel_count];
    const int first_channel = k / (problem_.out_channels / problem_.group_count) * channel_count;
    int64_t accumulator = 0;
    for (int tap = 0; tap < problem_.y.kernel_size * problem_.x.kernel_size; ++tap) {
      const int row = y * problem_.y.stride + tap / problem_.x.kernel_size * problem_.y.dilation - 1;
      const int column = x * problem_.x.stride + tap % problem_.x.kernel_size * problem_.x.dilation - 1;
      for (const ops::TensorView& input : problem_.inputs) {
        const uint8_t* quantized = images_[input.index].get_pixel<uint8_t>(row, column) + first_channel;
        for (int c = 0; c < input.channel_count / problem_.group_count; ++c) {
          accumulator += (quantized[c] - input.zero_point) * (*weight++ - problem_.get_weight_zero_point(k));
        }
      }
    }
    return static_cast<float>(accumulator);
  }

  int count_mismatches(const ops::Convolution& convolution, const ops::Kernels& kernels, ops::Range channels) const {
    const ops::TensorView output{static_cast<int>(images_.size()), problem_.out_channels, 0, true};
    const TestImage actual(output, kHeight, width_);
    std::vector<ops::RowBuffer> tensors;
    tensors.reserve(images_.size() + 1);
    for (const TestImage& image : images_) tensors.push_back(image.rows());
    tensors.push_back(actual.rows());
    ops::Epilogue epilogue(kernels, output.channel_count);
    epilogue.begin_with_accumulators(false, std::vector{1.0F}, std::vector{0.0F});
    epilogue.add_store(output);
    epilogue.finalize();
    ops::AlignedVector<std::byte> scratch(convolution.get_scratch_bytes(width_), std::byte{0x80});
    std::byte* epilogue_tensor = nullptr;
    for (int y = 0; y < kHeight; y += convolution.get_block_row_count()) {
      const ops::Range rows{y, std::min(y + convolution.get_block_row_count(), kHeight)};
      convolution.run({{{rows, {0, width_}}, tensors.data(), scratch.data(), &epilogue_tensor}, 1, 1, channels},
                      epilogue);
    }
    int mismatch_count = 0;
    const float* expected = expected_.data();
    for (int y = 0; y < kHeight; ++y) {
      for (int x = 0; x < width_; ++x, expected += output.channel_count) {
        for (int k = channels.begin; k < std::min(channels.end, output.channel_count); ++k)
          mismatch_count += actual.get_pixel<float>(y, x)[k] != expected[k] ? 1 : 0;
      }
    }
    return mismatch_count;
  }

  int width_;
  std::mt19937 generator_;
  ops::ConvProblem problem_;
  std::vector<TestImage> images_;
  std::vector<int8_t> weights_;
  std::vector<int8_t> zero_points_;
  std::vector<float> expected_;
};

void check_layers(const std::vector<LayerShape>& layers) {
  unsigned seed = 0;
  for (const LayerShape& layer : layers) {
    for (const DataPattern data_pattern : {DataPattern::kRandom, DataPattern::kExtreme, DataPattern::kMaxAccumulators,
                                           DataPattern::kMaxTransformedPoint}) {
      INFO(layer.input_channel_counts[0], " to ", layer.output_count, " channels, kernel ", layer.y.kernel_size, "x",
           layer.x.kernel_size, ", seed ", seed);
      const ConvolutionTester tester(layer, data_pattern, seed++);
      for (const ops::Isa isa : get_available_isas()) tester.check_all_algorithms(isa);
    }
  }
}

TEST_CASE("3x3 convolutions are exact for small, odd and large channel counts") {
  check_layers({{{1}, 6, {3}, {3}},
                {{3}, 32, {3}, {3}},
                {{12}, 12, {3}, {3}},
                {{28}, 27, {3}, {3}},
                {{32}, 3, {3}, {3}},
                {{6}, 1, {3}, {3}},
                {{25}, 50, {3}, {3}},
                {{64}, 64, {3}, {3}},
                {{5}, 113, {3}, {3}}});
}

TEST_CASE("convolutions are exact for other kernel sizes, strides and dilations") {
  check_layers({{{50}, 25, {1}, {1}},
                {{16}, 40, {2}, {2}},
                {{3}, 17, {5}, {5}},
                {{7}, 9, {7}, {4}},
                {{1}, 8, {9}, {9}},
                {{9}, 16, {1}, {5}},
                {{18}, 20, {3, 2}, {3, 2}},
                {{4}, 5, {7, 2}, {8, 3}},
                {{8}, 8, {2, 3}, {4, 1}},
                {{6}, 10, {3, 1, 2}, {3, 2, 3}},
                {{5}, 16, {3, 1, 2}, {3, 1, 3}, 1, false, 211},
                {{8}, 32, {4, 1, 3}, {7, 1, 8}, 2},
                {{3}, 7, {5, 1, 2}, {3, 2}}});
}

TEST_CASE("convolutions are exact with concatenated inputs, groups and weight zero points") {
  check_layers({{{3, 16, 5}, 24, {3}, {3}},
                {{8, 8}, 2, {1}, {1}},
                {{19}, 19, {3}, {3}, 19},
                {{40}, 40, {5, 2}, {5, 2}, 40},
                {{12}, 36, {3}, {3}, 12},
                {{21}, 15, {3}, {3}, 3},
                {{32}, 64, {3}, {3}, 2},
                {{9}, 14, {3}, {3}, 1, true},
                {{9}, 9, {3}, {3}, 9, true}});
}

TEST_CASE("convolutions are exact in any range of output channels") {
  for (const LayerShape& layer : std::vector<LayerShape>{{{14}, 147, {3}, {3}, 1, false, 13, {-30, 30}},
                                                         {{42}, 150, {3}, {3}, 3, false, 13},
                                                         {{9, 7}, 157, {1}, {1}, 1, false, 13, {-30, 30}}}) {
    const ConvolutionTester tester(layer, DataPattern::kRandom, layer.output_count);
    for (const ops::Range channels : {ops::Range{0, 64}, {64, 128}, {128, layer.output_count}}) {
      INFO("channels ", channels.begin, " to ", channels.end, " of ", layer.output_count);
      for (const ops::Isa isa : get_available_isas()) tester.check_all_algorithms(isa, channels);
    }
  }
}

TEST_CASE("convolutions are exact when inputs or sub-kernels share a dot-product iteration") {
  check_layers({{{3, 1, 3}, 12, {5}, {5}},
                {{3, 2}, 4, {4}, {7}},
                {{5}, 19, {3, 2}, {3, 2}},
                {{9}, 24, {5}, {4}, 3},
                {{15}, 10, {4, 2}, {5}, 5}});
}

TEST_CASE("depthwise convolutions are exact for any kernel size, stride and dilation") {
  check_layers({{{24}, 24, {1}, {1}, 24},
                {{3}, 3, {9}, {9}, 3},
                {{17}, 17, {4}, {2}, 17},
                {{8}, 8, {1}, {7}, 8},
                {{33}, 33, {7}, {1}, 33},
                {{10}, 10, {3, 2}, {3, 2}, 10},
                {{10}, 10, {2, 2}, {2, 2}, 10},
                {{12}, 12, {5, 3}, {3, 1, 2}, 12},
                {{16}, 16, {3, 1, 3}, {3, 1, 3}, 16},
                {{16}, 16, {3, 2, 2}, {3}, 16},
                {{200}, 200, {3}, {3}, 200, false, 41}});
}

TEST_CASE("convolutions are exact for rows longer than a segment or shorter than a tile") {
  for (const int width : {1, 2, 5, 97, 403}) {
    check_layers({{{4}, 20, {3}, {3}, 1, false, width},
                  {{2}, 1, {3}, {3}, 1, false, width},
                  {{7}, 16, {3}, {3}, 1, false, width + 160}});
  }
}

TEST_CASE("Winograd uses one term up to the accumulator limit and several terms above it") {
  // 9 * 255 * 128 * channel_count exceeds 2^25 from 115 channels on.
  for (const ops::Isa isa : get_available_isas()) {
    CHECK(ConvolutionTester({{114}, 2, {3}, {3}}, DataPattern::kMaxAccumulators, 0)
              .check_all_algorithms(isa)
              .contains("winograd"));
    const std::set<std::string> algorithm_names =
        ConvolutionTester({{115}, 2, {3}, {3}}, DataPattern::kMaxAccumulators, 0).check_all_algorithms(isa);
    CHECK_FALSE(algorithm_names.contains("winograd"));
    CHECK(algorithm_names.contains("winograd-in2"));
    CHECK(ConvolutionTester({{16}, 3, {17}, {17}, 1, false, 9}, DataPattern::kMaxAccumulators, 0)
              .check_all_algorithms(isa)
              .contains("winograd-in5"));
  }
  check_layers({{{301, 3, 250}, 9, {3}, {3}, 1, false, 9},
                {{260}, 16, {3, 1, 2}, {3, 1, 2}, 1, false, 9},
                {{15}, 4, {13, 2}, {16}, 1, false, 9},
                {{300}, 18, {3}, {3}, 2, false, 9}});
}

TEST_CASE("the fast inner product is exact below and above the weight limit of the constant point") {
  // 68 * 255 + 16 * 9 * weight exceeds 32767 from a weight of 108 on.
  for (const int weight : {107, 108}) check_layers({{{6}, 17, {3}, {3}, 1, false, 29, {-weight, weight}}});
}

TEST_CASE("int16 sums of uint8 products are exact for any layer shape") {
  for (const int weight : {32, 64}) {
    const ops::Range limits{-weight, weight};
    check_layers({{{60}, 60, {1}, {1}, 1, false, 53, limits},
                  {{3, 13, 24}, 41, {1}, {1}, 1, false, 7, limits},
                  {{9}, 3, {1}, {1}, 1, false, 29, limits},
                  {{7}, 16, {2, 2}, {3, 2}, 1, false, 29, limits},
                  {{12}, 10, {3, 1, 2}, {2, 1, 2}, 2, false, 29, limits}});
  }
}

TEST_CASE("int16 sums are used up to their weight limit, and not above it") {
  for (const ops::Isa isa : get_available_isas()) {
    const ops::Kernels& kernels = ops::get_kernels(isa);
    if (kernels.int8.multiply != nullptr || kernels.bounded_int8[0].multiply == nullptr) continue;
    for (const int weight : {32, -32, 33, -33, 64, -64, 65, -65}) {
      CAPTURE(weight);
      const LayerShape layer{{16}, 32, {1}, {1}, 1, false, 29, {std::min(weight, 0), std::max(weight, 0)}};
      const std::set<std::string> names =
          ConvolutionTester(layer, DataPattern::kMaxAccumulators, 0).check_all_algorithms(isa);
      CHECK(names.contains("direct-int8-bounded4") == (std::abs(weight) <= 32));
      CHECK(names.contains("direct-int8-bounded2") == (std::abs(weight) <= 64));
    }
  }
}

TEST_CASE("depthwise int16 sums are exact for any kernel size, stride and dilation") {
  const ops::Range limits{-21, 21};
  check_layers({{{24}, 24, {3}, {3}, 24, false, 53, limits},
                {{10}, 10, {3, 2}, {3, 2}, 10, false, 29, limits},
                {{17}, 17, {7}, {7}, 17, false, 7, limits},
                {{9}, 9, {9}, {4}, 9, false, 29, limits},
                {{33}, 33, {5, 1, 2}, {1}, 33, false, 29, limits}});
}

TEST_CASE("depthwise int16 sums are used up to their weight limit, and not above it") {
  for (const ops::Isa isa : get_available_isas()) {
    if (ops::get_kernels(isa).int8_depthwise.int16_sum_length == 0) continue;
    for (const int weight : {21, -21, 22, -22}) {
      CAPTURE(weight);
      const LayerShape layer{{16}, 16, {3}, {3}, 16, false, 29, {std::min(weight, 0), std::max(weight, 0)}};
      const std::set<std::string> names =
          ConvolutionTester(layer, DataPattern::kMaxAccumulators, 0).check_all_algorithms(isa);
      CHECK(names.contains("depthwise-int8-bounded6") == (std::abs(weight) == 21));
    }
  }
}

TEST_CASE("convolutions with large weights on small images are exact with several tile rows per block") {
  check_layers({{{80}, 90, {3}, {3}, 1, false, 5}, {{40, 41}, 77, {3}, {3}, 1, false, 67}, {{40}, 64, {5, 2}, {4, 2}}});
}

}  // namespace
}  // namespace octavo::testing
