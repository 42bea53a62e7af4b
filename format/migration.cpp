#include "format/migration.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <optional>

#include "format/image_size.h"
#include "format/shapes.h"
#include "format/value_intervals.h"

namespace octavo::format {
namespace {

using Basis = MappingBasis;
using Color = ImageConvention::Color;

constexpr ValueRange kZeroToOne{};
constexpr ValueRange kZeroTo255{255};
constexpr ValueRange kMinusOneToOne{1, {0.5F, 0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F, 0.5F}};

bool is_in_range(double value, double low, double high) { return value >= low && value <= high; }

bool is_normalized(const ImageConvention& image) { return !image.mean.empty() || !image.stddev.empty(); }

ValueRange get_stated_range(const ImageConvention& image) {
  assert(image.mean.size() <= 4 && image.stddev.size() <= 4);
  ValueRange value_range{image.range};
  std::ranges::copy(image.mean, value_range.mean.begin());
  std::ranges::copy(image.stddev, value_range.stddev.begin());
  // A mean such as 127.5 or a stddev such as 58 implies 8-bit samples.
  const auto is_large = [](float value) { return std::abs(value) > 8; };
  const bool is_8_bit_range =
      std::ranges::any_of(value_range.mean, is_large) || std::ranges::any_of(value_range.stddev, is_large);
  if (value_range.range == 0) value_range.range = is_8_bit_range ? 255 : 1;
  return value_range;
}

// The port's encoding and, if the user stated one, its value range.
ImagePort read_stated_port(const Graph& graph, const Port& port) {
  ImagePort result = get_port_encoding(graph, port);
  if (!result.error_message.empty()) return result;
  if (port.image.range != 0 || is_normalized(port.image)) {
    result.value_range = get_stated_range(port.image);
    result.basis = Basis::kStated;
  }
  return result;
}

bool needs_inference(const ImagePort& port) { return port.error_message.empty() && port.basis != Basis::kStated; }

// ---- Inputs ----

bool is_symmetric(ValueInterval interval) { return std::abs(interval.low + interval.high) <= 0.02 * interval.high; }

// True for signed quantization with scale 1 / 127. Calibration on data that covers -1..1 gives 1 / 127.5 instead.
bool has_max_of_exactly_one(ValueInterval interval) { return std::abs(interval.high - 1) < 1e-3 && interval.low < -1; }

// Whether any quantizer, of a tensor or inside an epilogue, has a zero point other than 0 and 128.
bool has_asymmetric_quantizer(const Graph& graph) {
  const auto is_asymmetric = [](int32_t zero_point) { return zero_point != 0 && zero_point != 128; };
  for (const Node& node : graph.nodes) {
    for (const Instruction& instruction : node.epilogue) {
      const bool is_full_range =
          instruction.kind == InstructionKind::kRound && instruction.qmax - instruction.qmin == 255;
      if ((is_full_range || instruction.kind == InstructionKind::kTable) && is_asymmetric(-instruction.qmin))
        return true;
    }
  }
  return std::ranges::any_of(graph.tensors, is_asymmetric, &Tensor::zero_point);
}

// An input quantizer that covers -1..1 was calibrated either on such data, or on 0..1 with a symmetric scheme. The
// other quantizers disambiguate: a symmetric scheme sets every zero point to 128, except after a sigmoid, whose range
// is fixed.
bool uses_asymmetric_quantization(const Graph& graph, bool has_unsigned_quantization) {
  if (has_asymmetric_quantizer(graph)) return true;
  int centered_count = 0;
  bool is_calibrated_on_one = false;
  bool has_unsigned_features = false;
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.storage != Storage::kQuantized) continue;
    if (tensor.zero_point == 0) {
      has_unsigned_features |= !is_in_range(255 * tensor.scale, 0.99, 1.01);
    } else if (centered_count++ == 0) {
      is_calibrated_on_one = is_in_range(255 * tensor.scale, 1.996, 2.004);
    }
  }
  // Symmetric schemes usually use a signed type, but several centered zero points indicate one even if it is unsigned.
  constexpr int kSymmetricCountThreshold = 5;
  return (is_calibrated_on_one && has_unsigned_features) ||
         (has_unsigned_quantization && centered_count < kSymmetricCountThreshold);
}

// As after tanh or a clamp. A quantizer's bounds are never exactly -1 and 1.
bool is_exactly_minus_one_to_one(ValueInterval interval) {
  return interval.is_hard_bound && std::abs(interval.low + 1) < 1e-4 && std::abs(interval.high - 1) < 1e-4;
}

// The tolerances are wide: calibration images may lack white, training may add noise, and some toolkits round the
// bounds up to a power of two.
bool fits_zero_to_one(ValueInterval interval) {
  if (interval.high < 0.7 || interval.low > 0.1) return false;
  if (is_symmetric(interval)) return interval.high <= 2.1;
  if (interval.low > -0.25) return interval.high <= 8;
  return interval.high <= 3 && is_in_range(interval.low + interval.high, 0.7, 1.5);
}

bool fits_minus_one_to_one(ValueInterval interval) {
  return is_in_range(interval.low, -1.3, -0.8) && is_in_range(interval.high, 0.7, 1.3);
}

// White is 235/255, or 0.922. A moving-average observer gives a slightly lower maximum.
bool fits_limited_range(ValueInterval interval) {
  return is_in_range(interval.high, 0.89, 0.935) && (is_in_range(interval.low, -0.02, 0.07) || is_symmetric(interval));
}

// The source of evidence that a symmetric quantizer was calibrated on negative data.
enum class NegativeEvidence : uint8_t { kNone, kZeroPoints, kOutput };

bool has_negative_data(ValueInterval interval, NegativeEvidence evidence) {
  if (!is_symmetric(interval)) return true;
  if (evidence == NegativeEvidence::kNone || !is_in_range(interval.high, 0.95, 1.05)) return false;
  return evidence == NegativeEvidence::kOutput || !has_max_of_exactly_one(interval);
}

std::optional<ValueRange> find_matching_range(ValueInterval interval, bool is_luma, NegativeEvidence evidence) {
  // By default PyTorch leaves the upper half of the quantized range unused on x86 (reduce_range).
  const ValueInterval lower_half{interval.low, interval.low + (interval.high - interval.low) * 127 / 255};
  const bool is_signed = has_negative_data(interval, evidence);
  if ((is_signed && fits_minus_one_to_one(interval)) || (interval.high > 2.5 && fits_minus_one_to_one(lower_half))) {
    return kMinusOneToOne;
  }
  for (ValueRange value_range : {kZeroToOne, kZeroTo255}) {
    const ValueInterval normalized_interval{interval.low / value_range.range, interval.high / value_range.range};
    const ValueInterval normalized_lower_half{lower_half.low / value_range.range, lower_half.high / value_range.range};
    value_range.limited_range =
        is_luma && (fits_limited_range(normalized_interval) || fits_limited_range(normalized_lower_half));
    if (fits_zero_to_one(normalized_interval) ||
        (normalized_lower_half.high <= 3 && fits_zero_to_one(normalized_lower_half)))
      return value_range;
  }
  return std::nullopt;
}

// An integer input receives 8-bit samples unchanged, unless its interval extends well beyond a standard range.
ValueRange infer_integer_input_range(const ImagePort& port, ValueInterval interval) {
  if (const std::optional<ValueRange> value_range =
          find_matching_range(interval, port.channel_count == 1, NegativeEvidence::kNone)) {
    const double white = value_range->map_sample(0, 1);
    const bool has_headroom =
        interval.high > 1.02 * white || interval.low < value_range->map_sample(0, 0) - 0.02 * white;
    const bool is_unambiguous = !is_symmetric(interval) || has_max_of_exactly_one(interval);
    if (is_unambiguous && has_headroom && interval.high > 0.97 * white) return *value_range;
  }
  ValueRange value_range{255 * port.scale};
  value_range.mean.fill(port.zero_point * port.scale);
  return value_range;
}

ImagePort map_input(const Graph& graph, const Port& port, NegativeEvidence evidence) {
  ImagePort input = read_stated_port(graph, port);
  const std::optional<ValueInterval> quantizer_interval =
      input.error_message.empty() ? find_input_interval(graph, port) : std::nullopt;
  const ValueInterval interval = quantizer_interval.value_or(ValueInterval{});
  if (quantizer_interval && needs_inference(input)) {
    input.basis = Basis::kQuantizers;
    if (input.has_quantized_storage) {
      input.value_range = infer_integer_input_range(input, interval);
    } else if (const auto value_range = find_matching_range(interval, input.channel_count == 1, evidence)) {
      input.value_range = *value_range;
    } else {
      input.error_message = format_unknown_mapping(
          port,
          "its quantizer spans " + format_interval(interval.low, interval.high) +
              ", which fits none of 0..1, 0..255 and -1..1",
          "the --range, --mean and --deviation that it was trained with: --range 1 for 0..1, or for ImageNet's "
          "--mean 0.485,0.456,0.406 --deviation 0.229,0.224,0.225");
    }
  }
  input.value_range.limited_range |= port.image.limited_range;
  return input;
}

// ---- Outputs ----

// The output has `expected_range`, the input's, unless `interval` contradicts that. Returns nullopt if no range fits.
std::optional<ValueRange> infer_output_range(const ValueRange& expected_range, ValueInterval interval,
                                             bool data_may_be_negative) {
  const double black = expected_range.map_sample(0, 0);
  const double contrast = std::abs(expected_range.map_sample(0, 1) - black);
  if (contrast > 64 && interval.high <= 24) {
    const bool is_signed = interval.is_hard_bound && data_may_be_negative && fits_minus_one_to_one(interval);
    return is_signed || is_exactly_minus_one_to_one(interval) ? kMinusOneToOne : kZeroToOne;
  }
  if (!interval.is_hard_bound) {
    // At this width, one quantization level of the last layer's input would be a quarter of the black-to-white range.
    const bool is_implausibly_wide =
        contrast < 8 && !interval.is_loose_estimate && is_in_range(interval.high / contrast, 64, 65536);
    return is_implausibly_wide ? kZeroTo255 : expected_range;
  }
  if (interval.high > 16 * contrast) {
    return fits_zero_to_one({interval.low / 255, interval.high / 255}) ? std::optional(kZeroTo255) : std::nullopt;
  }
  const bool never_reaches_black = black < -0.25 * contrast && interval.low > black / 4;
  if (never_reaches_black && is_in_range(interval.high, 0.7, 1.3)) return kZeroToOne;
  if (never_reaches_black && is_in_range(interval.high / 255, 0.7, 1.3)) return kZeroTo255;
  return expected_range;
}

// The input's value range, adapted to an output of `channel_count` channels.
ValueRange propagate_input_range(const ImagePort& input, int32_t channel_count) {
  if (input.channel_count == channel_count) return input.value_range;
  if (!input.is_same_in_all_channels()) return kZeroToOne;
  ValueRange value_range{input.value_range.range};
  value_range.mean.fill(input.value_range.mean[0]);
  value_range.stddev.fill(input.value_range.stddev[0]);
  return value_range;
}

// `input` is the first input that accepts images, or null.
ImagePort map_output(const Graph& graph, const Port& port, const ImagePort* input, ValueInterval interval,
                     bool data_may_be_negative) {
  ImagePort output = read_stated_port(graph, port);
  if (needs_inference(output)) {
    // If the input's range is stated, a float output defaults to 0..1, unless the input is non-negative and the
    // output's interval is bounded.
    bool uses_input_range = input != nullptr;
    if (input != nullptr && input->basis == Basis::kStated && port.type == ElementType::kFloat32) {
      uses_input_range = input->value_range.map_sample(0, 0) >= 0 && std::isfinite(interval.high);
    }
    const ValueRange expected_range =
        uses_input_range ? propagate_input_range(*input, output.channel_count) : kZeroToOne;
    const bool is_estimated = !interval.is_loose_estimate && std::isfinite(interval.high);
    const bool has_evidence =
        interval.is_hard_bound || (is_estimated && input != nullptr && input->basis != Basis::kAssumed);
    output.basis = has_evidence ? Basis::kQuantizers : Basis::kAssumed;
    if (const std::optional<ValueRange> value_range =
            infer_output_range(expected_range, interval, data_may_be_negative)) {
      output.value_range = *value_range;
    } else {
      output.error_message = format_unknown_mapping(port,
                                                    "it spans " + format_interval(interval.low, interval.high) +
                                                        ", which fits neither the input's values nor 0..255",
                                                    "--output-range and the value of white");
    }
  }
  output.value_range.limited_range |= port.image.limited_range;
  return output;
}

}  // namespace

// A denoiser gains far more per channel than on luma alone. An upscaler gains little for three times the work, and a
// limited-range model was trained on luma.
bool should_run_per_channel(const Graph& graph, const ImageMapping& mapping) {
  if (!mapping.is_single_channel()) return false;
  const Color stated_color = graph.inputs[mapping.image_input_index].image.color;
  if (stated_color != Color::kDefault) return stated_color == Color::kEachChannel;
  const auto spatial_input_count =
      std::ranges::count_if(graph.inputs, [&](const Port& port) { return is_spatial_input(graph, port); });
  return spatial_input_count == 1 && !mapping.inputs[mapping.image_input_index].value_range.limited_range &&
         preserves_size(graph);
}

ImageMapping infer_mapping_from_quantizers(const Graph& graph, bool has_unsigned_quantization) {
  assert(!graph.inputs.empty() && !graph.outputs.empty());
  const bool is_asymmetric = uses_asymmetric_quantization(graph, has_unsigned_quantization);
  const auto map_inputs = [&](NegativeEvidence evidence) {
    std::vector<ImagePort> inputs;
    inputs.reserve(graph.inputs.size());
    for (const Port& port : graph.inputs) inputs.push_back(map_input(graph, port, evidence));
    return inputs;
  };
  ImageMapping mapping{map_inputs(is_asymmetric ? NegativeEvidence::kZeroPoints : NegativeEvidence::kNone)};
  const auto first_image_port = std::ranges::find(mapping.inputs, "", &ImagePort::error_message);
  const auto first_image_index = static_cast<size_t>(first_image_port - mapping.inputs.begin());
  const bool has_input = first_image_index < graph.inputs.size();

  ValueInterval input_values;
  if (has_input)
    input_values = {first_image_port->value_range.map_sample(0, 0), first_image_port->value_range.map_sample(0, 1)};
  const std::vector<ValueInterval> intervals = compute_output_intervals(graph, input_values);
  if (is_exactly_minus_one_to_one(intervals[0])) mapping.inputs = map_inputs(NegativeEvidence::kOutput);

  ImagePort* input = has_input ? &mapping.inputs[first_image_index] : nullptr;
  for (size_t i = 0; i < graph.outputs.size(); ++i) {
    mapping.outputs.push_back(map_output(graph, graph.outputs[i], input, intervals[i], is_asymmetric));
  }
  const ImagePort& output = mapping.outputs[0];
  const bool is_float_output_0_to_255 =
      needs_inference(output) && output.value_range.range == 255 && graph.outputs[0].type == ElementType::kFloat32;
  if (has_input && input->basis == Basis::kAssumed && is_float_output_0_to_255) {
    input->error_message =
        format_unknown_mapping(graph.inputs[first_image_index], "it has no quantizer, and the output spans 0..255",
                               "--range 255, or with --input-range 1 if it takes 0..1");
  }
  mapping.image_input_index = find_image_input(graph);
  mapping.runs_per_channel = should_run_per_channel(graph, mapping);
  return mapping;
}

void migrate_image_mapping(Graph& graph) {
  record_image_mapping(infer_mapping_from_quantizers(graph), graph);
  record_clipping_limits(graph);
}

}  // namespace octavo::format
