#include "converter/calibrate/calibrate.h"

#include "converter/calibrate/attention.h"
#include "converter/calibrate/precision.h"
#include "converter/calibrate/quantizers.h"
#include "converter/calibrate/sensitivity.h"
#include "converter/calibrate/validation.h"
#include "converter/calibrate/weights.h"
#include "converter/passes/passes.h"

namespace octavo::calibrate {
namespace {

using ir::Id;

constexpr size_t kSensitivityCropCount = 8;
// Each round fits the weights again. The last applies all upgrades.
constexpr int kMaxTargetRounds = 5;
constexpr double kTargetMarginDb = 0.3;
// Below this main score, quantization noise is visible on sharp graphics, which score about 3 dB less.
constexpr double kDefaultTargetPsnr = 43;

// passes::optimize_network() inserts them again where they are still needed.
void remove_float_conversions(ir::Network& network) {
  network.apply_rule([](ir::Network& graph, Id id) {
    return graph[id].is(ir::Function::kToFloat) ? std::optional(graph[id].inputs[0]) : std::nullopt;
  });
}

// Global pools, the norms over pixels and channel attention over the image make every value depend on the size of the
// image.
bool has_global_reduction(const ir::Network& network) {
  for (Id id = 0; id < network.size(); ++id) {
    if (network[id].as<format::CellPool>() != nullptr || network[id].as<ir::GlobalPool>() != nullptr) return true;
    const auto* attention = network[id].as<ir::ChannelAttention>();
    if (attention != nullptr && attention->grouping == ir::ChannelAttention::Grouping::kPhases) return true;
  }
  return false;
}

class Calibrator {
 public:
  // `network` is quantized, and the result is validated against exact_network.
  Calibrator(const ir::Network& network, const ir::Network& exact_network, const SizeFinder& size_finder,
             const Examples& examples, const CalibrationSettings& settings)
      : network_(network),
        exact_network_(exact_network),
        examples_(examples),
        settings_(settings),
        workload_(plan_workload(network, size_finder, settings.thread_count)),
        dataset_(make_dataset(examples, size_finder, workload_,
                              {settings.adds_synthetic_crops, has_global_reduction(network), settings.thread_count})),
        statistics_(collect_statistics(network, examples, dataset_, workload_, settings.thread_count,
                                       make_stage_callback(0.02, 0.35))),
        fit_crop_count_(choose_budget(workload_).fit_crop_count) {
    result_.training_example_count = dataset_.training_example_count;
    result_.validation_example_count = dataset_.validation_example_count;
    result_.crop_count = dataset_.is_synthetic.size();
    result_.synthetic_crop_count = std::count(dataset_.is_synthetic.begin(), dataset_.is_synthetic.end(), true);
    result_.diverged_crop_count = statistics_.diverged_crop_count;
    result_.crop_size = workload_.crop_sizes[0];
  }

  std::pair<ir::Network, Calibration> quantize_network() && {
    measure_sensitivities(network_, select_crops(std::min(kSensitivityCropCount, fit_crop_count_)), workload_,
                          settings_.thread_count, make_stage_callback(0.35, 0.45), statistics_);
    PrecisionPlanner planner(network_, workload_, settings_.allows_copies, statistics_.candidates);
    planner.apply_default_upgrades();
    fit_and_validate(planner.plan());
    // Fitting a slow network again would take minutes.
    if (!planner.is_slow_network()) raise_precision_to_target(kDefaultTargetPsnr, kExtendedMaxRelativeTime, planner);
    if (settings_.target_psnr) {
      const double default_psnr = get_main_psnr();
      const double default_time = planner.estimate_relative_time();
      raise_precision_to_target(*settings_.target_psnr, HUGE_VAL, planner);
      result_.target = {*settings_.target_psnr, default_psnr, get_main_psnr(),
                        planner.estimate_relative_time() / default_time};
    }
    return {std::move(quantized_network_), std::move(result_)};
  }

 private:
  ProgressCallback make_stage_callback(double begin_fraction, double end_fraction) const {
    return [this, begin_fraction, end_fraction](double fraction_done) {
      settings_.progress(begin_fraction + (end_fraction - begin_fraction) * fraction_done);
    };
  }

  std::vector<size_t> list_crop_indices(size_t max_count) const {
    std::vector<size_t> crop_indices = statistics_.inlier_crop_indices;
    crop_indices.resize(std::min(crop_indices.size(), max_count));
    return crop_indices;
  }

  std::vector<Batch> select_crops(size_t max_count) const {
    return select_items(dataset_.inputs, list_crop_indices(max_count));
  }

  double get_main_psnr() const {
    const Score* score = result_.find_main_score();
    return score != nullptr ? *score->psnr : 0;
  }

  // The planner's estimate is from other images, so only its change in dB is used, and a round may miss the target.
  void raise_precision_to_target(double target_psnr, double max_relative_time, PrecisionPlanner& planner) {
    double gain_correction = 1;  // dB of the estimate for each measured dB
    for (int round_number = 1; round_number <= kMaxTargetRounds && get_main_psnr() < target_psnr; ++round_number) {
      const double psnr = get_main_psnr();
      const double error = planner.estimate_error();
      const double gain = gain_correction * (target_psnr + kTargetMarginDb - psnr);
      const double max_error = round_number == kMaxTargetRounds ? 0 : error * std::pow(10, -gain / 10);
      if (!planner.upgrade_to_error(max_error, max_relative_time)) break;
      fit_and_validate(planner.plan());
      const double estimated_gain = 10 * std::log10(error / planner.estimate_error());
      gain_correction = std::max(estimated_gain / std::max(get_main_psnr() - psnr, estimated_gain / 4), 1.0);
    }
  }

  void fit_and_validate(const PrecisionPlan& plan) {
    result_.layers.clear();
    quantized_network_ = {};
    std::vector<Layer> layers = choose_quantizers(network_, statistics_, plan, result_.synthetic_crop_count > 0);
    fit_layers(layers, make_stage_callback(0.45, 0.85));
    quantized_network_ = network_;
    double total_error = 0;
    for (const CandidateLayer& candidate : statistics_.candidates) total_error += candidate.get_error();
    for (size_t i = 0; i < layers.size(); ++i) {
      const Id id = layers[i].id;
      install_layer(layers[i], quantized_network_, id);
      const double fraction = total_error > 0 ? statistics_.candidates[i].get_error() / total_error : 0;
      result_.layers.push_back({network_[id].name, std::move(layers[i]), fraction});
    }
    for (Id id = 0; id < network_.size(); ++id) install_attention(quantized_network_, id, id);
    quantized_network_.prune_and_sort();

    const Evaluator::Runner float_network = Evaluator::compile_network(exact_network_, settings_.thread_count);
    const Evaluator::Runner int8_network = Evaluator::compile_network(quantized_network_, settings_.thread_count);
    result_.scores.clear();
    const ProgressCallback progress = make_stage_callback(0.85, 1);
    for (const ValidationCase& validation_case : dataset_.validation) {
      progress(static_cast<double>(result_.scores.size()) / static_cast<double>(dataset_.validation.size()));
      result_.scores.push_back(score_case(validation_case, examples_, statistics_.metric, float_network, int8_network));
    }
  }

  void install_attention(ir::Network& target, Id original_id, Id copy_id) const {
    if (is_float_attention(network_, original_id))
      quantize_attention_inputs(network_, original_id, statistics_, target, copy_id);
  }

  // Evaluates the float and the int8 network in lockstep, and fits each layer just before the int8 network runs it.
  void fit_layers(std::vector<Layer>& layers, const ProgressCallback& progress) const {
    Sampling sampling{compute_max_sample_count(network_, layers)};
    for (const size_t crop_index : list_crop_indices(fit_crop_count_))
      sampling.crop_weights.push_back(dataset_.fit_weights[crop_index]);
    Evaluator float_evaluator(network_, select_crops(fit_crop_count_), settings_.thread_count);
    Evaluator int8_evaluator = float_evaluator;
    const Layer* previous_layer = nullptr;
    const auto install_previous = [&](ir::Network& subgraph, Id original_id, Id copy_id) {
      if (previous_layer != nullptr && original_id == previous_layer->id)
        install_layer(*previous_layer, subgraph, copy_id);
      install_attention(subgraph, original_id, copy_id);
    };
    double completed_multiply_adds = 0;
    for (Layer& layer : layers) {
      const ir::Node& node = network_[layer.id];
      const ir::Conv& conv = *node.as<ir::Conv>();
      int8_evaluator.advance_to(layer.id, install_previous);
      if (conv.has_integer_weights) {
        copy_trained_weights(conv, layer);
      } else {
        float_evaluator.advance_to(layer.id + 1);
        std::vector<Batch> inputs;
        inputs.reserve(node.inputs.size());
        for (const Id input : node.inputs) inputs.push_back(int8_evaluator[input]);
        fit_weights(conv, inputs, float_evaluator[layer.id], sampling, settings_.thread_count, layer);
      }
      previous_layer = &layer;
      completed_multiply_adds += workload_.multiply_adds.at(layer.id);
      progress(completed_multiply_adds / workload_.total_multiply_adds);
    }
  }

  const ir::Network& network_;
  const ir::Network& exact_network_;
  const Examples& examples_;
  const CalibrationSettings& settings_;
  Workload workload_;
  Dataset dataset_;
  NetworkStatistics statistics_;
  size_t fit_crop_count_;
  ir::Network quantized_network_;
  Calibration result_;
};

}  // namespace

const Score* Calibration::find_lowest_score(Scope scope) const {
  const Score* lowest_score = nullptr;
  for (const Score& score : scores) {
    if (!score.psnr || scope != (score.content ? Scope::kGenerated : Scope::kExamples)) continue;
    if (lowest_score == nullptr || score.psnr < lowest_score->psnr) lowest_score = &score;
  }
  return lowest_score;
}

const Score* Calibration::find_main_score() const {
  if (const Score* score = find_lowest_score(Scope::kExamples)) return score;
  for (const Score& score : scores) {
    if (score.content == ContentKind::kNatural && score.psnr) return &score;
  }
  return find_lowest_score(Scope::kGenerated);
}

std::optional<double> Calibration::find_max_color_shift() const {
  std::optional<double> shift;
  for (const Score& score : scores) shift = std::max(shift, score.color_shift);
  return shift;
}

std::vector<const CalibratedLayer*> Calibration::sort_layers_by_error() const {
  std::vector<const CalibratedLayer*> sorted_layers;
  sorted_layers.reserve(layers.size());
  for (const CalibratedLayer& layer : layers) sorted_layers.push_back(&layer);
  std::stable_sort(sorted_layers.begin(), sorted_layers.end(),
                   [](auto* a, auto* b) { return a->error_fraction > b->error_fraction; });
  return sorted_layers;
}

Calibration calibrate_network(ir::Network& network, const format::Graph& source, const Examples& examples,
                              const CalibrationSettings& settings) {
  remove_float_conversions(network);
  std::optional<ir::Network> exact_network = network;
  if (network.apply_rule(passes::approximate_gelu) == 0) exact_network.reset();
  const SizeFinder size_finder(network, source, examples);
  auto [quantized_network, calibration] =
      Calibrator(network, exact_network ? *exact_network : network, size_finder, examples, settings).quantize_network();
  network = std::move(quantized_network);
  return std::move(calibration);
}

}  // namespace octavo::calibrate
