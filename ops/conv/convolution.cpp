#include <algorithm>
#include <cassert>

#include "ops/conv/algorithms.h"

namespace octavo::ops {

int ConvProblem::count_input_channels() const {
  int channel_count = 0;
  for (const TensorView& input : inputs) channel_count += input.channel_count;
  return channel_count;
}

std::vector<Candidate> enumerate_candidates(const ConvProblem& problem, const Kernels& kernels) {
  assert(!problem.inputs.empty());
  assert(problem.group_count == 1 || problem.inputs.size() == 1);
  assert(problem.out_channels % problem.group_count == 0);
  assert(problem.weights.empty() != problem.float_weights.empty());
  std::vector<Candidate> candidates;
  add_direct_candidates(problem, kernels, candidates);
  add_winograd_candidates(problem, kernels, candidates);
  add_depthwise_candidates(problem, kernels, candidates);
  return candidates;
}

// Winograd weights take 4 to 12 times the memory of direct ones. In the low-resolution layers of a U-Net they apply to
// few pixels, so packing and loading them would cost more than the algorithm saves.
const Candidate& select_min_cost_candidate(const ConvProblem& problem, const std::vector<Candidate>& candidates) {
  constexpr double kPackingCost = 4;  // per weight byte
  assert(!candidates.empty());
  const auto compute_total_cost = [&](const Candidate& candidate) {
    return candidate.cost * problem.typical_pixel_count + kPackingCost * static_cast<double>(candidate.weight_bytes);
  };
  const auto has_lower_cost = [&](const Candidate& a, const Candidate& b) {
    return compute_total_cost(a) < compute_total_cost(b);
  };
  return *std::min_element(candidates.begin(), candidates.end(), has_lower_cost);
}

std::unique_ptr<Convolution> make_convolution(const ConvProblem& problem, const Kernels& kernels) {
  return select_min_cost_candidate(problem, enumerate_candidates(problem, kernels)).make_convolution();
}

}  // namespace octavo::ops
