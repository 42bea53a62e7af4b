// The planner's cost model: the time and the memory of a phase, as closed-form functions of its tile grid. Costs are in
// vector instructions. phase_profiler.h computes the coefficients.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "runtime/plan/planner_context.h"

namespace octavo::engine {

// Tiles narrower than this would be nearly all halo.
inline constexpr int kMinTileWidth = 16;

// The cost of transferring one byte between a phase and main memory. Workers share the memory bandwidth.
inline float get_byte_transfer_cost(int worker_count) {
  return std::clamp(0.1F * static_cast<float>(worker_count), 0.9F, 1.5F);
}

struct Estimate {
  double bytes = std::numeric_limits<double>::infinity();
  double cost = std::numeric_limits<double>::infinity();

  // The objective of every pass: the minimum cost within `max_bytes`, or the minimum bytes if nothing fits. A search
  // therefore always has a result, and with max_bytes == 0 it finds the minimum memory.
  bool is_better_than(const Estimate& other, double max_bytes) const {
    return std::pair(std::max(bytes, max_bytes), cost) < std::pair(std::max(other.bytes, max_bytes), other.cost);
  }
};

// A total over the tiles along one axis. Each edge between two tiles adds a halo, so it is linear in their count.
struct AxisSum {
  double first_tile = 0;
  double per_edge = 0;
};

// A sum of products of two AxisSums, and thus a total over a grid of tiles.
class GridSum {
 public:
  void add_product(AxisSum y, AxisSum x);
  double evaluate(double row_count, double column_count) const;

 private:
  AxisSum first_row_;
  AxisSum per_row_edge_;
};

// The bytes of buffers that are as wide as a tile.
struct TileBytes {
  double at_full_width = 0;
  double halo = 0;
  double fixed = 0;

  // Returns the bytes of the widest tile.
  double evaluate(int column_count) const;
};

// The share of a phase's costs that channel parts divide among them. Each part repeats the remainder.
struct DivisibleCosts {
  int max_part_count = 1;
  GridSum work;
  GridSum traffic_bytes;
  double weight_bytes = 0;
};

struct PhaseProfile {
  Size extent{1, 1};  // see Phase::extent
  int stage_count = 0;
  GridSum work;                         // the cost without cache misses
  GridSum traffic_bytes;                // of rows and weights; their cost depends on the working set
  TileBytes working_set;                // the bytes that one pass through the stages accesses
  std::array<TileBytes, 2> tile_bytes;  // indexed by Tiling::is_skewed
  double read_bytes = 0;                // of the materialized tensors that the phase reads
  int input_halo_height = 0;            // of the graph inputs
  DivisibleCosts divisible;
};

struct TilingConstraints {
  int thread_count = 1;
  int item_count = 1;    // batch items in memory at once
  double max_bytes = 0;  // for their tiles, and for a stream's row buffers
  int band_count = 1;    // see PhaseBoundary::is_banded
  bool streams_input = false;
  bool streams_output = false;
  bool allows_channel_parts = false;
};

// The parameters from which tiling.cpp makes a Tiling, which documents the fields of the same name.
struct TilingChoice {
  int column_count = 1;
  int row_count = 1;  // per band
  int band_height = 1;
  int worker_count = 1;
  int channel_part_count = 1;
  bool is_skewed = false;
  bool uses_sliding_window = false;
  Estimate estimate;
};

// Returns the height of the bands that divide `height` rows into at most `band_count` nearly equal ranges.
int get_band_height(int height, int band_count);

// Returns the highest Tiling::channel_part_count that is worth evaluating for a phase that ends with this layer.
int get_max_channel_part_count(const PlannerContext& context, int layer_index, int thread_count);

// Returns the best tiling, as defined by Estimate::is_better_than(). Takes time logarithmic in the extent.
TilingChoice choose_tiling(const PlannerContext& context, const PhaseProfile& profile,
                           const TilingConstraints& constraints);

}  // namespace octavo::engine
