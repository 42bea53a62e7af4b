#include "ops/conv/winograd_weights.h"

#include <algorithm>
#include <cassert>

namespace octavo::ops::winograd {
namespace {

constexpr int16_t kWeightTransform[kPointCount][3] = {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4},
                                                      {1, 2, 4}, {1, -2, 4},   {0, 0, 6}};

using Cursors = std::array<int16_t*, kPointCount * kPointCount>;

// Applies row `point` of kWeightTransform to three arrays of element_count weights that are `stride` elements apart.
void transform_weights(const int16_t* tap_arrays, size_t stride, size_t element_count, int point, int16_t* out) {
  assert(point >= 0 && point < kPointCount);
  const auto [a, b, c] = kWeightTransform[point];
  for (size_t i = 0; i < element_count; ++i) {
    out[i] = static_cast<int16_t>(a * tap_arrays[i] + b * tap_arrays[stride + i] + c * tap_arrays[2 * stride + i]);
  }
}

// Returns nine consecutive arrays, one per tap, each in the packed layout of a weight block.
std::vector<int16_t> pack_taps(const ConvProblem& problem, const Config& config, const KernelSlice& slice, Range block,
                               Range reduction_range) {
  const DenseWeights dense_weights(problem);
  const size_t range_size = reduction_range.size();
  std::vector<int16_t> taps(9 * range_size * block.size());
  std::vector<int16_t> reductions(9 * range_size);
  for (int lane = block.begin; lane < std::min(block.end, slice.output_range.size()); ++lane) {
    std::fill(reductions.begin(), reductions.end(), 0);
    for (const SubKernel& sub_kernel : config.sub_kernels) {
      const Range channel_range = config.get_slice_channels(dense_weights, sub_kernel, slice);
      const int first_index =
          sub_kernel.get_reduction_index(dense_weights, channel_range.begin) - reduction_range.begin;
      if (channel_range.empty() || first_index < 0 || first_index >= reduction_range.size()) continue;
      for_each_tap(problem, sub_kernel.y, sub_kernel.x, [&](int get_accumulator_index, int tap_y, int tap_x) {
        dense_weights.read_weights(slice.output_range.begin + lane, tap_y, tap_x, channel_range,
                                   &reductions[get_accumulator_index * range_size + first_index]);
      });
    }
    scatter_lane(*slice.kernel, reductions.data(), 9 * reduction_range.size() / slice.kernel->dot_depth,
                 lane - block.begin, block.size(), taps.data());
  }
  return taps;
}

// Packing before transforming makes the transform a flat loop. It yields zeros at the points that a sub-kernel does
// not use.
void transform_taps(const std::vector<int16_t>& taps, const KernelSlice& slice, Range reduction_range,
                    Cursors& cursors) {
  assert(!reduction_range.empty());
  const size_t element_count = taps.size() / 9;
  const size_t lane_count = element_count / reduction_range.size();
  std::vector<int16_t> vertical_results(3 * element_count);
  for (int point = 0; point < kPointCount * kPointCount; ++point) {
    if (point % kPointCount == 0)
      transform_weights(taps.data(), 3 * element_count, 3 * element_count, point / kPointCount,
                        vertical_results.data());
    for (const Range point_range : slice.products[point].reduction_ranges) {
      if (intersect(point_range, reduction_range).empty()) continue;
      const int16_t* src = &vertical_results[(point_range.begin - reduction_range.begin) * lane_count];
      transform_weights(src, element_count, point_range.size() * lane_count, point % kPointCount, cursors[point]);
      cursors[point] += point_range.size() * lane_count;
    }
  }
}

}  // namespace

PackedWeights::PackedWeights(const ConvProblem& problem, const Kernels& kernels, const Config& config)
    : padded_output_count_(round_up(problem.out_channels, kernels.lane_count)),
      weights_(config.weight_count),
      initial_accumulators_(config.variant.fast_product_scope == FastProductScope::kNone
                                ? 0
                                : get_accumulator_index(config.terms.size(), 0)) {
  for (const KernelSlice& slice : config.slices) {
    Cursors cursors{};
    for (size_t point = 0; point < cursors.size(); ++point)
      cursors[point] = weights_.data() + slice.products[point].weights_offset;
    for (const Range block : compute_weight_blocks(*slice.kernel, slice.output_range.size())) {
      // Every sub-kernel uses the constant point, so its ranges contain those of all other points.
      for (const Range reduction_range : slice.products[kConstantPoint].reduction_ranges) {
        transform_taps(pack_taps(problem, config, slice, block, reduction_range), slice, reduction_range, cursors);
      }
    }
    for (int point = 0; point < kPointCount * kPointCount; ++point) {
      if (slice.products[point].kernel == &kernels.int16_fast_product) subtract_weight_products(slice, point);
    }
  }
}

void PackedWeights::subtract_weight_products(const KernelSlice& slice, int point) {
  const ProductConfig& product = slice.products[point];
  const int16_t* weights = weights_.data() + product.weights_offset;
  for (const Range block : compute_weight_blocks(*product.kernel, slice.output_range.size())) {
    uint32_t* accumulators =
        &initial_accumulators_[get_accumulator_index(slice.term_index, point) + slice.output_range.begin + block.begin];
    const ptrdiff_t iteration_stride = ptrdiff_t{2} * block.size();
    for (const ReductionSpan& span : product.spans) {
      for (int pair = 0; pair < span.iteration_count / 2; ++pair, weights += 2 * iteration_stride) {
        for (ptrdiff_t i = 0; i < iteration_stride; i += 2) {
          accumulators[i / 2] -=
              weights[i] * weights[iteration_stride + i] + weights[i + 1] * weights[iteration_stride + i + 1];
        }
      }
      weights += span.iteration_count % 2 * iteration_stride;
    }
  }
}

}  // namespace octavo::ops::winograd
