#include "converter/tool/calibration_summary.h"

#include <algorithm>

#include "converter/source/attributes.h"
#include "format/text.h"

namespace octavo::converter {
namespace {

using calibrate::Calibration;
using calibrate::Score;
using source::quote_name;
using tool::Json;

constexpr size_t kKindsPerLine = 5;

size_t count_extended_precision_layers(const Calibration& calibration) {
  return std::count_if(calibration.layers.begin(), calibration.layers.end(),
                       [](const calibrate::CalibratedLayer& layer) { return layer.layer.has_extended_precision(); });
}

void print_example_scores(const Calibration& calibration, bool verbose) {
  const Score* min_score = calibration.find_lowest_score(Calibration::Scope::kExamples);
  if (min_score == nullptr) return;
  std::printf("PSNR against the float model: %.1f dB at worst, on %zu validation image(s)\n", *min_score->psnr,
              calibration.validation_example_count);
  for (const Score& score : calibration.scores) {
    if (score.content || !(verbose || &score == min_score)) continue;
    std::printf("  %.1f dB on %s at %s\n", *score.psnr, quote_name(score.name).c_str(),
                format::format_size(score.input_size).c_str());
  }
}

void print_generated_scores(const Calibration& calibration) {
  size_t score_count = 0;
  for (const Score& score : calibration.scores) {
    if (!score.content) continue;
    if (score_count == 0) std::printf("PSNR against the float model on generated content, in dB:");
    std::printf("%s%s ", score_count++ % kKindsPerLine == 0 ? "\n  " : ", ", score.name.c_str());
    if (score.psnr) {
      std::printf("%.1f", *score.psnr);
    } else {
      std::printf("(float diverges)");
    }
  }
  if (score_count > 0) std::puts("");
  if (const std::optional<double> shift = calibration.find_max_color_shift()) {
    std::printf("Largest shift of a flat color: %.1f of 255 levels\n", *shift);
  }
}

void print_layers(const Calibration& calibration, bool verbose) {
  const std::vector<const calibrate::CalibratedLayer*> layers = calibration.sort_layers_by_error();
  for (size_t i = 0; i < layers.size() && (verbose || i == 0); ++i) {
    std::printf("%s at 8 bits: %s, %.0f%% of the error%s\n", i == 0 ? "Costs most" : "Next",
                quote_name(layers[i]->name).c_str(), 100 * layers[i]->error_fraction,
                layers[i]->layer.has_extended_precision() ? ", now wide" : "");
  }
  if (const size_t layer_count = count_extended_precision_layers(calibration); layer_count > 0) {
    std::printf("Wider than 8 bits: %zu of %zu convolutions\n", layer_count, layers.size());
  }
  if (const std::optional<calibrate::TargetResult>& target = calibration.target) {
    std::printf("Target of %g dB %s: the PSNR went from %.1f to %.1f dB, for about %.2f times the run time\n",
                target->target_psnr, target->is_reached() ? "reached" : "NOT reached", target->default_psnr,
                target->psnr, target->relative_time);
  }
}

Json convert_to_json(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

}  // namespace

void print_calibration(const CalibrationResult& result, bool verbose) {
  const Calibration& calibration = result.calibration;
  std::printf("Calibrated %zu convolutions on %zu crops of %s from %zu given image(s); %zu crops are synthetic\n",
              calibration.layers.size(), calibration.crop_count, format::format_size(calibration.crop_size).c_str(),
              calibration.training_example_count, calibration.synthetic_crop_count);
  if (calibration.diverged_crop_count > 0) {
    std::printf("The float model diverges on %zu synthetic crop(s), which were left out\n",
                calibration.diverged_crop_count);
  }
  if (const std::vector<SkippedFile>& skipped_files = result.skipped_files; !skipped_files.empty()) {
    std::printf("Skipped %zu blank or unreadable file(s): %s%s\n", skipped_files.size(),
                quote_name(skipped_files[0].path).c_str(), skipped_files.size() > 1 ? ", ..." : "");
  }
  print_example_scores(calibration, verbose);
  print_generated_scores(calibration);
  print_layers(calibration, verbose);
}

Json describe_calibration(const CalibrationResult& result) {
  const Calibration& calibration = result.calibration;
  Json layers = Json::array();
  for (const calibrate::CalibratedLayer* layer : calibration.sort_layers_by_error()) {
    layers.push_back({{"name", layer->name},
                      {"error_share", layer->error_fraction},
                      {"wide", layer->layer.has_extended_precision()}});
  }
  Json validation = Json::array();
  Json content = Json::object();
  for (const Score& score : calibration.scores) {
    if (score.content) {
      content[score.name] = convert_to_json(score.psnr);
    } else {
      validation.push_back({{"name", score.name},
                            {"width", score.input_size.x},
                            {"height", score.input_size.y},
                            {"psnr", convert_to_json(score.psnr)}});
    }
  }
  Json skipped_files = Json::array();
  for (const SkippedFile& file : result.skipped_files) {
    skipped_files.push_back({{"path", file.path}, {"reason", file.reason}});
  }
  Json target;
  if (calibration.target) {
    target = {{"psnr", calibration.target->target_psnr},
              {"reached", calibration.target->is_reached()},
              {"relative_time", calibration.target->relative_time}};
  }
  const Score* main_score = calibration.find_main_score();
  return {{"psnr", main_score != nullptr ? convert_to_json(main_score->psnr) : Json()},
          {"validation", validation},
          {"content", content},
          {"color_shift", convert_to_json(calibration.find_max_color_shift())},
          {"target", target},
          {"pictures", calibration.training_example_count + calibration.validation_example_count},
          {"held_back", calibration.validation_example_count},
          {"skipped", skipped_files},
          {"crops", calibration.crop_count},
          {"synthetic_crops", calibration.synthetic_crop_count},
          {"diverged_crops", calibration.diverged_crop_count},
          {"layers", layers}};
}

}  // namespace octavo::converter
