// --calibrate and --quantize: connects the user's files and options to converter/calibrate.
#pragma once

#include "converter/calibrate/calibrate.h"
#include "converter/report.h"
#include "converter/tool/conventions.h"
#include "converter/tool/examples.h"
#include "format/image_mapping.h"

namespace octavo::converter {

struct CalibrationOptions {
  std::vector<std::string> paths;
  bool quantize = false;
  std::optional<double> target_psnr;
  double min_psnr = 30;
  bool plain_crops = false;
  std::string save_path;
  std::string report_path;
  int32_t thread_count = 0;
  bool show_progress = true;

  bool is_requested() const { return quantize || !paths.empty(); }
};

struct CalibrationResult {
  calibrate::Calibration calibration;
  // The calibrated ranges are valid only with this mapping, so the file stores it.
  format::ImageMapping image_mapping;
  std::vector<SkippedFile> skipped_files;
};

CalibrationResult run_calibration(const CalibrationOptions& options, const ExampleFiles& files,
                                  const Conventions& conventions, format::Graph source, ir::Network& network,
                                  Report& report);

// Returns an error message if the result fails the quality gate.
std::optional<std::string> check_quality(const calibrate::Calibration& calibration, const CalibrationOptions& options);

// Writes the JSON of --save-calibration.
void save_calibration(const calibrate::Calibration& calibration, const std::string& path);

}  // namespace octavo::converter
