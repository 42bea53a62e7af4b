#include "converter/calibrate/budget.h"

#include <algorithm>

#include "converter/calibrate/evaluator.h"

namespace octavo::calibrate {
namespace {

constexpr int32_t kCropExtent = 48;
constexpr int32_t kSmallCropExtent = 32;
constexpr double kMaxInputBytes = 256 << 20;

// The counts are for crops of kCropExtent. Larger crops are fewer.
struct CropLimits {
  double min_count;  // takes precedence over multiply_adds
  double max_count;
  double multiply_adds;
};

size_t count_crops(const Workload& workload, const CropLimits& limits, double max_count_in_memory) {
  constexpr double kMinRequestedCount = 24;
  constexpr double kMaxCount = 256;
  const double area_ratio = kCropExtent * kCropExtent / static_cast<double>(workload.pixel_count);
  const double requested_count = std::clamp(limits.max_count * area_ratio, kMinRequestedCount, kMaxCount);
  const double max_count_in_time =
      std::max(workload.count_crops_within(limits.multiply_adds), limits.min_count * std::min(area_ratio, 1.0));
  return static_cast<size_t>(std::max(std::min({requested_count, max_count_in_time, max_count_in_memory}), 1.0));
}

Workload measure_workload(const ir::Network& network, const std::vector<Size>& crop_sizes, int32_t thread_count) {
  Workload workload{crop_sizes};
  std::vector<Batch> zero_inputs;
  for (size_t i = 0; i < crop_sizes.size(); ++i) {
    zero_inputs.push_back({std::make_shared<Image>(crop_sizes[i], network[network.inputs[i].tensor].channel_count)});
    workload.pixel_count = std::max(workload.pixel_count, count_pixels(crop_sizes[i]));
  }
  Evaluator evaluator(network, zero_inputs, thread_count);
  for (ir::Id id = 0; id < network.size(); ++id) {
    const auto* conv = network[id].as<ir::Conv>();
    if (conv == nullptr) continue;
    evaluator.advance_to(id);
    const size_t bytes_before = evaluator.count_live_bytes();
    evaluator.advance_to(id + 1);
    const Image& output = *evaluator[id][0];
    const size_t bytes = bytes_before + output.values.size() * sizeof(float);
    workload.peak_bytes = std::max(workload.peak_bytes, bytes);
    workload.fit_bytes = std::max(workload.fit_bytes, bytes + std::max(bytes_before, evaluator.count_live_bytes()));
    workload.multiply_adds[id] =
        static_cast<double>(count_pixels(output.size)) * static_cast<double>(conv->weights.size());
    workload.total_multiply_adds += workload.multiply_adds[id];
  }
  for (const Batch& output : evaluator.compute_outputs())
    workload.output_bytes += output[0]->values.size() * sizeof(float);
  workload.peak_bytes = std::max(workload.peak_bytes, evaluator.count_live_bytes());
  workload.fit_bytes = std::max(workload.fit_bytes, workload.peak_bytes);
  return workload;
}

}  // namespace

double Workload::count_crops_within(double multiply_add_budget) const {
  return multiply_add_budget / std::max(total_multiply_adds, 1.0);
}

Workload plan_workload(const ir::Network& network, const SizeFinder& size_finder, int32_t thread_count) {
  // A large network gains more from the variety of many small crops than from the context in large ones.
  constexpr size_t kMinLargeWeightCount = 3'000'000;
  size_t weight_count = 0;
  for (ir::Id id = 0; id < network.size(); ++id) {
    if (const auto* conv = network[id].as<ir::Conv>()) weight_count += conv->weights.size();
  }
  const int32_t extent = weight_count < kMinLargeWeightCount ? kCropExtent : kSmallCropExtent;
  return measure_workload(network, size_finder.choose_crop_sizes(extent), thread_count);
}

Budget choose_budget(const Workload& workload) {
  constexpr double kMaxFitBytes = 950 << 20;
  constexpr double kMaxImageBytes = 200 << 20;
  const auto pixel_count = static_cast<double>(workload.pixel_count);
  const double max_input_count = kMaxInputBytes / (pixel_count * 3 * sizeof(float));
  const auto count_pixels_within = [&](double multiply_adds) {
    return workload.count_crops_within(multiply_adds) * pixel_count;
  };
  const auto count_pixels_in_memory = [&](size_t crop_bytes) {
    return kMaxImageBytes / static_cast<double>(crop_bytes) * pixel_count;
  };
  return {
      .range_crop_count = count_crops(workload, {96, 192, 2e11}, max_input_count),
      .max_range_crop_count = static_cast<size_t>(std::min(workload.count_crops_within(3.5e12), max_input_count)),
      .fit_crop_count = count_crops(workload, {32, 128, 2e11}, kMaxFitBytes / static_cast<double>(workload.fit_bytes)),
      .validation_pixel_count = count_pixels_within(3.5e11),
      .generated_validation_pixel_count = count_pixels_within(1.5e11),
      .max_validation_image_pixel_count = std::min(count_pixels_in_memory(workload.output_bytes), 1024.0 * 1024),
      .full_image_pixel_count = count_pixels_within(2.5e11),
      .max_full_image_pixel_count = std::min(count_pixels_in_memory(workload.peak_bytes), 512.0 * 512)};
}

}  // namespace octavo::calibrate
