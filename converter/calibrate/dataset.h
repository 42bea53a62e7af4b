// Decides which crops and images calibration and validation use.
#pragma once

#include "converter/calibrate/budget.h"
#include "converter/calibrate/examples.h"
#include "converter/calibrate/interval.h"
#include "converter/calibrate/sizes.h"
#include "converter/calibrate/synthetic.h"

namespace octavo::calibrate {

struct ValidationCase {
  std::string name;                    // of the user's file, or of the generated content
  std::optional<ContentKind> content;  // set for generated content
  std::vector<Batch> inputs;
};

struct Dataset {
  // For each input: crop_count crops of one size, then any full images. Every prefix has the same content mix.
  std::vector<Batch> inputs;
  std::vector<bool> is_synthetic;   // generated or augmented
  std::vector<double> fit_weights;  // the relative number of samples that the weight fit takes
  size_t crop_count = 0;
  std::vector<ValidationCase> validation;  // has no example and no seed in common with `inputs`
  size_t training_example_count = 0;
  size_t validation_example_count = 0;
};

struct DatasetOptions {
  bool adds_synthetic_crops = true;
  bool adds_full_images = false;
  int32_t thread_count = 1;
};

// Throws if the examples are too few, too small or blank.
Dataset make_dataset(const Examples& examples, const SizeFinder& size_finder, const Workload& workload,
                     const DatasetOptions& options);

// The range of the first input's values in a few examples, or nullopt if the examples are images.
std::optional<Interval> measure_array_range(const Examples& examples);

}  // namespace octavo::calibrate
