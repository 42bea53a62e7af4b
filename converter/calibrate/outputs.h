// Decides whether an output of the float model is plausible, and measures other outputs against it.
#pragma once

#include "converter/calibrate/examples.h"
#include "converter/calibrate/interval.h"

namespace octavo::calibrate {

// Statistics of the model's outputs on one crop.
struct OutputSummary {
  std::vector<std::vector<Interval>> ranges;  // for each output and channel; infinite if a value is not finite
  // Between the mean colors of the first input and the first output, with white as 1. Infinite unless both are images.
  double color_distance = HUGE_VAL;

  bool is_finite() const;
};

OutputSummary summarize_outputs(const Examples& examples, const std::vector<Batch>& inputs,
                                const std::vector<Batch>& outputs, size_t item_index);

class OutputMetric {
 public:
  // Classifies each output from the float model's results. At least one of `summaries` is finite.
  OutputMetric(const Examples& examples, const std::vector<OutputSummary>& summaries);

  // A float network can diverge on content unlike its training data. An upscaler or a denoiser is judged against its
  // input, and any other network against its own typical range.
  bool is_plausible(const OutputSummary& summary) const;

  // Maps black to 0 and white to 1, or else the ends of the output's typical range. Clamps a restored image to 0..1.
  Image normalize_output(size_t output, Image values) const;

  // The mean squared error of the worst output, after normalization.
  double compute_error(const std::vector<Batch>& expected, const std::vector<Batch>& actual) const;

  bool is_image(size_t output) const { return outputs_[output].is_image; }
  bool is_bgr(size_t output) const { return outputs_[output].mapping.bgr; }

 private:
  struct Output {
    ImageMapping mapping;
    Interval typical_range{0, 1};  // normalized
    bool is_image = false;
    bool reproduces_input = false;
  };

  std::vector<Output> outputs_;
};

double convert_to_psnr(double mean_squared_error);

}  // namespace octavo::calibrate
