#include "converter/calibrate/precision.h"

#include <cassert>
#include <queue>

#include "converter/calibrate/layer.h"
#include "format/limits.h"

namespace octavo::calibrate {
namespace {

using ir::Id;

// By default, upgrades are applied until the estimated error or the relative time reaches its limit.
constexpr double kDefaultMaxError = 1.2e-5;  // 49 dB
constexpr double kDefaultMaxRelativeTime = 1.06;
// A network that is far too slow for video is chosen for its quality, so it gets kExtendedMaxRelativeTime at once.
constexpr double kSlowNetworkMaxError = 3e-6;  // 55 dB
constexpr double kMinSlowMultiplyAddsPerPixel = 3e6;

// The error that remains with a residual, whose scale is 8 times smaller for twice the range.
constexpr double kResidualErrorFraction = 0.15;
// The error of the weights is not measured. It is modeled as this fraction of the mean layer error in every layer.
constexpr double kWeightErrorFraction = 0.1;

constexpr size_t kCopiesPerUpgrade = 8;  // kernels compute at least this many channels at once
constexpr size_t kMaxChannelMultiple = 4;

// The time model, in multiply-adds of a 1x1 layer.
constexpr double kWinogradSpeedup = 3;
constexpr double kTimePerInputValue = 48;
constexpr double kTimePerOutputValue = 64;
constexpr double kTimePerGatheredValue = 64;  // to store a tensor as floats, or to gather and quantize a copy

double count_output_pixels(const ir::Network& network, const Workload& workload, Id id) {
  return workload.multiply_adds.at(id) / static_cast<double>(network[id].as<ir::Conv>()->weights.size());
}

// The time of a convolution is the sum of these three.
struct ConvTime {
  double products;
  double inputs;
  double outputs;
};

ConvTime estimate_conv_time(const ir::Network& network, const Workload& workload, Id id) {
  const ir::Conv& conv = *network[id].as<ir::Conv>();
  const double pixel_count = count_output_pixels(network, workload, id);
  return {workload.multiply_adds.at(id) / (conv.window.y.kernel * conv.window.x.kernel > 1 ? kWinogradSpeedup : 1),
          kTimePerInputValue * pixel_count * network.count_input_channels(id),
          kTimePerOutputValue * pixel_count * network[id].channel_count};
}

// Trained weights have no values for additional channels, and a grouped convolution reads only one tensor.
bool can_extend_precision(const ir::Network& network, Id id) {
  const ir::Conv& conv = *network[id].as<ir::Conv>();
  return conv.group_count == 1 && !conv.has_integer_weights && !has_int8_inputs(network, id) &&
         network.count_input_channels(id) * kMaxChannelMultiple <= format::kMaxChannels &&
         2 * std::ssize(network[id].inputs) <= format::kMaxNodeInputs;
}

}  // namespace

// A tensor whose channels can be split. Times are fractions of the time with 8 bits throughout.
struct PrecisionPlanner::SplitCandidate {
  std::vector<double> channel_errors;  // summed over the consumers
  double consumer_time_per_copy = 0;
  double producer_time_per_copy = HUGE_VAL;  // infinite without an exclusive producer
  double gather_time_per_channel = 0;
};

PrecisionPlanner::PrecisionPlanner(const ir::Network& network, const Workload& workload, bool allows_copies,
                                   const std::vector<CandidateLayer>& candidates)
    : network_(network),
      is_slow_network_(workload.total_multiply_adds >
                       kMinSlowMultiplyAddsPerPixel * static_cast<double>(workload.pixel_count)) {
  double total_time = 0;
  for (const auto& entry : workload.multiply_adds) {
    const ConvTime time = estimate_conv_time(network, workload, entry.first);
    total_time += time.products + time.inputs + time.outputs;
  }
  double weight_error = 0;
  for (const CandidateLayer& candidate : candidates) {
    weight_error += kWeightErrorFraction * candidate.get_error() / static_cast<double>(candidates.size());
  }
  std::map<Id, SplitCandidate> split_candidates;
  for (const CandidateLayer& candidate : candidates) {
    const Id id = candidate.id;
    const double error = candidate.get_error() + weight_error;
    error_ += error;
    if (!can_extend_precision(network, id)) continue;
    const ConvTime time = estimate_conv_time(network, workload, id);
    const double input_time = (time.products + time.inputs) / total_time;
    if (candidate.is_pooled || !allows_copies || find_trained_scale(network, id)) {
      upgrades_.push_back({id, (1 - kResidualErrorFraction) * error, input_time});
      // One value per crop is a poor estimate of a range, and the time for one pixel is negligible.
      if (candidate.is_pooled) apply_upgrade(upgrades_.back());
      continue;
    }
    plan_.splittable_layer_ids.insert(id);
    const int32_t channel_count = network.count_input_channels(id);
    assert(std::ssize(candidate.channel_errors) == channel_count);
    auto error_it = candidate.channel_errors.begin();
    for (const Id input : network[id].inputs) {
      SplitCandidate& split_candidate = split_candidates[input];
      split_candidate.channel_errors.resize(network[input].channel_count);
      for (double& channel_error : split_candidate.channel_errors)
        channel_error += *error_it++ + weight_error / channel_count;
      split_candidate.consumer_time_per_copy += input_time / channel_count;
      split_candidate.gather_time_per_channel =
          kTimePerGatheredValue * count_output_pixels(network, workload, id) / total_time;
    }
  }
  for (auto& [tensor, split_candidate] : split_candidates) {
    if (const std::optional<Id> producer = find_exclusive_producer(network, tensor)) {
      const ConvTime time = estimate_conv_time(network, workload, *producer);
      split_candidate.producer_time_per_copy =
          (time.products + time.outputs) / total_time / network[tensor].channel_count;
    }
    add_split_upgrades(tensor, split_candidate);
  }
  std::stable_sort(upgrades_.begin(), upgrades_.end(),
                   [](const Upgrade& lhs, const Upgrade& rhs) { return lhs.get_efficiency() > rhs.get_efficiency(); });
}

// With n copies, a channel's error is divided by n^2. Each further copy goes to the channel where it removes the most.
// A second tensor has a fixed cost, so an upgrade can be more efficient than its predecessor; the two are then merged.
void PrecisionPlanner::add_split_upgrades(Id tensor, const SplitCandidate& candidate) {
  const size_t channel_count = candidate.channel_errors.size();
  std::vector<int32_t> copy_counts(channel_count, 1);
  std::priority_queue<std::pair<double, int32_t>> next_copies;
  const auto push_next_copy = [&](int32_t c) {
    const double n = copy_counts[c];
    if (n < kMaxCopyCount)
      next_copies.emplace(candidate.channel_errors[c] * (1 / (n * n) - 1 / ((n + 1) * (n + 1))), c);
  };
  for (size_t c = 0; c < channel_count; ++c) push_next_copy(static_cast<int32_t>(c));

  const size_t first_upgrade = upgrades_.size();
  const size_t copies_per_upgrade = std::min(kCopiesPerUpgrade, channel_count);
  double previous_time = 0;
  for (size_t extra_count = copies_per_upgrade; channel_count + extra_count <= kMaxChannelMultiple * channel_count;
       extra_count += copies_per_upgrade) {
    const double producer_time = candidate.producer_time_per_copy * static_cast<double>(extra_count);
    const double gather_time = candidate.gather_time_per_channel * static_cast<double>(channel_count + extra_count);
    const double time =
        candidate.consumer_time_per_copy * static_cast<double>(extra_count) + std::min(producer_time, gather_time);
    Upgrade upgrade{
        .id = tensor, .added_time = time - previous_time, .is_computed_by_producer = producer_time < gather_time};
    previous_time = time;
    for (size_t i = 0; i < copies_per_upgrade; ++i) {
      const auto [removed_error, channel] = next_copies.top();
      next_copies.pop();
      upgrade.removed_error += removed_error;
      upgrade.copied_channels.push_back(channel);
      ++copy_counts[channel];
      push_next_copy(channel);
    }
    for (; upgrades_.size() > first_upgrade && upgrade.get_efficiency() > upgrades_.back().get_efficiency();
         upgrades_.pop_back()) {
      const Upgrade& predecessor = upgrades_.back();
      upgrade.removed_error += predecessor.removed_error;
      upgrade.added_time += predecessor.added_time;
      upgrade.copied_channels.insert(upgrade.copied_channels.end(), predecessor.copied_channels.begin(),
                                     predecessor.copied_channels.end());
    }
    upgrades_.push_back(std::move(upgrade));
  }
}

void PrecisionPlanner::apply_upgrade(Upgrade& upgrade) {
  assert(!upgrade.is_applied);
  if (upgrade.copied_channels.empty()) {
    plan_.residual_layer_ids.insert(upgrade.id);
  } else {
    ChannelSplit& split = plan_.tensor_splits[upgrade.id];
    split.copy_counts.resize(network_[upgrade.id].channel_count, 1);
    for (const int32_t channel : upgrade.copied_channels) ++split.copy_counts[channel];
    split.is_computed_by_producer = upgrade.is_computed_by_producer;
  }
  upgrade.is_applied = true;
  error_ -= upgrade.removed_error;
  relative_time_ += upgrade.added_time;
}

void PrecisionPlanner::apply_default_upgrades() {
  if (is_slow_network_) {
    upgrade_to_error(kSlowNetworkMaxError, kExtendedMaxRelativeTime);
  } else {
    upgrade_to_error(kDefaultMaxError, kDefaultMaxRelativeTime);
  }
}

bool PrecisionPlanner::upgrade_to_error(double max_error, double max_relative_time) {
  bool has_upgraded = false;
  // The later upgrades of a tensor depend on the earlier ones.
  std::set<std::pair<Id, bool>> skipped_targets;
  for (Upgrade& upgrade : upgrades_) {
    if (error_ <= max_error) break;
    const std::pair target(upgrade.id, upgrade.copied_channels.empty());
    if (upgrade.is_applied || skipped_targets.contains(target)) continue;
    if (relative_time_ + upgrade.added_time > max_relative_time) {
      skipped_targets.insert(target);
      continue;
    }
    apply_upgrade(upgrade);
    has_upgraded = true;
  }
  return has_upgraded;
}

}  // namespace octavo::calibrate
