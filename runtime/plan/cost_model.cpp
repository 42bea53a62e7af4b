// The model accounts for halos, partial kernel tiles, cache misses on rows and weights, idle workers and dispatch.
#include "runtime/plan/cost_model.h"

#include <bit>
#include <cassert>
#include <cmath>
#include <numeric>

namespace octavo::engine {
namespace {

// The cost per byte of traffic that misses each cache. Half of the L2 cache is assumed to be usable.
constexpr double kL2MissCost = 0.02;
constexpr double kLastLevelMissCost = 0.5;
// The rows that a stage wastes when it computes a partial block.
constexpr double kPartialBlockRows = 2;
// A sliding window of this height computes complete row blocks at every resolution down to 1/8.
constexpr int kAlignedBandHeight = 32;
constexpr int kMinStreamBandHeight = 8;
// Row buffers of this size count as doubling the cost, so that they do not fill the budget for a negligible gain.
constexpr double kStreamBytesPerCostDoubling = 1 << 30;
// Assumed for a stream's callbacks.
constexpr double kCallbackByteCost = 10;
// With one sliding window per worker, all wait for the slowest. The delay grows with their number, up to that of a
// processor with efficiency cores. It vanishes at two windows per worker, which can be rebalanced.
constexpr double kDelayPerWorker = 0.02;
constexpr double kMaxDelay = 0.3;
// A tile amortizes loading the weights if it has more pixels than this for each thread that shares the bandwidth.
constexpr double kAmortizingPixelsPerThread = 16;

// Visits 1 to 8 and then four values per octave, which include the divisors and multiples of common thread counts.
int get_next_column_count(int column_count, int max_column_count) {
  const int increment = std::max(1, static_cast<int>(std::bit_floor(static_cast<unsigned>(column_count))) / 4);
  return column_count == max_column_count ? column_count + 1 : std::min(column_count + increment, max_column_count);
}

class TilingSearch {
 public:
  TilingSearch(const PlannerContext& context, const PhaseProfile& profile, const TilingConstraints& constraints)
      : context_(context), profile_(profile), constraints_(constraints) {}

  TilingChoice find_best_tiling() {
    const int height = profile_.extent.y;
    if (!constraints_.streams_output) {
      const int max_part_count = constraints_.allows_channel_parts ? profile_.divisible.max_part_count : 1;
      for (int part_count = 1; part_count <= max_part_count; part_count *= 2) {
        evaluate_column_counts(
            {.band_height = get_band_height(height, constraints_.band_count), .channel_part_count = part_count});
      }
      return best_;
    }
    for (int max_band_height = kMinStreamBandHeight;; max_band_height *= 2) {
      evaluate_column_counts({.band_height = get_band_height(height, ops::divide_round_up(height, max_band_height))});
      if (max_band_height >= height) return best_;
      evaluate_column_counts({.band_height = max_band_height, .is_skewed = true, .uses_sliding_window = true});
    }
  }

 private:
  int count_bands(const TilingChoice& choice) const {
    return ops::divide_round_up(profile_.extent.y, choice.band_height);
  }

  void evaluate_column_counts(TilingChoice choice) {
    const int max_column_count = std::max(1, profile_.extent.x / kMinTileWidth);
    const int min_row_count = choice.uses_sliding_window ? 1 : count_bands(choice);
    for (int column_count = 1; column_count <= max_column_count;
         column_count = get_next_column_count(column_count, max_column_count)) {
      // The work increases with column_count, so no later candidate can be better.
      const double min_cost = profile_.work.evaluate(min_row_count, column_count) / constraints_.thread_count;
      if (best_.estimate.bytes <= constraints_.max_bytes && min_cost >= best_.estimate.cost) return;
      choice.column_count = column_count;
      choice.is_skewed = choice.uses_sliding_window;
      if (evaluate_worker_counts(choice) || choice.is_skewed) continue;
      choice.is_skewed = true;
      evaluate_worker_counts(choice);
    }
  }

  // Evaluates one worker, and as many as fit with the row counts that occupy them. Returns whether all threads fit.
  bool evaluate_worker_counts(TilingChoice choice) {
    const double tile_bytes =
        constraints_.item_count * profile_.tile_bytes[choice.is_skewed].evaluate(choice.column_count);
    const int tiles_per_row = choice.column_count * choice.channel_part_count;
    const auto evaluate = [&](int max_worker_count, int row_count) {
      choice.row_count = std::min(row_count, ops::divide_round_up(choice.band_height, Tiling::kEdgeMultiple));
      choice.worker_count = std::min(max_worker_count, choice.row_count * tiles_per_row);
      const double stream_bytes = estimate_stream_bytes(choice, choice.worker_count);
      const double cost = estimate_cost(choice);
      choice.estimate = {
          stream_bytes + tile_bytes * (choice.uses_sliding_window ? choice.column_count : choice.worker_count),
          cost * (1 + stream_bytes / kStreamBytesPerCostDoubling) + estimate_callback_cost(choice, cost)};
      if (choice.estimate.is_better_than(best_.estimate, constraints_.max_bytes)) best_ = choice;
    };
    evaluate(1, 1);
    const int thread_count = constraints_.thread_count;
    if (choice.uses_sliding_window) {
      evaluate(thread_count, 1);
      return true;
    }
    const double max_tile_count = (constraints_.max_bytes - estimate_stream_bytes(choice, thread_count)) / tile_bytes;
    const auto worker_count = static_cast<int>(std::clamp<double>(max_tile_count, 0, thread_count));
    if (worker_count > 1) {
      evaluate(worker_count, worker_count / std::gcd(worker_count, tiles_per_row));
      evaluate(worker_count, std::max(1, worker_count / tiles_per_row));
    }
    return worker_count == thread_count;
  }

  double estimate_stream_bytes(const TilingChoice& choice, int worker_count) const {
    if (!constraints_.streams_output) return 0;
    const StreamRequirements& stream = *context_.request.stream;
    const int buffered_band_count = worker_count > 1 && stream.allows_double_buffering ? 2 : 1;
    const double fraction = std::min(1.0, 1.0 * buffered_band_count * choice.band_height / profile_.extent.y);
    const double output_bytes = fraction * context_.stream_output_bytes;
    if (!constraints_.streams_input) return output_bytes;
    const double input_row_count =
        fraction * stream.input_height + profile_.input_halo_height + 2 * stream.input_halo_height;
    return output_bytes + std::min<double>(input_row_count, stream.input_height) * stream.input_row_bytes;
  }

  // Returns the time of the callbacks that the phase's computation does not hide. That includes the first and the last
  // output chunk, and an input that earlier phases require.
  double estimate_callback_cost(const TilingChoice& choice, double phase_cost) const {
    const std::optional<StreamRequirements>& stream = context_.request.stream;
    if (!constraints_.streams_output || !stream->allows_double_buffering || constraints_.thread_count == 1) return 0;
    const double input_bytes = constraints_.streams_input ? 0 : 1.0 * stream->input_height * stream->input_row_bytes;
    // Halved, so that a faster phase is still preferred in case the callbacks are faster than assumed.
    const double excess_cost = std::max(0.0, kCallbackByteCost * context_.stream_output_bytes - phase_cost) / 2;
    return kCallbackByteCost * (estimate_stream_bytes(choice, 1) + input_bytes) + excess_cost;
  }

  double estimate_cost(const TilingChoice& choice) const {
    const Machine& machine = context_.request.machine;
    const DivisibleCosts& divisible = profile_.divisible;
    const int part_count = choice.channel_part_count;
    const double working_set_bytes =
        profile_.working_set.evaluate(choice.column_count) - divisible.weight_bytes * (1 - 1.0 / part_count);
    const auto get_miss_rate = [&](size_t cache_bytes) {
      return std::max(0.0, 1 - static_cast<double>(cache_bytes) / (working_set_bytes + 1));
    };
    const double byte_cost = kL2MissCost * get_miss_rate(machine.l2_cache_bytes / 2) +
                             kLastLevelMissCost * get_miss_rate(machine.last_level_cache_bytes);

    const int band_count = count_bands(choice);
    const double row_count = choice.uses_sliding_window ? 1 : 1.0 * band_count * choice.row_count;
    const bool splits_blocks = choice.uses_sliding_window && choice.band_height < kAlignedBandHeight;
    const double partial_block_count = splits_blocks ? band_count : choice.is_skewed ? row_count : 0;
    const auto sum_over_grid = [&](const GridSum& work, const GridSum& traffic_bytes) {
      return work.evaluate(row_count, choice.column_count) +
             byte_cost * traffic_bytes.evaluate(row_count, choice.column_count);
    };
    const double total_cost = (part_count * sum_over_grid(profile_.work, profile_.traffic_bytes) -
                               (part_count - 1) * sum_over_grid(divisible.work, divisible.traffic_bytes)) *
                              (1 + kPartialBlockRows * partial_block_count / profile_.extent.y);
    if (choice.worker_count == 1) return total_cost;

    const int tile_count = choice.row_count * choice.column_count * part_count;
    // In the last round some workers have no tile. Work stealing recovers about half of their time.
    double idle_tile_count = (ops::round_up(tile_count, choice.worker_count) - tile_count) / 2.0;
    if (choice.uses_sliding_window) {
      idle_tile_count += std::min(kMaxDelay, kDelayPerWorker * (choice.worker_count - 1)) *
                         std::max(0, 2 * choice.worker_count - tile_count);
    }
    // Workers are woken one at a time.
    const double dispatch_cost = machine.dispatch_cost * (6 + choice.worker_count) / 8;
    return total_cost * (1 + idle_tile_count / tile_count) / choice.worker_count + band_count * dispatch_cost;
  }

  const PlannerContext& context_;
  const PhaseProfile& profile_;
  const TilingConstraints& constraints_;
  TilingChoice best_;
};

}  // namespace

void GridSum::add_product(AxisSum y, AxisSum x) {
  first_row_.first_tile += y.first_tile * x.first_tile;
  first_row_.per_edge += y.first_tile * x.per_edge;
  per_row_edge_.first_tile += y.per_edge * x.first_tile;
  per_row_edge_.per_edge += y.per_edge * x.per_edge;
}

double GridSum::evaluate(double row_count, double column_count) const {
  const auto sum_columns = [&](AxisSum sum) { return sum.first_tile + (column_count - 1) * sum.per_edge; };
  return sum_columns(first_row_) + (row_count - 1) * sum_columns(per_row_edge_);
}

double TileBytes::evaluate(int column_count) const {
  // Of two columns, each has a halo on one side only.
  return fixed + std::min(at_full_width, at_full_width / column_count + (column_count == 2 ? halo / 2 : halo));
}

int get_band_height(int height, int band_count) {
  assert(height >= 1 && band_count >= 1);
  return std::min(height, ops::round_up(ops::divide_round_up(height, band_count), Tiling::kEdgeMultiple));
}

int get_max_channel_part_count(const PlannerContext& context, int layer_index, int thread_count) {
  const Layer& layer = *context.graph.layers[layer_index];
  const int output_index = layer.dataflow().outputs[0];
  const double tile_pixel_count = count_pixels(context.lifetimes.get_required_region(output_index)) / thread_count;
  const bool is_limited_by_weights = layer.get_weight_bytes() > context.request.machine.l2_cache_bytes &&
                                     tile_pixel_count <= kAmortizingPixelsPerThread * thread_count;
  if (!is_limited_by_weights || layer.get_divisible_cost() == 0) return 1;
  return std::clamp(context.graph.tensors[output_index].channel_count / Tiling::kChannelMultiple, 1, thread_count);
}

TilingChoice choose_tiling(const PlannerContext& context, const PhaseProfile& profile,
                           const TilingConstraints& constraints) {
  assert(constraints.thread_count >= 1 && (context.request.stream || !constraints.streams_output));
  return TilingSearch(context, profile, constraints).find_best_tiling();
}

}  // namespace octavo::engine
