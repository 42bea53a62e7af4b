// How many crops calibration uses and how large its images are, so that time and memory are bounded for any network.
#pragma once

#include <map>

#include "converter/calibrate/sizes.h"

namespace octavo::calibrate {

// The cost of one crop.
struct Workload {
  std::vector<Size> crop_sizes;            // for each input
  size_t pixel_count = 1;                  // of the largest input
  std::map<ir::Id, double> multiply_adds;  // of every convolution
  double total_multiply_adds = 0;
  size_t peak_bytes = 1;  // of the live tensors of one Evaluator
  size_t fit_bytes = 1;   // of the float and the int8 Evaluator together
  size_t output_bytes = 1;

  // The number of crops that can be evaluated within multiply_add_budget.
  double count_crops_within(double multiply_add_budget) const;
};

// Chooses the crop sizes, and measures the cost of one crop.
Workload plan_workload(const ir::Network& network, const SizeFinder& size_finder, int32_t thread_count);

struct Budget {
  size_t range_crop_count = 0;
  size_t max_range_crop_count = 0;  // applies if range_crop_count crops do not cover all examples
  size_t fit_crop_count = 0;
  // Limits on the total of each validation set, and on a single image.
  double validation_pixel_count = 0;
  double generated_validation_pixel_count = 0;
  double max_validation_image_pixel_count = 0;
  // The same limits for the full images that range collection sees if the network has a global reduction.
  double full_image_pixel_count = 0;
  double max_full_image_pixel_count = 0;
};

Budget choose_budget(const Workload& workload);

}  // namespace octavo::calibrate
