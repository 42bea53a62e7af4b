#include "converter/calibrate/statistics.h"

#include <atomic>

#include "converter/calibrate/attention.h"
#include "converter/calibrate/evaluator.h"
#include "converter/calibrate/layer.h"
#include "converter/source/attributes.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

using ir::Id;

// A crop is an outlier in a tensor if its magnitude exceeds this multiple of the upper quartile of all crops. The
// user's examples have the higher limit, and so do pooled tensors, which vary more and are quantized with more bits.
constexpr double kSyntheticOutlierRatio = 3;
constexpr double kExampleOutlierRatio = 6;

struct Observations {
  std::map<Id, std::vector<TensorSummary>> tensors;  // for each crop
  std::vector<OutputSummary> outputs;
};

// One thread evaluates a chunk of consecutive crops together, which amortizes the compilation of each layer.
std::vector<std::vector<size_t>> split_into_chunks(const Dataset& dataset, size_t crops_per_chunk) {
  std::vector<std::vector<size_t>> chunks;
  for (size_t crop_index = 0; crop_index < dataset.is_synthetic.size(); ++crop_index) {
    if (crop_index % crops_per_chunk == 0 || crop_index >= dataset.crop_count) chunks.emplace_back();
    chunks.back().push_back(crop_index);
  }
  return chunks;
}

Observations observe_network(const ir::Network& network, const std::vector<CandidateLayer>& candidates,
                             const Examples& examples, const Dataset& dataset, const Workload& workload,
                             int32_t thread_count, const ProgressCallback& progress) {
  constexpr size_t kChunkBytes = 200 << 20;
  constexpr size_t kMaxCropsPerChunk = 12;
  constexpr int32_t kMaxChunksInMemory = 5;
  const size_t crop_count = dataset.is_synthetic.size();
  Observations observations{.outputs = std::vector<OutputSummary>(crop_count)};
  std::map<Id, std::vector<Id>> tensors_by_consumer;
  const auto observe_inputs = [&](Id consumer_id) {
    for (const Id input : network[consumer_id].inputs) {
      const bool is_new = observations.tensors.try_emplace(input, crop_count).second;
      if (is_new) tensors_by_consumer[consumer_id].push_back(input);
    }
  };
  for (const CandidateLayer& candidate : candidates) {
    if (!has_int8_inputs(network, candidate.id)) observe_inputs(candidate.id);
  }
  for (Id id = 0; id < network.size(); ++id) {
    if (is_float_attention(network, id)) observe_inputs(id);
  }
  const auto chunks =
      split_into_chunks(dataset, std::clamp<size_t>(kChunkBytes / workload.peak_bytes, 1, kMaxCropsPerChunk));
  const int32_t worker_count = workload.peak_bytes > kChunkBytes ? 1 : std::min(thread_count, kMaxChunksInMemory);
  const int32_t threads_per_worker = thread_count / worker_count;
  std::atomic<size_t> finished_count = 0;
  tool::parallel_for(worker_count, chunks.size(), [&](size_t index) {
    const std::vector<size_t>& crop_indices = chunks[index];
    const std::vector<Batch> inputs = select_items(dataset.inputs, crop_indices);
    Evaluator evaluator(network, inputs, threads_per_worker);
    for (const auto& [consumer_id, tensors] : tensors_by_consumer) {
      evaluator.advance_to(consumer_id);
      for (const Id tensor : tensors) {
        tool::parallel_for(threads_per_worker, crop_indices.size(), [&](size_t item_index) {
          observations.tensors.at(tensor)[crop_indices[item_index]] = summarize_tensor(*evaluator[tensor][item_index]);
        });
      }
    }
    const std::vector<Batch> outputs = evaluator.compute_outputs();
    for (size_t item_index = 0; item_index < crop_indices.size(); ++item_index) {
      observations.outputs[crop_indices[item_index]] = summarize_outputs(examples, inputs, outputs, item_index);
    }
    progress(static_cast<double>(++finished_count) / static_cast<double>(chunks.size()));
  });
  return observations;
}

// The name of the first tensor that is not finite on the crop, if any.
std::optional<std::string> find_non_finite_tensor(const ir::Network& network, const Observations& observations,
                                                  size_t crop_index) {
  for (const auto& [id, summaries] : observations.tensors) {
    if (!std::isfinite(summaries[crop_index].magnitude)) return source::quote_name(network[id].name);
  }
  if (!observations.outputs[crop_index].is_finite()) return "its output";
  return std::nullopt;
}

// A synthetic crop that overflows the network is discarded. An example that does is an error.
std::vector<size_t> find_finite_crops(const ir::Network& network, const Dataset& dataset,
                                      const Observations& observations) {
  std::vector<size_t> crop_indices;
  for (size_t crop_index = 0; crop_index < dataset.is_synthetic.size(); ++crop_index) {
    const std::optional<std::string> tensor = find_non_finite_tensor(network, observations, crop_index);
    if (!tensor) {
      crop_indices.push_back(crop_index);
    } else if (!dataset.is_synthetic[crop_index] || (crop_indices.empty() && crop_index + 1 == dataset.crop_count)) {
      source::throw_unsupported("the float model computes NaN or infinity in " + *tensor +
                                " on the calibration images; check --range, --mean and --deviation");
    }
  }
  return crop_indices;
}

}  // namespace

NetworkStatistics collect_statistics(const ir::Network& network, const Examples& examples, const Dataset& dataset,
                                     const Workload& workload, int32_t thread_count, const ProgressCallback& progress) {
  std::vector<CandidateLayer> candidates;
  for (const auto& [id, multiply_adds] : workload.multiply_adds) {
    if (!has_int8_inputs(network, id) || !network[id].as<ir::Conv>()->has_integer_weights) candidates.push_back({id});
  }
  const Observations observations =
      observe_network(network, candidates, examples, dataset, workload, thread_count, progress);
  std::vector<size_t> crop_indices = find_finite_crops(network, dataset, observations);
  NetworkStatistics statistics{OutputMetric(examples, observations.outputs), std::move(candidates)};
  const size_t first_finite_crop = crop_indices[0];
  std::erase_if(crop_indices, [&](size_t crop_index) {
    return dataset.is_synthetic[crop_index] && !statistics.metric.is_plausible(observations.outputs[crop_index]);
  });
  if (crop_indices.empty() || crop_indices[0] >= dataset.crop_count)
    crop_indices.insert(crop_indices.begin(), first_finite_crop);
  statistics.diverged_crop_count = dataset.is_synthetic.size() - crop_indices.size();

  std::vector<bool> is_outlier(dataset.is_synthetic.size());
  for (const auto& [id, summaries] : observations.tensors) {
    // After a norm, a full image reaches far larger values than any crop, so the two have separate quartiles.
    std::map<bool, std::vector<double>> magnitudes;
    for (const size_t crop_index : crop_indices)
      magnitudes[crop_index < dataset.crop_count].push_back(summaries[crop_index].magnitude);
    std::map<bool, double> quartiles;
    for (const auto& [is_crop, values] : magnitudes) quartiles[is_crop] = find_quantile(values, 0.75);
    std::vector<const TensorSummary*> inliers;
    for (const size_t crop_index : crop_indices) {
      const double quartile = quartiles[crop_index < dataset.crop_count];
      const bool is_strict = dataset.is_synthetic[crop_index] && summaries[crop_index].pixel_count > 1;
      const double limit = quartile * (is_strict ? kSyntheticOutlierRatio : kExampleOutlierRatio);
      if (quartile > 0 && summaries[crop_index].magnitude > limit) {
        is_outlier[crop_index] = true;
      } else {
        inliers.push_back(&summaries[crop_index]);
      }
    }
    statistics.ranges[id] = select_ranges(inliers);
  }
  for (const size_t crop_index : crop_indices) {
    if (crop_index < dataset.crop_count && !is_outlier[crop_index])
      statistics.inlier_crop_indices.push_back(crop_index);
  }
  if (statistics.inlier_crop_indices.empty()) statistics.inlier_crop_indices.push_back(crop_indices[0]);
  // An outlier would also inflate the peak of every PSNR.
  std::vector<OutputSummary> inlier_outputs;
  inlier_outputs.reserve(statistics.inlier_crop_indices.size());
  for (const size_t crop_index : statistics.inlier_crop_indices)
    inlier_outputs.push_back(observations.outputs[crop_index]);
  statistics.metric = OutputMetric(examples, inlier_outputs);
  for (CandidateLayer& candidate : statistics.candidates) {
    const auto input = observations.tensors.find(network[candidate.id].inputs[0]);
    candidate.is_pooled = input != observations.tensors.end() && input->second[0].pixel_count == 1;
  }
  return statistics;
}

}  // namespace octavo::calibrate
