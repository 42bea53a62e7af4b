// Runs a model on a small test image, and measures how much one output resembles an image.
#pragma once

#include <optional>
#include <vector>

#include "converter/mapping/test_scene.h"
#include "format/graph.h"
#include "format/image_size.h"
#include "octavo/octavo.hpp"

namespace octavo::mapping {

// Metrics of an output, interpreted in some value range and normalized so that black..white is 0..1.
struct ImageMetrics {
  double error = 0;               // RMS difference from the ground truth
  double coarse_error = 0;        // the same for the means of blocks, which ignores noise and sharpness
  double coarse_contrast = 0;     // standard deviation of the means of blocks
  double clipping_ratio = 0;      // RMS of the part outside black..white, over the standard deviation
  double saturated_fraction = 0;  // of the samples that are at or beyond black or white
};

// The test image is the scene at the input's resolution, with noise unless the model is an upscaler. The ground truth
// is the clean scene at the output's resolution.
class ModelProbe {
 public:
  // Returns nullopt if every valid size exceeds the cost limit. Throws an Exception if the runtime rejects the model.
  static std::optional<ModelProbe> create(const format::Graph& graph, size_t output_index, int32_t thread_count);

  // The output's real values for the test image in `value_range`. Every spatial input with the image input's channel
  // count receives the test image.
  Raster run_model(const format::ValueRange& value_range);
  ImageMetrics compute_metrics(const Raster& output, const format::ValueRange& value_range) const;

  // The error of a model that only interpolates its input.
  double get_baseline_error() const { return baseline_error_; }
  bool is_upscaler() const { return ground_truth_.size.x > image_.size.x; }
  // Whether some input gets arbitrary values in place of the test image.
  bool has_arbitrary_input() const;

 private:
  struct Input {
    format::Size size;
    bool is_image_input = false;
  };

  ModelProbe(const format::Graph& graph, const format::ImageSizeRule& size, int32_t thread_count);
  Raster fill_input(size_t index, const format::ValueRange& value_range) const;

  Model model_;
  Context context_;
  std::vector<Input> inputs_;
  format::Size margin_;
  Raster image_;
  Raster ground_truth_;
  double baseline_error_ = 0;
};

}  // namespace octavo::mapping
