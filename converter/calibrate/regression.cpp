#include "converter/calibrate/regression.h"

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <numeric>

#include "runtime/tools/common/worker_pool.h"

namespace octavo::calibrate {
namespace {

using Eigen::Index;
using Eigen::Map;
using Eigen::MatrixXd;
using Eigen::MatrixXf;
using Eigen::VectorXd;

constexpr size_t kMinSamplesPerWeight = 12;
constexpr int kScaleCandidateCount = 24;
constexpr double kScaleCandidateSpacing = 0.02;
constexpr double kDampingVariance = 0.03;  // in squared levels; see compute_damped_covariance()
constexpr Index kOutputsPerTask = 16;

// Eigen blocks its products for the cache sizes that it detects, which would make the summation order depend on the
// processor.
void pin_cache_sizes() {
  [[maybe_unused]] static const bool is_initialized = (Eigen::setCpuCacheSizes(32 << 10, 512 << 10, 4 << 20), true);
}

Map<const MatrixXd> map_columns(const std::vector<double>& values, size_t row_count) {
  assert(values.size() % row_count == 0);
  return {values.data(), static_cast<Index>(row_count), static_cast<Index>(values.size() / row_count)};
}

// The lower triangle of the patches' covariance, in squared levels. The damping on the diagonal keeps the weights near
// their float values in directions in which the samples do not vary, since other images will. For comparison, the
// quantization noise has variance 1/12. Fewer samples get more damping.
std::vector<double> compute_damped_covariance(const Patches& patches, const std::vector<double>& means,
                                              int32_t thread_count) {
  const size_t depth = means.size();
  const auto sample_count = static_cast<double>(patches.sample_count);
  const double weights_per_sample = static_cast<double>(depth) / sample_count;
  std::vector<double> covariance =
      multiply_rows(patches.values, patches.values, {0, patches.values.chunk_count()}, thread_count);
  for (size_t j = 0; j < depth; ++j) {
    double* column = &covariance[j * depth];
    const double column_factor = patches.row_units[j] / sample_count;
    for (size_t i = j; i < depth; ++i)
      column[i] = column[i] * patches.row_units[i] * column_factor - means[i] * means[j];
    column[j] += kDampingVariance * (1 + 20 * weights_per_sample) +
                 column[j] * (1e-5 + 0.1 * weights_per_sample * weights_per_sample);
  }
  return covariance;
}

// Cholesky factorization that takes the minimum pivot first. The error of round_column() is proportional to the sum of
// the squared pivots, whose product is fixed, and this order makes them more equal.
void factorize_covariance(const Map<const MatrixXd>& covariance, PatchStatistics& statistics) {
  const Index depth = covariance.rows();
  std::vector<Index>& order = statistics.order;
  order.resize(depth);
  std::iota(order.begin(), order.end(), 0);
  statistics.lower.resize(depth * depth);
  Map<MatrixXd> lower(statistics.lower.data(), depth, depth);
  VectorXd variances = covariance.diagonal();  // conditional on the preceding pivots
  for (Index k = 0; k < depth; ++k) {
    const Index pivot = std::min_element(variances.begin() + k, variances.end()) - variances.begin();
    std::swap(order[k], order[pivot]);
    std::swap(variances[k], variances[pivot]);
    lower.row(k).head(k).swap(lower.row(pivot).head(k));
    assert(variances[k] > 0);
    lower(k, k) = std::sqrt(variances[k]);
    for (Index i = k + 1; i < depth; ++i) {
      lower(i, k) = covariance(std::max(order[i], order[k]), std::min(order[i], order[k]));
    }
    const Index row_count = depth - 1 - k;
    auto column = lower.col(k).tail(row_count);
    column.noalias() -= lower.bottomLeftCorner(row_count, k) * lower.row(k).head(k).transpose();
    column /= lower(k, k);
    variances.tail(row_count) -= column.cwiseAbs2();
  }
}

// The centered errors in int16. Row i is in units of row_units[i].
SampleMatrix quantize_errors(const ErrorChunks& errors, size_t sample_count, int32_t thread_count,
                             std::vector<double>& row_units) {
  const std::vector<double> means = compute_mean_errors(errors, sample_count);
  row_units.assign(means.size(), 1e-30);
  for (const std::vector<float>& chunk : errors) {
    for (size_t row = 0; row < means.size(); ++row) {
      const Map<const Eigen::ArrayXf> values(&chunk[row * kSamplesPerChunk], kSamplesPerChunk);
      const double max_magnitude = values.abs().maxCoeff() + std::abs(means[row]);
      row_units[row] = std::max(row_units[row], max_magnitude / kMaxSampleMagnitude);
    }
  }
  SampleMatrix matrix(means.size(), errors.size());
  tool::parallel_for(thread_count, errors.size(), [&](size_t chunk_index) {
    int16_t* chunk = matrix.allocate_chunk(chunk_index);
    const size_t column_count = std::min(kSamplesPerChunk, sample_count - chunk_index * kSamplesPerChunk);
    for (size_t row = 0; row < means.size(); ++row) {
      for (size_t i = row * kSamplesPerChunk; i < row * kSamplesPerChunk + column_count; ++i) {
        chunk[i] = static_cast<int16_t>(std::lrint((errors[chunk_index][i] - means[row]) / row_units[row]));
      }
    }
  });
  return matrix;
}

// The covariance of the patches and the errors, as the sum of one term from each half of the samples. The rows are in
// pivot order.
std::array<MatrixXd, 2> compute_cross_covariances(const Patches& patches, const PatchStatistics& statistics,
                                                  const ErrorChunks& errors, int32_t thread_count) {
  std::vector<double> error_units;
  const SampleMatrix quantized_errors = quantize_errors(errors, patches.sample_count, thread_count, error_units);
  const Index depth = std::ssize(statistics.order);
  std::array<MatrixXd, 2> cross_covariances;
  for (size_t half = 0; half < 2; ++half) {
    const ChunkRange chunks{half * errors.size() / 2, (half + 1) * errors.size() / 2};
    const std::vector<double> products = multiply_rows(patches.values, quantized_errors, chunks, thread_count);
    const std::vector<double> error_totals = sum_rows(quantized_errors, chunks);
    cross_covariances[half].resize(depth, std::ssize(error_units));
    for (Index j = 0; j < std::ssize(error_units); ++j) {
      const double column_factor = error_units[j] / static_cast<double>(patches.sample_count);
      for (Index k = 0; k < depth; ++k) {
        const Index i = statistics.order[k];
        cross_covariances[half](k, j) =
            (products[j * depth + i] * patches.row_units[i] - statistics.means[i] * error_totals[j]) * column_factor;
      }
    }
  }
  return cross_covariances;
}

// With the covariance L L', weight errors d change the output by |L' d|^2, and entry k of L' d depends only on the
// errors from k on. So the weights are rounded from the last to the first, and each compensates for the errors of those
// that are already rounded. This is Babai's nearest plane algorithm, which Frantar et al. call GPTQ. Returns |L' d|^2.
double round_column(const Map<const MatrixXd>& lower, const std::vector<Index>& order, const BlockLimits& limits,
                    WeightBound::Budget& budget, VectorXd& weights) {
  const Index depth = weights.size();
  VectorXd errors(depth);
  double squared_error = 0;
  for (Index k = depth - 1; k >= 0; --k) {
    const Index rounded_count = depth - 1 - k;
    const double compensated_weight =
        weights[k] - lower.col(k).tail(rounded_count).dot(errors.tail(rounded_count)) / lower(k, k);
    const double integer_weight =
        limits.bound.allocate_weight(limits.weight_indices[order[k]], std::nearbyint(compensated_weight), budget);
    const double residual = (integer_weight - compensated_weight) * lower(k, k);
    squared_error += residual * residual;
    errors[k] = integer_weight - weights[k];
    weights[k] = integer_weight;
  }
  return squared_error;
}

}  // namespace

void subtract_products(const std::vector<double>& weights, const Patches& patches, int32_t thread_count,
                       ErrorChunks& errors) {
  pin_cache_sizes();
  const size_t depth = patches.row_units.size();
  const MatrixXf scaled_weights =
      (map_columns(patches.row_units, depth).col(0).asDiagonal() * map_columns(weights, depth)).cast<float>();
  tool::parallel_for(thread_count, errors.size(), [&](size_t chunk_index) {
    const MatrixXf chunk = Map<const Eigen::MatrixX<int16_t>>(patches.values.get_chunk(chunk_index), kSamplesPerChunk,
                                                              scaled_weights.rows())
                               .cast<float>();
    Map<MatrixXf>(errors[chunk_index].data(), kSamplesPerChunk, scaled_weights.cols()).noalias() -=
        chunk * scaled_weights;
  });
}

std::vector<double> compute_mean_errors(const ErrorChunks& errors, size_t sample_count) {
  std::vector<double> means(errors[0].size() / kSamplesPerChunk);
  for (const std::vector<float>& chunk : errors) {
    for (size_t i = 0; i < kSamplesPerChunk; ++i) {
      for (size_t row = 0; row < means.size(); ++row) means[row] += chunk[row * kSamplesPerChunk + i];
    }
  }
  for (double& mean : means) mean /= static_cast<double>(sample_count);
  return means;
}

PatchStatistics compute_patch_statistics(const Patches& patches, int32_t thread_count) {
  PatchStatistics statistics{sum_rows(patches.values, {0, patches.values.chunk_count()})};
  for (size_t i = 0; i < statistics.means.size(); ++i) {
    statistics.means[i] *= patches.row_units[i] / static_cast<double>(patches.sample_count);
  }
  const std::vector<double> covariance = compute_damped_covariance(patches, statistics.means, thread_count);
  factorize_covariance(map_columns(covariance, statistics.means.size()), statistics);
  return statistics;
}

// After whitening by the Cholesky factor, the solution is a + b, with one term from each half of the samples. Their
// sampling noise is independent, so 4 a.b estimates the squared norm of the true solution, and its ratio to |a + b|^2
// is the shrinkage with the minimum expected error.
std::vector<double> refit_weights(const Patches& patches, const PatchStatistics& statistics, const ErrorChunks& errors,
                                  int32_t thread_count) {
  const size_t depth = statistics.order.size();
  const auto output_count = static_cast<Index>(errors[0].size() / kSamplesPerChunk);
  std::vector<double> weight_deltas(depth * output_count);
  if (patches.sample_count < kMinSamplesPerWeight * depth) return weight_deltas;
  pin_cache_sizes();
  const Map<const MatrixXd> lower = map_columns(statistics.lower, depth);
  std::array<MatrixXd, 2> halves = compute_cross_covariances(patches, statistics, errors, thread_count);
  MatrixXd solution(depth, output_count);
  tool::parallel_for(thread_count, (output_count + kOutputsPerTask - 1) / kOutputsPerTask, [&](size_t task_index) {
    const Index first_output = static_cast<Index>(task_index) * kOutputsPerTask;
    const auto get_columns = [&](MatrixXd& matrix) {
      return matrix.middleCols(first_output, std::min(kOutputsPerTask, output_count - first_output));
    };
    for (MatrixXd& half : halves) lower.triangularView<Eigen::Lower>().solveInPlace(get_columns(half));
    get_columns(solution) = get_columns(halves[0]) + get_columns(halves[1]);
    lower.transpose().triangularView<Eigen::Upper>().solveInPlace(get_columns(solution));
  });
  const double shrinkage = 4 * halves[0].cwiseProduct(halves[1]).sum() / (halves[0] + halves[1]).squaredNorm();
  if (!(shrinkage > 0)) return weight_deltas;
  for (Index j = 0; j < output_count; ++j) {
    for (Index k = 0; k < solution.rows(); ++k)
      weight_deltas[j * depth + statistics.order[k]] = shrinkage * solution(k, j);
  }
  return weight_deltas;
}

std::vector<double> round_weights(const PatchStatistics& statistics, const std::vector<double>& weights,
                                  const BlockLimits& limits, bool searches_scale, int32_t thread_count,
                                  std::span<double> scales) {
  const std::vector<Index>& order = statistics.order;
  const Index depth = std::ssize(order);
  assert(weights.size() == order.size() * scales.size());
  const Map<const MatrixXd> lower = map_columns(statistics.lower, depth);

  std::vector<double> integer_weights(weights.size());
  tool::parallel_for(thread_count, scales.size(), [&](size_t output) {
    VectorXd column(depth);
    const double max_scale = scales[output];
    const WeightBound::Budget initial_budget = limits.budgets[output];
    double min_error = HUGE_VAL;
    for (int candidate_index = 0; candidate_index < (searches_scale ? kScaleCandidateCount : 1); ++candidate_index) {
      const double scale_factor = 1 - kScaleCandidateSpacing * candidate_index;
      const double scale = max_scale * scale_factor;
      for (Index k = 0; k < depth; ++k) column[k] = weights[output * depth + order[k]] / scale;
      WeightBound::Budget budget = initial_budget;
      const double squared_error = round_column(lower, order, limits, budget, column) * scale_factor * scale_factor;
      if (squared_error < min_error) {
        min_error = squared_error;
        scales[output] = scale;
        limits.budgets[output] = std::move(budget);
        for (Index k = 0; k < depth; ++k) integer_weights[output * depth + order[k]] = column[k];
      }
    }
  });
  return integer_weights;
}

}  // namespace octavo::calibrate
