// The quantizers and clamps give a prior: a value range for the image input and one for each output. The model is then
// run on a test image in each standard range, and each output is read in each standard range.
//
// Closeness to the test image alone would mislead. In 0..255 the biases of a network trained on 0..1 vanish, so a
// residual network returns its input almost unchanged. The prior is therefore replaced only by a pair of ranges with a
// clearly lower denoising or upscaling error or, if the prior gives no plausible image, by a pair that gives one.
#include "converter/mapping/value_range.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <vector>

#include "converter/mapping/probe.h"
#include "format/migration.h"
#include "format/text.h"

namespace octavo::mapping {
namespace {

using format::Graph;
using format::ImageMapping;
using format::ImagePort;
using format::MappingBasis;
using format::Port;
using format::ValueInterval;
using format::ValueRange;

constexpr ValueRange make_value_range(float black, float white) {
  return {white - black, {-black, -black, -black, -black}};
}

constexpr ValueRange kZeroToOne = make_value_range(0, 1);
constexpr ValueRange kMinusOneToOne = make_value_range(-1, 1);
constexpr ValueRange kZeroTo255 = make_value_range(0, 255);
constexpr ValueRange kImageNet{1, {0.485F, 0.456F, 0.406F}, {0.229F, 0.224F, 0.225F, 1}};
constexpr std::array kStandardRanges{kZeroToOne, kMinusOneToOne, kZeroTo255};

// Each probed output requires a copy of the model.
constexpr size_t kMaxProbedOutputs = 8;

bool is_same_range(const ValueRange& lhs, const ValueRange& rhs) {
  const auto get_endpoints = [](ValueRange value_range) {
    value_range.limited_range = false;
    return std::array{value_range.map_sample(0, 0), value_range.map_sample(0, 1)};
  };
  return get_endpoints(lhs) == get_endpoints(rhs);
}

bool has_range(const Port& port) {
  return port.image.range != 0 || !port.image.mean.empty() || !port.image.stddev.empty();
}

void set_range(const ValueRange& value_range, MappingBasis basis, int32_t channel_count, Port& port) {
  port.image.range = value_range.range;
  port.image.mean.assign(channel_count, value_range.mean[0]);
  port.image.basis = basis;
}

// ---- Static evidence ----

// An integer input that was calibrated on dark images spans only the lower part of its range. Brighter samples
// saturate.
void detect_dark_calibration(Graph& graph, const ImageMapping& inferred_mapping, converter::Report& report) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    Port& port = graph.inputs[i];
    const ImagePort& input = inferred_mapping.inputs[i];
    const std::optional<ValueInterval> interval = format::find_input_interval(graph, port);
    if (!interval || !input.has_quantized_storage || input.value_range.limited_range || has_range(port)) continue;
    for (const ValueRange& value_range : kStandardRanges) {
      const double low = (interval->low - value_range.map_sample(0, 0)) / value_range.range;
      const double high = (interval->high - value_range.map_sample(0, 0)) / value_range.range;
      if (std::abs(low) > 0.05 || high < 0.08 || high > 0.97) continue;
      set_range(value_range, MappingBasis::kQuantizers, input.channel_count, port);
      report.notes.push_back("the quantizer of '" + format::to_printable(port.name) + "' clips samples above " +
                             std::to_string(std::lround(100 * high)) + "% of white; quantize it on brighter images");
      break;
    }
  }
}

// The bounds allow for noise below black and above white.
std::optional<ValueRange> find_array_range(ValueInterval interval) {
  for (const ValueRange& value_range : kStandardRanges) {
    const double low = (interval.low - value_range.map_sample(0, 0)) / value_range.range;
    const double high = (interval.high - value_range.map_sample(0, 0)) / value_range.range;
    if (low >= -0.25 && high <= 1.25 && high >= 0.125) return value_range;
  }
  return std::nullopt;
}

// As after tanh or a clamp.
bool is_bounded_by_one(ValueInterval interval) {
  return interval.is_hard_bound && std::abs(interval.low + 1) < 1e-4 && std::abs(interval.high - 1) < 1e-4;
}

ImageMapping infer_prior(Graph& graph, std::optional<ValueInterval> array_interval, converter::Report& report) {
  const bool has_unsigned_quantization = !report.quantizers.empty() && report.quantizers[0].zero_point == 128;
  const ImageMapping quantizer_mapping = format::infer_mapping_from_quantizers(graph, has_unsigned_quantization);
  detect_dark_calibration(graph, quantizer_mapping, report);
  Port& first_input = graph.inputs[0];
  if (has_range(first_input) || !format::is_image_port(graph, first_input) ||
      format::find_input_interval(graph, first_input))
    array_interval.reset();
  if (const auto value_range = array_interval ? find_array_range(*array_interval) : std::nullopt) {
    set_range(*value_range, MappingBasis::kExampleArrays, quantizer_mapping.inputs[0].channel_count, first_input);
    array_interval.reset();
  }

  ImageMapping prior = format::infer_mapping_from_quantizers(graph, has_unsigned_quantization);
  const auto copy_basis = [](const std::vector<Port>& ports, std::vector<ImagePort>& image_ports) {
    for (size_t i = 0; i < ports.size(); ++i) {
      if (has_range(ports[i])) image_ports[i].basis = ports[i].image.basis;
    }
  };
  copy_basis(graph.inputs, prior.inputs);
  copy_basis(graph.outputs, prior.outputs);
  if (array_interval) {
    prior.inputs[0].basis = MappingBasis::kExampleArrays;
    prior.inputs[0].error_message = format::format_unknown_mapping(
        first_input, "the example arrays span " + format::format_interval(array_interval->low, array_interval->high),
        "the --input-range, --input-mean and --input-deviation that it was trained with");
  }

  const std::vector<ValueInterval> intervals = format::compute_output_intervals(graph, {});
  const auto make_signed = [](ImagePort& port, MappingBasis basis) {
    port.value_range = {kMinusOneToOne.range, kMinusOneToOne.mean, kMinusOneToOne.stddev,
                        port.value_range.limited_range};
    port.basis = basis;
  };
  for (size_t i = 0; i < intervals.size(); ++i) {
    if (!is_bounded_by_one(intervals[i]) || has_range(graph.outputs[i])) continue;
    make_signed(prior.outputs[i], MappingBasis::kQuantizers);
    for (ImagePort& input : prior.inputs) {
      const bool matches_output = i == 0 && input.channel_count == prior.inputs[prior.image_input_index].channel_count;
      if (matches_output && input.basis == MappingBasis::kAssumed) make_signed(input, MappingBasis::kAssumed);
    }
  }
  return prior;
}

// ---- Evidence from test images ----

// A pair of value ranges, and the metrics of the model's output under it.
struct Candidate {
  ValueRange input;
  ValueRange output;
  ImageMetrics metrics;

  bool is_in_range() const { return metrics.clipping_ratio < 0.4; }
  bool is_plausible() const {
    return is_in_range() && metrics.coarse_contrast > 0.03 && metrics.saturated_fraction < 0.5;
  }
};

struct Decision {
  Candidate candidate;
  bool supports_input = false;
  bool supports_output = supports_input;
};

// Chooses the ranges of the image input and of one output.
class RangeSearch {
 public:
  struct PortState {
    ImagePort prior;
    bool is_unspecified = false;
    bool has_symmetric_quantizer = false;
  };

  RangeSearch(ModelProbe& probe, PortState input, PortState output)
      : probe_(probe), input_(std::move(input)), output_(std::move(output)) {}

  // Returns nullopt if no candidate gives a plausible image.
  std::optional<Decision> select_ranges() {
    const std::vector<ValueRange> input_ranges = list_ranges(input_);
    evaluate_input_range(input_ranges[0]);
    assert(!candidates_.empty());
    const Candidate prior = candidates_[0];
    const bool has_prior =
        (input_.prior.error_message.empty() || !input_.is_unspecified) && output_.prior.error_message.empty();
    if (has_prior && beats_baseline(prior)) return resolve_sign({prior, true});
    for (size_t i = 1; i < input_ranges.size(); ++i) evaluate_input_range(input_ranges[i]);

    if (const Candidate* best_candidate = find_better_than(prior, has_prior))
      return resolve_sign({*best_candidate, true});
    if (has_prior && prior.is_plausible()) return resolve_sign({prior, is_unique_best(prior)});
    if (const Candidate* plausible_candidate = find_plausible(prior))
      return Decision{*plausible_candidate, false, true};
    // A mask of the test image may be blank.
    return prior.is_in_range() || probe_.has_arbitrary_input() ? std::optional(Decision{prior}) : std::nullopt;
  }

 private:
  // The prior comes first.
  static std::vector<ValueRange> list_ranges(const PortState& port) {
    std::vector<ValueRange> ranges{port.prior.value_range};
    const auto add_range = [&](ValueRange value_range) {
      value_range.limited_range = ranges[0].limited_range;
      if (port.is_unspecified && !is_same_range(value_range, ranges[0])) ranges.push_back(value_range);
    };
    std::ranges::for_each(kStandardRanges, add_range);
    if (port.prior.channel_count == 3) add_range(kImageNet);
    return ranges;
  }

  void evaluate_input_range(const ValueRange& input) {
    const Raster values = probe_.run_model(input);
    for (const ValueRange& output : list_ranges(output_)) {
      candidates_.push_back({input, output, probe_.compute_metrics(values, output)});
    }
  }

  // Whether the model denoises or upscales better than interpolation does.
  bool beats_baseline(const Candidate& candidate) const {
    return candidate.metrics.error < 0.9 * probe_.get_baseline_error();
  }

  static bool has_low_coarse_error(const Candidate& candidate) { return candidate.metrics.coarse_error < 0.04; }

  const Candidate* find_better_than(const Candidate& prior, bool has_prior) const {
    const Candidate* best_candidate = nullptr;
    for (const Candidate& candidate : candidates_) {
      const bool has_lower_error = beats_baseline(candidate) && 1.4 * candidate.metrics.error < prior.metrics.error;
      // A same-size model may be meant to change tones, with an effect that becomes negligible in a larger range.
      const bool may_be_inactive = !probe_.is_upscaler() && input_.is_unspecified && prior.is_in_range() &&
                                   is_same_range(candidate.input, candidate.output);
      const bool is_closer = !may_be_inactive && 3 * candidate.metrics.coarse_error < prior.metrics.coarse_error &&
                             !has_low_coarse_error(prior);
      if (!has_lower_error && !(has_low_coarse_error(candidate) && (is_closer || !has_prior))) continue;
      // Near ties go to the more common range, which comes earlier.
      if (best_candidate == nullptr || candidate.metrics.error < 0.9 * best_candidate->metrics.error)
        best_candidate = &candidate;
    }
    return best_candidate;
  }

  bool is_unique_best(const Candidate& prior) const {
    return has_low_coarse_error(prior) && std::ranges::none_of(candidates_, [&](const Candidate& alternative) {
             return !is_same_range(alternative.input, prior.input) &&
                    alternative.metrics.error < 1.25 * prior.metrics.error;
           });
  }

  // For a model whose output need not resemble its input, such as a style network. Any noise fits -1..1, so that range
  // requires further evidence.
  const Candidate* find_plausible(const Candidate& prior) const {
    const auto find_candidate = [&](const ValueRange& input, const ValueRange& output) -> const Candidate* {
      const auto match = std::ranges::find_if(candidates_, [&](const Candidate& candidate) {
        return is_same_range(candidate.input, input) && is_same_range(candidate.output, output) &&
               candidate.is_plausible();
      });
      return match != candidates_.end() ? &*match : nullptr;
    };
    const bool supports_images = input_.prior.error_message.empty();
    const bool may_be_0_to_255 = !prior.is_in_range() || is_same_range(prior.output, kZeroTo255);
    if (const Candidate* match = may_be_0_to_255 ? find_candidate(kZeroTo255, kZeroTo255) : nullptr) return match;
    const bool may_be_signed = input_.has_symmetric_quantizer && !prior.is_in_range();
    if (const Candidate* match = may_be_signed ? find_candidate(kMinusOneToOne, kMinusOneToOne) : nullptr) return match;
    if (const Candidate* match = find_candidate(prior.input, kZeroToOne)) return match;
    if (const Candidate* match = find_candidate(prior.input, kZeroTo255)) return match;
    return !supports_images || is_same_range(prior.input, kMinusOneToOne) ? find_candidate(prior.input, kMinusOneToOne)
                                                                          : nullptr;
  }

  // A model trained on -1..1 also works on 0..1, which is a bright image to it. It is identified by an equally low
  // error on -1..0 and a higher one on 1..2. Equal errors on all three ranges are inconclusive.
  Decision resolve_sign(Decision decision) {
    const Candidate& unit_candidate = decision.candidate;
    const bool is_unit =
        is_same_range(unit_candidate.input, kZeroToOne) && is_same_range(unit_candidate.output, kZeroToOne);
    if (!is_unit || !input_.is_unspecified || !output_.is_unspecified || unit_candidate.input.limited_range ||
        unit_candidate.metrics.coarse_error > 0.1) {
      return decision;
    }
    const auto evaluate_range = [&](const ValueRange& value_range) {
      return Candidate{value_range, value_range, probe_.compute_metrics(probe_.run_model(value_range), value_range)};
    };
    const double error = unit_candidate.metrics.error;
    const double error_below = evaluate_range(make_value_range(-1, 0)).metrics.error;
    if (error_below > 1.1 * error) return decision;
    const double error_above = evaluate_range(make_value_range(1, 2)).metrics.error;
    const Candidate signed_candidate = evaluate_range(kMinusOneToOne);
    const bool is_centered_on_zero = error_above > 1.02 * std::max(error, error_below);
    if (is_centered_on_zero && (error_above > 1.25 * error || signed_candidate.metrics.error < 0.95 * error)) {
      return {signed_candidate, true};
    }
    return {unit_candidate, false};
  }

  ModelProbe& probe_;
  PortState input_;
  PortState output_;
  std::vector<Candidate> candidates_;
};

void apply_range(const ValueRange& value_range, bool has_evidence, ImagePort& port) {
  const bool is_changed = !is_same_range(value_range, port.value_range);
  if (!has_evidence && !is_changed) return;
  if (is_changed || port.basis == MappingBasis::kAssumed) port.basis = MappingBasis::kTestImages;
  port.value_range = value_range;
  port.error_message.clear();
}

// Symmetric quantization gives the same parameters for 0..1 and for -1..1.
bool has_symmetric_quantizer(const Graph& graph, const Port& input) {
  const std::optional<ValueInterval> interval = format::find_input_interval(graph, input);
  return interval && std::abs(interval->low + interval->high) <= 0.02 * interval->high;
}

// `selects_input_range` is set for the first image output. Later outputs use the input range that it selected.
void probe_output(const Graph& graph, size_t output_index, bool selects_input_range, int32_t thread_count,
                  ImageMapping& mapping) {
  assert(output_index < mapping.outputs.size() && mapping.image_input_index < mapping.inputs.size());
  const Port& input_port = graph.inputs[mapping.image_input_index];
  const Port& output_port = graph.outputs[output_index];
  ImagePort& input = mapping.inputs[mapping.image_input_index];
  ImagePort& output = mapping.outputs[output_index];
  const bool is_input_rejected = !input.error_message.empty() && input.basis != MappingBasis::kAssumed;
  const bool is_input_unspecified =
      selects_input_range && !has_range(input_port) && !is_input_rejected && format::is_image_port(graph, input_port);
  if (!is_input_unspecified && has_range(output_port)) return;
  const bool is_symmetric = has_symmetric_quantizer(graph, input_port);
  if (is_input_unspecified && is_symmetric && is_same_range(input.value_range, kZeroToOne))
    input.basis = MappingBasis::kAssumed;
  std::optional<ModelProbe> probe = ModelProbe::create(graph, output_index, thread_count);
  if (!probe) return;

  const std::optional<Decision> decision =
      RangeSearch(*probe, {input, is_input_unspecified, is_symmetric}, {output, !has_range(output_port)})
          .select_ranges();
  if (!decision) {
    if (has_range(output_port) || !output.error_message.empty() || is_input_rejected) return;
    const Raster values = probe->run_model(input.value_range);
    const auto is_less = [](float lhs, float rhs) { return std::strong_order(lhs, rhs) < 0; };
    const auto [low, high] = std::ranges::minmax(values.values, is_less);
    output.error_message = format::format_unknown_mapping(
        output_port,
        "on a test image it spans " + format::format_interval(low, high) + ", and is no image in 0..1, -1..1 or 0..255",
        "the --range, --mean and --deviation that it was trained with, such as --range 1 for 0..1");
    return;
  }
  const auto& [candidate, supports_input, supports_output] = *decision;
  if (!has_range(output_port)) apply_range(candidate.output, supports_output, output);
  if (!is_input_unspecified) return;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (mapping.inputs[i].channel_count != input.channel_count || has_range(graph.inputs[i])) continue;
    if (format::is_image_port(graph, graph.inputs[i])) apply_range(candidate.input, supports_input, mapping.inputs[i]);
  }
}

}  // namespace

ImageMapping decide_value_ranges(Graph& graph, std::optional<ValueInterval> array_interval, int32_t thread_count,
                                 converter::Report& report) {
  ImageMapping mapping = infer_prior(graph, array_interval, report);
  size_t probed_count = 0;
  for (size_t i = 0; i < graph.outputs.size() && probed_count < kMaxProbedOutputs; ++i) {
    if (!format::is_image_port(graph, graph.outputs[i])) continue;
    try {
      probe_output(graph, i, probed_count++ == 0, thread_count, mapping);
    } catch (const std::runtime_error& error) {
      report.notes.push_back(std::string("the value ranges were not checked on test images: ") + error.what());
      break;
    }
  }
  mapping.runs_per_channel = format::should_run_per_channel(graph, mapping);
  return mapping;
}

}  // namespace octavo::mapping
