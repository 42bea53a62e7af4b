// The linear algebra of one block of weights. Matrices are column-major, with one row for each of the block's weights
// and one column for each output.
#pragma once

#include <span>

#include "converter/calibrate/gram_matrix.h"
#include "converter/calibrate/weight_bound.h"

namespace octavo::calibrate {

// The input patches of a block. Row i of `values` is in units of row_units[i] quantization levels.
struct Patches {
  SampleMatrix values;
  std::vector<double> row_units;
  size_t sample_count = 0;  // the remaining columns of the last chunk are zero
};

// For each chunk, the expected minus the actual outputs: kSamplesPerChunk values for each output.
using ErrorChunks = std::vector<std::vector<float>>;

// errors -= weights' * patches
void subtract_products(const std::vector<double>& weights, const Patches& patches, int32_t thread_count,
                       ErrorChunks& errors);

// The mean error of each output.
std::vector<double> compute_mean_errors(const ErrorChunks& errors, size_t sample_count);

// The mean of the patches, and the Cholesky factor of their damped covariance.
struct PatchStatistics {
  std::vector<double> means;
  std::vector<ptrdiff_t> order;  // the pivots; weights are rounded from the last to the first
  std::vector<double> lower;     // the factor, with rows and columns in that order
};

PatchStatistics compute_patch_statistics(const Patches& patches, int32_t thread_count);

// The least-squares change of the weights that minimizes `errors`, shrunk by the fraction that is sampling noise. All
// zeros if there are too few samples.
std::vector<double> refit_weights(const Patches& patches, const PatchStatistics& statistics, const ErrorChunks& errors,
                                  int32_t thread_count);

// The limits on a block's integer weights.
struct BlockLimits {
  const WeightBound& bound;
  std::vector<size_t> weight_indices;      // in `bound`, for each row
  std::span<WeightBound::Budget> budgets;  // for each output; round_weights() updates them
};

// Rounds each column of `weights` to integer multiples of its entry in `scales`, minimizing the squared change of the
// outputs within `limits`, and returns the integers. With searches_scale, each scale is replaced by the smaller one
// that has the minimum error.
std::vector<double> round_weights(const PatchStatistics& statistics, const std::vector<double>& weights,
                                  const BlockLimits& limits, bool searches_scale, int32_t thread_count,
                                  std::span<double> scales);

}  // namespace octavo::calibrate
