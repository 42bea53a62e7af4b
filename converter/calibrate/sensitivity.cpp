// A measurement quantizes the inputs of some layers and runs the rest of the network in float, so measuring each layer
// alone takes time quadratic in the depth. In a large network, consecutive layers are therefore measured as a group.
// The measured error is divided among the group's input channels in proportion to estimate_channel_noise(). Groups are
// smallest at the end of the network, where a measurement is fast and the entire image passes through single tensors.
#include "converter/calibrate/sensitivity.h"

#include <set>

#include "converter/calibrate/evaluator.h"
#include "converter/calibrate/layer.h"
#include "converter/calibrate/noise_gain.h"

namespace octavo::calibrate {
namespace {

using ir::Function;
using ir::Id;
using LayerGroup = std::vector<CandidateLayer*>;

// In multiply-adds.
constexpr double kWeightLoadCost = 500;
constexpr double kMinBudget = 1.5e11;
constexpr double kMaxBudget = 6e11;
constexpr double kBudgetInPasses = 8;

// The groups and their members are in execution order.
std::vector<LayerGroup> form_groups(const ir::Network& network, const Workload& workload, size_t crop_count,
                                    std::vector<CandidateLayer>& candidates) {
  std::map<Id, double> remaining_costs;
  double pass_cost = 0;
  for (auto entry = workload.multiply_adds.rbegin(); entry != workload.multiply_adds.rend(); ++entry) {
    pass_cost += entry->second * crop_count + kWeightLoadCost * network[entry->first].as<ir::Conv>()->weights.size();
    remaining_costs[entry->first] = pass_cost;
  }
  LayerGroup float_candidates;
  double exhaustive_cost = 0;
  for (CandidateLayer& candidate : candidates) {
    if (has_int8_inputs(network, candidate.id)) continue;
    float_candidates.push_back(&candidate);
    exhaustive_cost += remaining_costs[candidate.id];
  }
  // If each group's own layers are this fraction of its measurement's cost, all measurements are within the budget.
  const double budget = std::clamp(kBudgetInPasses * pass_cost, kMinBudget, kMaxBudget);
  const double min_fraction = exhaustive_cost <= budget ? 0 : pass_cost / budget;
  std::vector<LayerGroup> groups;
  double cost_after_group = 0;
  for (size_t end = float_candidates.size(), i = end; i-- > 0;) {
    const double cost = remaining_costs[float_candidates[i]->id];
    // The first layer reads the image, and is unlike those after it.
    if (i > 1 && cost - cost_after_group < min_fraction * cost) continue;
    groups.emplace(groups.begin(), float_candidates.begin() + i, float_candidates.begin() + end);
    end = i;
    cost_after_group = cost;
  }
  return groups;
}

// For each input channel of the layer `id`, its quantization noise in the network's outputs, up to a constant factor.
std::vector<double> estimate_channel_noise(const ir::Network& network, const Workload& workload,
                                           const NetworkStatistics& statistics, Id id,
                                           const std::vector<double>& output_gains) {
  const ir::Conv& conv = *network[id].as<ir::Conv>();
  const double pixel_count = workload.multiply_adds.at(id) / static_cast<double>(conv.weights.size());
  std::vector<double> variances = sum_squared_weights(conv, output_gains);
  auto variance_it = variances.begin();
  for (const Id input : network[id].inputs) {
    for (const ChannelRange& range : statistics.ranges.at(input)) {
      *variance_it++ *= network[input].quantization ? 0 : pixel_count * range.clipped.width() * range.clipped.width();
    }
  }
  return variances;
}

// Rounds one tensor to its quantization levels. It does not clip, because more precision would not reduce that error.
Id add_fake_quantizer(ir::Network& network, Id input, const std::vector<ChannelRange>& ranges) {
  std::vector<double> scales;
  scales.reserve(ranges.size());
  for (const ChannelRange& range : ranges) scales.push_back(range.clipped.width() / 255);
  const Id unrounded_id = add_constant_operation(network, Function::kDivide, input, scales);
  const Id levels_id = network.add_node(ir::Elementwise{Function::kRound}, {unrounded_id}, network[input].channel_count,
                                        network[input].name);
  return add_constant_operation(network, Function::kMultiply, levels_id, scales);
}

}  // namespace

void measure_sensitivities(const ir::Network& network, const std::vector<Batch>& crops, const Workload& workload,
                           int32_t thread_count, const ProgressCallback& progress, NetworkStatistics& statistics) {
  const std::vector<LayerGroup> groups = form_groups(network, workload, crops[0].size(), statistics.candidates);
  const std::vector<std::vector<double>> gains = estimate_noise_gains(network);
  Evaluator evaluator(network, crops, thread_count);
  const std::vector<Batch> expected = Evaluator(evaluator).compute_outputs();
  for (size_t group_index = 0; group_index < groups.size(); ++group_index) {
    std::set<Id> layer_ids;
    double total_variance = 0;
    for (CandidateLayer* candidate : groups[group_index]) {
      layer_ids.insert(candidate->id);
      candidate->channel_errors =
          estimate_channel_noise(network, workload, statistics, candidate->id, gains[candidate->id]);
      total_variance += candidate->get_error();
    }
    const auto quantize_inputs = [&](ir::Network& subgraph, Id original_id, Id copy_id) {
      if (!layer_ids.contains(original_id)) return;
      std::vector<Id> inputs = subgraph[copy_id].inputs;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (subgraph[inputs[i]].quantization) continue;
        inputs[i] = add_fake_quantizer(subgraph, inputs[i], statistics.ranges.at(network[original_id].inputs[i]));
      }
      subgraph.set_inputs(copy_id, inputs);
    };
    evaluator.advance_to(groups[group_index][0]->id);
    const double error =
        statistics.metric.compute_error(expected, Evaluator(evaluator).compute_outputs(quantize_inputs));
    for (CandidateLayer* candidate : groups[group_index]) {
      for (double& channel_error : candidate->channel_errors) {
        channel_error = std::isnormal(total_variance) ? error * (channel_error / total_variance) : 0;
      }
    }
    progress(static_cast<double>(group_index + 1) / static_cast<double>(groups.size()));
  }
}

}  // namespace octavo::calibrate
