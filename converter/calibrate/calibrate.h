// Quantizes what is still float in a network's convolutions to int8, guided by the user's examples and by generated
// images. docs/quantization.md explains the method.
#pragma once

#include "converter/calibrate/examples.h"
#include "converter/calibrate/layer.h"
#include "converter/calibrate/progress.h"
#include "converter/calibrate/score.h"

namespace octavo::calibrate {

struct CalibrationSettings {
  int32_t thread_count = 1;
  bool adds_synthetic_crops = true;
  bool allows_copies = true;          // see ChannelSplit
  std::optional<double> target_psnr;  // for Calibration::find_main_score()
  ProgressCallback progress = [](double) {};
};

struct CalibratedLayer {
  std::string name;
  Layer layer;
  double error_fraction = 0;  // of the output error with 8-bit inputs in all layers
};

struct TargetResult {
  double target_psnr = 0;
  double default_psnr = 0;   // the main score without a target
  double psnr = 0;           // the final main score
  double relative_time = 1;  // estimated, as a multiple of the time without a target

  bool is_reached() const { return psnr >= target_psnr; }
};

struct Calibration {
  size_t training_example_count = 0;
  size_t validation_example_count = 0;
  size_t crop_count = 0;
  size_t synthetic_crop_count = 0;
  size_t diverged_crop_count = 0;
  Size crop_size;
  std::vector<Score> scores;
  std::optional<TargetResult> target;
  std::vector<CalibratedLayer> layers;

  // The score with the lowest PSNR among the user's examples or among generated content. Null if none.
  enum class Scope : uint8_t { kExamples, kGenerated };
  const Score* find_lowest_score(Scope scope) const;
  // The lowest score of the user's examples, or without any that of generated natural images.
  const Score* find_main_score() const;
  std::optional<double> find_max_color_shift() const;
  // In descending order of error_fraction.
  std::vector<const CalibratedLayer*> sort_layers_by_error() const;
};

// `network` has no transposed convolutions, and `source` is its float conversion. The caller runs
// passes::optimize_network() afterwards. The result does not depend on settings.thread_count.
Calibration calibrate_network(ir::Network& network, const format::Graph& source, const Examples& examples,
                              const CalibrationSettings& settings);

}  // namespace octavo::calibrate
