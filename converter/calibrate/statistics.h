// Range collection: runs the float network on all crops, and keeps only summaries of the tensors to quantize.
#pragma once

#include <numeric>

#include "converter/calibrate/dataset.h"
#include "converter/calibrate/outputs.h"
#include "converter/calibrate/progress.h"
#include "converter/calibrate/ranges.h"

namespace octavo::calibrate {

// A convolution that is not int8 yet.
struct CandidateLayer {
  ir::Id id = 0;
  bool is_pooled = false;  // its input has one pixel, so each crop gave only one value
  // For each channel of the concatenated inputs, the mean squared output error that its quantization causes.
  std::vector<double> channel_errors;

  double get_error() const { return std::accumulate(channel_errors.begin(), channel_errors.end(), 0.0); }
};

struct NetworkStatistics {
  OutputMetric metric;
  std::vector<CandidateLayer> candidates;
  // For the tensors that need a quantizer, and for those that are concatenated with them.
  std::map<ir::Id, std::vector<ChannelRange>> ranges;
  // The crops with a plausible output that are an outlier in no tensor, in order. There is at least one.
  std::vector<size_t> inlier_crop_indices;
  size_t diverged_crop_count = 0;  // synthetic crops that were discarded
};

NetworkStatistics collect_statistics(const ir::Network& network, const Examples& examples, const Dataset& dataset,
                                     const Workload& workload, int32_t thread_count, const ProgressCallback& progress);

}  // namespace octavo::calibrate
