// The candidate algorithms from which make_convolution() selects.
#pragma once

#include <functional>

#include "ops/conv/convolution.h"

namespace octavo::ops {

// An algorithm that is exact for the problem, with its cost estimated before any weights are packed.
struct Candidate {
  float cost = 0;
  size_t weight_bytes = 0;
  std::function<std::unique_ptr<Convolution>()> make_convolution;
};

// Returns at least one candidate. Candidates reference `problem`, which must outlive them.
std::vector<Candidate> enumerate_candidates(const ConvProblem& problem, const Kernels& kernels);
// Minimizes the cost of packing the weights plus the cost of computing problem.typical_pixel_count pixels.
const Candidate& select_min_cost_candidate(const ConvProblem& problem, const std::vector<Candidate>& candidates);

void add_direct_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates);
void add_winograd_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates);
void add_depthwise_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates);

}  // namespace octavo::ops
