// Chooses the channels and layers that get more than 8 bits, at the cost of run time.
#pragma once

#include <set>

#include "converter/calibrate/channel_split.h"
#include "converter/calibrate/statistics.h"

namespace octavo::calibrate {

// The most that default settings spend, as a multiple of the run time with 8 bits throughout.
inline constexpr double kExtendedMaxRelativeTime = 1.3;

struct PrecisionPlan {
  std::set<ir::Id> residual_layer_ids;
  // All layers that can read split channels get the same split of a tensor, so that it is quantized only once.
  std::set<ir::Id> splittable_layer_ids;
  std::map<ir::Id, ChannelSplit> tensor_splits;
};

// A greedy knapsack: upgrades are applied in descending order of removed error per added time.
class PrecisionPlanner {
 public:
  PrecisionPlanner(const ir::Network& network, const Workload& workload, bool allows_copies,
                   const std::vector<CandidateLayer>& candidates);

  // Applies the upgrades that fit the default time budget.
  void apply_default_upgrades();

  // Applies upgrades until estimate_error() is at most max_error, skipping those that would raise
  // estimate_relative_time() above max_relative_time. Returns whether any was applied.
  bool upgrade_to_error(double max_error, double max_relative_time);

  bool is_slow_network() const { return is_slow_network_; }
  const PrecisionPlan& plan() const { return plan_; }
  // The mean squared error of the outputs.
  double estimate_error() const { return error_; }
  // The run time, as a multiple of that with 8 bits throughout.
  double estimate_relative_time() const { return relative_time_; }

 private:
  // Either a residual for the layer `id`, or more copies of channels of the tensor `id`.
  struct Upgrade {
    ir::Id id = 0;
    double removed_error = 0;
    double added_time = 0;
    std::vector<int32_t> copied_channels;  // empty for a residual
    bool is_computed_by_producer = false;
    bool is_applied = false;

    double get_efficiency() const { return removed_error / added_time; }
  };
  struct SplitCandidate;

  void add_split_upgrades(ir::Id tensor, const SplitCandidate& candidate);
  void apply_upgrade(Upgrade& upgrade);

  const ir::Network& network_;
  bool is_slow_network_;
  std::vector<Upgrade> upgrades_;  // in descending order of efficiency
  PrecisionPlan plan_;
  double error_ = 0;
  double relative_time_ = 1;
};

}  // namespace octavo::calibrate
