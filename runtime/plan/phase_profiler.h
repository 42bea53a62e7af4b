// Computes the cost model's coefficients for every phase that ends at one position, in one backward pass over the
// layers. That is possible because a layer's halo depends on where its phase ends, but not on where it starts.
#pragma once

#include "runtime/plan/cost_model.h"

namespace octavo::engine {

class PhaseProfiler {
 public:
  PhaseProfiler(const PlannerContext& context, int thread_count);

  // Starts an empty phase that ends before `end_layer`.
  void start_phase(int end_layer);
  // Extends the phase backward to `checkpoint`, which must not exceed that of the previous call, and returns its
  // profile. The profile does not include the tensors that the phase materializes.
  PhaseProfile extend_to(int checkpoint);
  // Returns `profile` with the cost of materializing `written_bytes`.
  PhaseProfile add_writes(PhaseProfile profile, double written_bytes) const;

 private:
  // What sample tiles require of one tensor. The sinks are divided at their center, so the overlap of the top left and
  // the bottom right tile is the halo. The first block of the top tile shows how many rows are live at once.
  struct Demand {
    ops::Region top_left;
    ops::Region bottom_right;
    std::array<Range, 2> live_rows;  // indexed by Tiling::is_skewed
    bool is_required() const { return !top_left.y.empty(); }
  };

  void add_demand(int tensor_index, const Demand& demand);
  void add_sink_demand(int tensor_index);
  void add_layer(int layer_index);
  static void add_work(GridSum& work, const Demand& demand, double pixel_cost, double row_cost);
  void add_stage(PhaseProfile& profile, const Demand& demand, double pixel_cost) const;
  void add_ring(PhaseProfile& profile, int tensor_index, const Demand& producer_demand, int block_height) const;
  double get_transfer_cost(int tensor_index) const;

  const PlannerContext& context_;
  int thread_count_;
  double byte_transfer_cost_;
  std::vector<Demand> demands_;  // per tensor
  std::vector<int> sources_;     // the required tensors whose producers are not in the phase
  Range layers_;
  PhaseProfile profile_;  // without sources_
  double max_layer_work_ = 0;
  size_t scratch_bytes_ = 0;
};

}  // namespace octavo::engine
