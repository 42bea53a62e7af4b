// Each stage of calibration, on a network and data for which only that stage gives the expected result.
#include "converter/calibrate/calibrate.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "converter/calibrate/gram_matrix.h"
#include "converter/calibrate/noise_gain.h"
#include "converter/calibrate/outputs.h"
#include "converter/calibrate/random.h"
#include "converter/calibrate/ranges.h"
#include "converter/calibrate/validation.h"
#include "converter/calibrate/weights.h"
#include "converter/emit/emit.h"
#include "converter/passes/passes.h"
#include "ops/conv/convolution.h"

namespace octavo::calibrate {
namespace {

using ir::Function;
using ir::Id;

// A 1x1 convolution.
ir::Conv make_random_conv(int32_t input_count, int32_t output_count) {
  ir::Conv conv{.scale = std::vector<double>(output_count, 1), .bias = std::vector<double>(output_count)};
  Random random(1);
  for (int32_t i = 0; i < input_count * output_count; ++i) conv.weights.push_back(random.draw_normal());
  return conv;
}

Image apply_conv(const ir::Conv& conv, const Image& input) {
  Image output(input.size, static_cast<int32_t>(conv.scale.size()));
  for (size_t i = 0; i < output.values.size(); ++i) {
    const size_t pixel = i / output.channel_count;
    const size_t output_channel = i % output.channel_count;
    double sum = 0;
    for (int32_t c = 0; c < input.channel_count; ++c) {
      sum += conv.weights[output_channel * input.channel_count + c] * input.values[pixel * input.channel_count + c];
    }
    output.values[i] = static_cast<float>(sum * conv.scale[output_channel] + conv.bias[output_channel]);
  }
  return output;
}

Image make_noise(Size size, int32_t channel_count, float sigma, uint64_t seed) {
  Image image(size, channel_count);
  Random random(seed);
  for (float& value : image.values) value = sigma * random.draw_normal();
  return image;
}

double compute_squared_error(const Image& expected, const Image& actual) {
  double sum = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) sum += std::pow(actual.values[i] - expected.values[i], 2);
  return sum;
}

// `input` has integers within -128..127, so that only the weights cause an error.
ir::Conv fit_conv(ir::Conv conv, const Image& input, const Image& expected) {
  Layer layer{
      .inputs = {{std::vector<double>(input.channel_count, 1), std::vector<int32_t>(input.channel_count, 128)}}};
  fit_weights(conv, {{std::make_shared<Image>(input)}}, {std::make_shared<Image>(expected)}, {4096, {1}}, 1, layer);
  conv.weights = layer.weights;
  conv.scale = layer.scale;
  conv.bias = layer.bias;
  return conv;
}

// A network whose input passes through `add_body` and then one convolution.
Calibration calibrate_arrays(const std::vector<Image>& arrays,
                             const std::function<Id(ir::Network&, Id)>& add_body = nullptr,
                             const CalibrationSettings& settings = {}, converter::Report* calibrated_report = nullptr) {
  const int32_t channel_count = arrays[0].channel_count;
  ir::Network network;
  const Id input = network.add_node(ir::Input{}, {}, channel_count, "input");
  const Id body = add_body ? add_body(network, input) : input;
  network.inputs = {{.name = "input", .tensor = input}};
  network.outputs = {
      {.name = "output", .tensor = network.add_node(make_random_conv(channel_count, 2), {body}, 2, "conv")}};
  converter::Report report;
  passes::optimize_network(network, true, report);
  const auto read_example = [&](size_t index) {
    const Image& array = arrays[index];
    const auto read_pixel = [&array](int32_t y, int32_t x, float* values) {
      std::copy_n(array.pixel(y, x), array.channel_count, values);
    };
    return std::vector<ExampleSource>{{std::to_string(index), array.size, false, read_pixel}};
  };
  const Examples examples{.count = arrays.size(),
                          .read_example = read_example,
                          .input_channel_counts = {channel_count},
                          .input_mappings = {std::nullopt},
                          .output_mappings = {std::nullopt}};
  Calibration calibration = calibrate_network(network, emit::emit_graph(network, report), examples, settings);
  if (calibrated_report != nullptr) {
    passes::optimize_network(network, true, *calibrated_report);
    emit::emit_graph(network, *calibrated_report);
  }
  return calibration;
}

TEST_CASE("the refit compensates for a linear error of the preceding layers") {
  const ir::Conv conv = make_random_conv(8, 4);
  Image input = make_noise({64, 64}, 8, 30, 2);
  for (float& value : input.values) value = std::round(value);
  Image float_input = input;
  for (size_t i = 0; i + 1 < input.values.size(); i += 2) float_input.values[i] += 0.2F * input.values[i + 1];
  const Image expected = apply_conv(conv, float_input);
  const double float_weight_error = compute_squared_error(expected, apply_conv(conv, input));
  CHECK(compute_squared_error(expected, apply_conv(fit_conv(conv, input, expected), input)) < float_weight_error / 50);
}

TEST_CASE("GPTQ has far less error than rounding to nearest on correlated inputs") {
  const ir::Conv conv = make_random_conv(96, 7);  // too narrow for its sums to be bounded
  Image input = apply_conv(make_random_conv(16, 96), make_noise({64, 64}, 16, 5, 2));
  for (float& value : input.values) value = std::round(std::clamp(value, -127.F, 127.F));
  ir::Conv nearest_conv = conv;
  for (size_t output = 0; output < nearest_conv.scale.size(); ++output) {
    const auto weights = std::span(nearest_conv.weights).subspan(output * 96, 96);
    nearest_conv.scale[output] = std::max(std::ranges::max(weights), -std::ranges::min(weights)) / 127;
    for (float& weight : weights) weight = static_cast<float>(std::round(weight / nearest_conv.scale[output]));
  }
  const Image expected = apply_conv(conv, input);
  const double nearest_error = compute_squared_error(expected, apply_conv(nearest_conv, input));
  CHECK(compute_squared_error(expected, apply_conv(fit_conv(conv, input, expected), input)) < nearest_error / 6);
}

// The maximum total magnitude of the weights of one sign in any int16 sum; see weight_bound.h.
float compute_max_weight_sum(const ir::Network& network, Id id) {
  const ir::Conv& conv = *network[id].as<ir::Conv>();
  std::map<std::tuple<size_t, size_t, size_t, bool>, float> sums;
  const size_t kernel_size = conv.window.x.kernel;
  for (size_t index = 0, tap = 0; index < conv.weights.size(); ++tap) {
    for (size_t input = 0; input < network[id].inputs.size(); ++input) {
      const size_t channel_count = network[network[id].inputs[input]].channel_count;
      for (size_t c = 0; c < channel_count; ++c, ++index) {
        const size_t element = tap % kernel_size * channel_count + c;
        sums[{tap / kernel_size, input, element / 8 * 2 + element / 2 % 2, conv.weights[index] < 0}] +=
            std::abs(conv.weights[index]);
      }
    }
  }
  return std::ranges::max_element(sums, {}, [](const auto& entry) { return entry.second; })->second;
}

TEST_CASE("the weights of layers without overlapping windows bound their int16 sums") {
  const auto fit_max_weight_sum = [](int32_t channel_count, int32_t kernel_size, int32_t stride, ChannelSplit split) {
    ir::Network network;
    const Id input = network.add_node(ir::Input{}, {}, channel_count, "input");
    const Id producer = network.add_node(make_random_conv(channel_count, channel_count), {input}, channel_count, "");
    ir::Conv conv = make_random_conv(channel_count * kernel_size * kernel_size, 8);
    conv.window.y = conv.window.x = {.kernel = kernel_size, .stride = stride};
    Layer layer{network.add_node(conv, {producer}, 8, "conv"),
                {{.scales = std::vector<double>(channel_count, 1),
                  .zero_points = std::vector<int32_t>(channel_count, 128),
                  .split = std::move(split)}}};
    fit_weights(conv, {{std::make_shared<Image>(make_noise({8, 8}, channel_count, 30, 2))}},
                {std::make_shared<Image>(make_noise({4, 4}, 8, 1, 3))}, {16, {1}}, 1, layer);
    install_layer(layer, network, layer.id);
    return compute_max_weight_sum(network, layer.id);
  };
  CHECK(fit_max_weight_sum(60, 1, 1, {}) == 128);
  CHECK(fit_max_weight_sum(10, 2, 2, {}) == 128);
  CHECK(fit_max_weight_sum(10, 2, 1, {}) > 128);
  for (const bool is_computed_by_producer : {false, true})
    CHECK(fit_max_weight_sum(10, 1, 1, {{1, 8, 1, 3, 1, 1, 2, 1, 1, 5}, is_computed_by_producer}) <= 128);
  // The fit has two blocks, and their boundary lies inside a sum.
  CHECK(fit_max_weight_sum(580, 1, 1, {}) <= 128);
}

TEST_CASE("fitted depthwise weights select the AVX2 kernel with int16 sums where it is faster" *
          doctest::skip(!ops::is_available(ops::Isa::kAvx2))) {
  const auto fit_and_get_kernel_name = [](int32_t kernel_size, int32_t stride) {
    constexpr int32_t kChannelCount = 24;
    ir::Conv conv = make_random_conv(kernel_size * kernel_size, kChannelCount);
    conv.group_count = kChannelCount;
    conv.window.y = conv.window.x = {.kernel = kernel_size, .stride = stride};
    conv = fit_conv(conv, make_noise({24, 24}, kChannelCount, 30, 2), make_noise({8, 8}, kChannelCount, 1, 3));
    const std::vector<int8_t> weights(conv.weights.begin(), conv.weights.end());
    const ops::ConvAxis axis{kernel_size, stride};
    const ops::ConvProblem problem{{{0, kChannelCount}}, kChannelCount, kChannelCount, axis, axis, weights};
    return ops::make_convolution(problem, ops::get_kernels(ops::Isa::kAvx2))->get_name();
  };
  for (const int32_t kernel_size : {3, 7, 9})
    CHECK(fit_and_get_kernel_name(kernel_size, 1) == "depthwise-int8-bounded6");
  CHECK(fit_and_get_kernel_name(3, 2) == "depthwise-int8-bounded6");
  CHECK(fit_and_get_kernel_name(5, 1) == "depthwise");
}

TEST_CASE("row products are exact at the maximum magnitude and for partial tiles") {
  constexpr size_t kRowCount = 19;
  SampleMatrix matrix(kRowCount, 2);
  Random random(0);
  std::vector<double> expected(kRowCount * kRowCount);
  for (size_t chunk_index = 0; chunk_index < matrix.chunk_count(); ++chunk_index) {
    const std::span chunk(matrix.allocate_chunk(chunk_index), kRowCount * kSamplesPerChunk);
    for (int16_t& value : chunk) value = static_cast<int16_t>(random.draw_uniform(-1, 1) * kMaxSampleMagnitude);
    std::fill_n(chunk.begin(), kSamplesPerChunk, -kMaxSampleMagnitude);
    for (size_t i = 0; i < expected.size(); ++i) {
      for (size_t k = 0; k < kSamplesPerChunk; ++k) {
        expected[i] += chunk[i / kRowCount * kSamplesPerChunk + k] * chunk[i % kRowCount * kSamplesPerChunk + k];
      }
    }
  }
  CHECK(multiply_rows(matrix, SampleMatrix(matrix), {0, 2}, 2) == expected);
  const std::vector<double> actual = multiply_rows(matrix, matrix, {0, 2}, 1);
  for (size_t j = 0; j < kRowCount; ++j) {
    CHECK(std::equal(&actual[j * kRowCount + j], actual.data() + (j + 1) * kRowCount, &expected[j * kRowCount + j]));
  }
}

TEST_CASE("noise gains multiply along a path and add over branches") {
  ir::Network network;
  const Id input = network.add_node(ir::Input{}, {}, 2, "input");
  const Id scaled = add_constant_operation(network, Function::kMultiply, input, {3, 0.5});
  const Id sum = network.add_node(ir::Elementwise{Function::kAdd}, {input, scaled}, 2, "sum");
  const ir::Conv conv{.weights = {1, 2}, .scale = {2}, .bias = {0}};
  network.outputs = {{.tensor = network.add_node(conv, {sum}, 1, "conv")}};
  CHECK(estimate_noise_gains(network)[input] == std::vector<double>{4 * (1 + 9), 16 * (1 + 0.25)});
}

TEST_CASE("n copies of a channel divide its quantization error by n, in the producer and in a second tensor") {
  const auto input_values = std::make_shared<Image>(make_noise({32, 32}, 2, 10, 0));
  const auto compute_rms_error = [&](const ChannelSplit& split, size_t expected_input_count) {
    ir::Network network;
    const Id input = network.add_node(ir::Input{}, {}, 2, "input");
    const Id producer =
        network.add_node(ir::Conv{.weights = {1, 0, 0, 1}, .scale = {1, 1}, .bias = {0, 0}}, {input}, 2, "producer");
    const Id activation = add_constant_operation(network, Function::kPRelu, producer, {0.5, -0.75});
    const Id consumer =
        network.add_node(ir::Conv{.weights = {0, 1}, .scale = {1}, .bias = {0}}, {activation}, 1, "consumer");
    network.inputs = {{.tensor = input}};
    network.outputs = {{.tensor = consumer}};
    const Batch expected = Evaluator(network, {{input_values}}, 1).compute_outputs()[0];
    install_layer({consumer, {{.scales = {1, 1}, .zero_points = {100, 3}, .split = split}}, {0, 120}, {1.0 / 120}, {0}},
                  network, consumer);
    CHECK(network[consumer].inputs.size() == expected_input_count);
    network.prune_and_sort();
    const Batch actual = Evaluator(network, {{input_values}}, 1).compute_outputs()[0];
    return std::sqrt(compute_squared_error(*expected[0], *actual[0]) /
                     static_cast<double>(count_pixels(actual[0]->size)));
  };
  const double unsplit_error = compute_rms_error({}, 1);
  for (const int32_t copy_count : {2, 3, kMaxCopyCount}) {
    CAPTURE(copy_count);
    const double error = compute_rms_error({{2, copy_count}, true}, 1);
    CHECK(error * copy_count == doctest::Approx(unsplit_error).epsilon(0.03));
    CHECK(compute_rms_error({{2, copy_count}, false}, 2) == doctest::Approx(error));
  }
}

TEST_CASE("the channel that causes most of the error gets the copies") {
  const auto amplify_one_channel = [](ir::Network& network, Id input) {
    std::vector<double> factors(16, 1);
    factors[5] = 100;
    return add_constant_operation(network, Function::kMultiply, input, factors);
  };
  const Calibration calibration = calibrate_arrays({make_noise({48, 48}, 16, 1, 0), make_noise({48, 48}, 16, 1, 1)},
                                                   amplify_one_channel, {.target_psnr = 65});
  const std::vector<int32_t>& copy_counts = calibration.layers[0].layer.inputs[0].split.copy_counts;
  REQUIRE(copy_counts.size() == 16);
  CHECK(copy_counts[5] > 4);
  CHECK(std::ranges::count(copy_counts, 1) >= 8);
}

TEST_CASE("the color shift excludes areas where the float output oscillates") {
  const ImageMapping identity{{1, 1, 1}, {0, 0, 0}};
  const Examples examples{.input_mappings = {identity}, .output_mappings = {identity}};
  const auto make_gray_batch = [](float gray_level, float amplitude) {
    const auto image = std::make_shared<Image>(Size{48, 48}, 3);
    for (size_t i = 0; i < image->values.size(); ++i)
      image->values[i] = gray_level + (i / 3 / 48 % 2 == 0 ? 0 : amplitude);
    return std::vector<Batch>{{image}};
  };
  const std::vector<Batch> input = make_gray_batch(0.5F, 0);
  const OutputMetric metric(examples, {summarize_outputs(examples, input, input, 0)});
  const auto measure_shift = [&](const std::vector<Batch>& expected, const std::vector<Batch>& actual) {
    return *score_case(
                {"flat", ContentKind::kFlatColors, input}, examples, metric, [&](const auto&) { return expected; },
                [&](const auto&) { return actual; })
                .color_shift;
  };
  CHECK(measure_shift(input, make_gray_batch(0.6F, 0)) == doctest::Approx(25.5));
  CHECK(measure_shift(make_gray_batch(0.5F, 0.2F), input) == 0);
}

TEST_CASE("range selection clips an isolated peak, and not a flat area of the same value") {
  Image tensor({512, 512}, 2);
  std::fill(tensor.values.begin(), tensor.values.end(), 0.5F);
  tensor.pixel(0, 0)[0] = 4;
  for (int32_t x = 0; x < tensor.size.x; ++x) tensor.pixel(0, x)[1] = 4;
  const TensorSummary summary = summarize_tensor(tensor);
  const std::vector<ChannelRange> ranges = select_ranges({&summary});
  CHECK(ranges[0].observed.high == 4);
  CHECK(ranges[0].clipped.high < 3);
  CHECK(ranges[1].clipped.high > 3.9);
}

TEST_CASE("one outlier among the examples does not set a range") {
  std::vector<Image> arrays;
  arrays.reserve(10);
  for (uint64_t seed = 0; seed < 10; ++seed) arrays.push_back(make_noise({48, 48}, 5, seed == 2 ? 1000 : 1, seed));
  const Calibration calibration = calibrate_arrays(arrays);
  CHECK(calibration.layers[0].layer.inputs[0].scales[0] * 255 < 30);
  // Nor does it set the peak, which would add 60 dB.
  CHECK(*calibration.find_main_score()->psnr > 50);
  CHECK(*calibration.find_main_score()->psnr < 70);
}

TEST_CASE("each of many examples contributes to the ranges") {
  std::vector<Image> arrays(230, make_noise({4, 4}, 5, 1, 0));
  const double scale = calibrate_arrays(arrays).layers[0].layer.inputs[0].scales[0];
  for (const size_t index : {1, 226}) {
    std::vector<Image> modified_arrays = arrays;
    modified_arrays[index] = make_noise({4, 4}, 5, 3, 0);
    CHECK(calibrate_arrays(modified_arrays).layers[0].layer.inputs[0].scales[0] > 2 * scale);
  }
}

TEST_CASE("after a norm, the ranges are those of full images") {
  // A dark image with one bright pixel, divided by its mean: that pixel is 16 times brighter than in a crop.
  Image array({192, 192}, 5);
  for (size_t i = 0; i < array.values.size(); ++i) array.values[i] = i % 2 == 0 ? 1e-6F : 2e-6F;
  std::fill_n(array.pixel(96, 96), 5, 1.F);
  const auto divide_by_mean = [](ir::Network& network, Id input) {
    const Id mean = network.add_node(format::CellPool{}, {input}, 5, "mean");
    const ir::Resize to_input_size{.size = {{{.kind = format::SizeTerm::Kind::kHeight, .tensor = input}},
                                            {{.kind = format::SizeTerm::Kind::kWidth, .tensor = input}}}};
    const Id broadcast = network.add_node(to_input_size, {mean}, 5, "broadcast");
    return network.add_node(ir::Elementwise{Function::kDivide}, {input, broadcast}, 5, "norm");
  };
  const Calibration calibration = calibrate_arrays({array, array}, divide_by_mean);
  CHECK(calibration.scores[0].input_size == array.size);
  CHECK(calibration.layers[0].layer.inputs[0].scales[0] * 255 > 30000);
}

TEST_CASE("calibrated attention runs in int8, with inputs whose channels differ in scale and offset") {
  const format::AttentionWindow shifted_window{4, -2, 4, 4, -2};
  const format::AttentionWindow overlapping_window{4, 0, 6, 4, -1};
  const ir::Operator operators[] = {
      ir::WindowAttention{.window = {shifted_window, shifted_window}, .scale = {0.05F, 0.1F}},
      ir::WindowAttention{{overlapping_window, overlapping_window}, ir::WindowAttention::Border::kZeros, {0.05F, 0.1F}},
      ir::ChannelAttention{.scale = {2, 5}, .is_normalized = true, .query_epsilon = 1e-12F, .key_epsilon = 1e-12F},
      ir::ChannelAttention{.grouping = ir::ChannelAttention::Grouping::kWindows, .period = {4, 4}, .scale = {0.002F}}};
  for (const ir::Operator& op : operators) {
    CAPTURE(&op - operators);
    const auto add_attention = [&](ir::Network& network, Id input) {
      std::vector<Id> inputs;
      for (int i = 0; i < 3; ++i) {
        ir::Conv conv = make_random_conv(6, 6);
        std::rotate(conv.weights.begin(), conv.weights.begin() + 7 * i, conv.weights.end());
        conv.scale = {0.25, 0.5, 1, 2, 1, 0.5};
        conv.bias = {0, 1, -2, 0.5, 0, 1};
        inputs.push_back(network.add_node(conv, {input}, 6, "projection"));
      }
      return network.add_node(op, inputs, 6, "attention");
    };
    converter::Report report;
    const Calibration calibration =
        calibrate_arrays({make_noise({48, 48}, 6, 1, 0), make_noise({48, 48}, 6, 1, 1)}, add_attention, {}, &report);
    REQUIRE(report.attention_layers.size() == 1);
    CHECK(report.attention_layers[0].is_int8);
    CHECK(*calibration.scores[0].psnr > 42);
  }
}

TEST_CASE("plausibility depends on the input, and not on the brightness of the other images") {
  const ImageMapping identity{{1, 1, 1}, {0, 0, 0}};
  const Examples examples{.input_mappings = {identity}, .output_mappings = {identity}};
  const auto summarize_affine_output = [&](ContentKind content, float gain, float offset) {
    const auto input = std::make_shared<Image>(generate_image(content, {32, 32}, 0));
    const auto output = std::make_shared<Image>(*input);
    for (float& value : output->values) value = gain * value + offset;
    return summarize_outputs(examples, {{input}}, {{output}}, 0);
  };
  const OutputMetric metric(examples, {summarize_affine_output(ContentKind::kDark, 1, 0)});
  CHECK(metric.is_plausible(summarize_affine_output(ContentKind::kBright, 1, 0)));
  CHECK(metric.is_plausible(summarize_affine_output(ContentKind::kText, 1, 0)));
  CHECK_FALSE(metric.is_plausible(summarize_affine_output(ContentKind::kDark, 0, 1)));
  CHECK_FALSE(metric.is_plausible(summarize_affine_output(ContentKind::kText, 5, -2)));
}

TEST_CASE("generated images have 8-bit pixels, and depend only on their kind, size and seed") {
  for (size_t index = 0; index < kContentKindNames.size(); ++index) {
    CAPTURE(index);
    const auto content = static_cast<ContentKind>(index);
    const Image image = generate_image(content, {41, 67}, 3);
    CHECK(image.values == generate_image(content, {41, 67}, 3).values);
    CHECK(image.values != generate_image(content, {41, 67}, 4).values);
    CHECK(std::ranges::all_of(
        image.values, [](float value) { return value >= 0 && value <= 1 && value == std::round(value * 255) / 255; }));
    CHECK(generate_image(content, {1, 2}, 3).values.size() == 6);
  }
}

}  // namespace
}  // namespace octavo::calibrate
