#include "converter/tool/calibration.h"

#include <array>
#include <cmath>
#include <cstdio>

#include "converter/calibrate/dataset.h"
#include "converter/source/attributes.h"
#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/common/json.h"
#include "runtime/tools/common/progress_bar.h"

namespace octavo::converter {
namespace {

using calibrate::Calibration;
using calibrate::Score;

// Generated content is harder than most real images, so it has a lower threshold than --min-psnr.
constexpr double kMinGeneratedPsnr = 25;
// In 8-bit levels. A uniform error of this size has about that PSNR.
constexpr double kMaxColorShift = 14;

std::string format_decibels(double value) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.4g dB", value);
  return text.data();
}

std::string describe_score(const Score& score) {
  return "the PSNR of the int8 model against the float model is only " + format_decibels(*score.psnr) + " on " +
         (score.content ? "generated content of the kind " : "") + source::quote_name(score.name);
}

// The lowest score on generated content, if it is below `min_psnr`.
const Score* find_failing_content(const Calibration& calibration, double min_psnr) {
  const Score* score = calibration.find_lowest_score(Calibration::Scope::kGenerated);
  return score != nullptr && *score->psnr < min_psnr ? score : nullptr;
}

// The range of the first input's values, if the examples are arrays.
std::optional<format::ValueInterval> measure_array_value_range(const SelectedExamples& files,
                                                               const format::Graph& source) {
  if (files.path_lists.empty() || !is_array_file(files.path_lists[0][0])) return std::nullopt;
  const std::optional<calibrate::Interval> range = calibrate::measure_array_range(open_examples(files, source));
  if (!range) return std::nullopt;
  return format::ValueInterval{range->low, range->high};
}

}  // namespace

CalibrationResult run_calibration(const CalibrationOptions& options, const ExampleFiles& files,
                                  const Conventions& conventions, format::Graph source, ir::Network& network,
                                  Report& report) {
  tool::ProgressBar progress_bar(options.show_progress);
  const calibrate::CalibrationSettings settings{
      .thread_count = options.thread_count > 0 ? options.thread_count : octavo_default_threads(),
      .adds_synthetic_crops = !options.plain_crops,
      // --save-calibration describes one int8 weight for each source weight.
      .allows_copies = options.save_path.empty(),
      .target_psnr = options.target_psnr,
      .progress = [&](double fraction) { progress_bar.show_progress(static_cast<float>(fraction), "calibrating"); }};
  const auto print_warning = [&](const std::string& text) { progress_bar.print_line("octavo-convert: " + text); };
  settings.progress(0);
  const SelectedExamples selected_examples =
      select_examples(files, source.inputs.size(), settings.thread_count, report.notes);
  for (const SkippedFile& file : selected_examples.skipped_files) print_warning("skipped a file: " + file.reason);
  format::ImageMapping mapping = decide_image_mapping(conventions, source, report, settings.thread_count,
                                                      measure_array_value_range(selected_examples, source));
  Calibration calibration =
      calibrate::calibrate_network(network, source, open_examples(selected_examples, source), settings);

  if (const Score* score = find_failing_content(calibration, kMinGeneratedPsnr);
      score != nullptr && options.plain_crops) {
    print_warning(describe_score(*score) + "; omit --plain-crops if the model may get such images");
  }
  if (calibration.target && !calibration.target->is_reached()) {
    print_warning("--target-psnr " + format_decibels(calibration.target->target_psnr) +
                  " was not reached: with the maximum precision in every layer, the PSNR is " +
                  format_decibels(calibration.target->psnr));
  }
  return {std::move(calibration), std::move(mapping), selected_examples.skipped_files};
}

std::optional<std::string> check_quality(const Calibration& calibration, const CalibrationOptions& options) {
  if (options.min_psnr <= 0) return std::nullopt;
  const std::string remedy =
      ", so nothing was written. Check --range, --mean and --deviation, see the worst cases with --report, add "
      "--target-psnr, or fine-tune with octavo.prepare_qat. A lower --min-psnr accepts the result";
  if (const Score* score = calibration.find_main_score(); score != nullptr && *score->psnr < options.min_psnr) {
    return describe_score(*score) + ", and --min-psnr requires " + format_decibels(options.min_psnr) + remedy;
  }
  // With --plain-crops the user has declared that other content does not occur.
  const Score* score = find_failing_content(calibration, std::min(kMinGeneratedPsnr, options.min_psnr));
  if (score != nullptr && !options.plain_crops) return describe_score(*score) + remedy;
  const double color_shift = calibration.find_max_color_shift().value_or(0);
  if (color_shift > kMaxColorShift && options.min_psnr >= kMinGeneratedPsnr && !options.plain_crops) {
    return "the int8 model shifts a generated flat color by " + std::to_string(std::lround(color_shift)) +
           " of 255 levels, and the limit is " + std::to_string(std::lround(kMaxColorShift)) + remedy;
  }
  return std::nullopt;
}

void save_calibration(const calibrate::Calibration& calibration, const std::string& path) {
  tool::Json layers = tool::Json::array();
  for (const calibrate::CalibratedLayer& calibrated_layer : calibration.layers) {
    const calibrate::Layer& layer = calibrated_layer.layer;
    layers.push_back({{"name", calibrated_layer.name},
                      {"steps", layer.concatenate_input_scales()},
                      {"zero_points", layer.inputs[0].zero_points},
                      {"wide", layer.has_extended_precision()},
                      {"weights", std::vector<int32_t>(layer.weights.begin(), layer.weights.end())},
                      {"scales", layer.scale},
                      {"biases", layer.bias}});
  }
  const std::string text = layers.dump(-1, ' ', true, tool::Json::error_handler_t::replace);
  io::write_file(path, text.data(), text.size());
}

}  // namespace octavo::converter
