// A phase starts from a checkpoint, a position whose live tensors are materialized, and computes the layers from there
// to its end. A global reduction forces a phase to end, since it consumes an entire tensor before it produces a pixel.
// Any other boundary is optional: it costs memory and transfers, but resets the halo to zero and shrinks the working
// set. After a reduction, the next phase can start from
//
//   - a new checkpoint among this phase's layers;
//   - the same checkpoint, at the cost of more recomputation;
//   - the graph inputs, which frees the memory for a new checkpoint.
//
// The best partition is a shortest path over these choices. Dynamic programming visits the candidate boundaries in
// order, and keeps the best path to each checkpoint that may still be useful. The number of optional candidates is
// bounded, and a reduction prunes all older paths unless memory is scarce, so the time is nearly linear in the layers.
//
// On N residual blocks with channel attention, memory for a little over two tensors gives no recomputation, a little
// over one gives twice the work, exactly one sqrt(N) times, and none N / 2 times.
#include "runtime/plan/partition.h"

#include <cassert>

#include "runtime/plan/phase_profiler.h"
#include "runtime/plan/planning_bytes.h"

namespace octavo::engine {
namespace {

// The layers are divided into this many ranges, and the position with the minimum live bytes in each is a candidate.
constexpr int kMaxOptionalBoundaries = 64;
// Channel parts need a phase for each layer, so the positions around such layers are candidates too, up to this many.
constexpr int kMaxChannelPartBoundaries = 128;
// An optional boundary must save more than the error of the cost model.
constexpr double kOptionalBoundaryCostFactor = 1.01;
// A banded phase needs memory for this fraction of the tensors that it overwrites, in addition to the results.
constexpr double kBandOverlapFraction = 3.0 / kBandCount;
// Limits the size of a schedule. Enough for a few hundred channel attention blocks with full recomputation.
constexpr int kMaxRecomputedStageCount = 400'000;

class PartitionSearch {
 public:
  PartitionSearch(const PlannerContext& context, const PartitionParams& params)
      : context_(context), lifetimes_(context.lifetimes), params_(params), profiler_(context, params.thread_count) {}

  Partition find_best_partition() {
    const int layer_count = lifetimes_.layer_count();
    const int range_length = ops::divide_round_up(std::max(layer_count, 1), kMaxOptionalBoundaries);
    int previous_reduction = 0;
    int optional_boundary = 0;
    int channel_part_boundary_count = 0;
    for (int position = 0; position < layer_count; ++position) {
      if (position % range_length == 0)
        optional_boundary =
            lifetimes_.find_min_live_position({position, std::min(position + range_length, layer_count)});
      const bool is_candidate =
          position == optional_boundary ||
          (is_adjacent_to_divisible_layer(position) && ++channel_part_boundary_count <= kMaxChannelPartBoundaries);
      if (lifetimes_.is_required_reduction(position)) {
        add_reduction(position, {std::exchange(previous_reduction, position) + 1, position});
      } else if (is_candidate && lifetimes_.get_live_bytes(position) > 0) {
        std::array successors{Successor{position}};
        end_phases(position, successors, false);
        add_paths(position, successors);
      }
    }
    end_phases(layer_count, {}, true);
    return trace_partition(find_best_path());
  }

 private:
  // A change of checkpoint. Later reductions start phases from the same checkpoint, until the next Link.
  struct Link {
    PhaseBoundary boundary;
    int parent = -1;  // index in links_
  };

  // A sequence of phases. The totals cover those that have ended.
  struct Path {
    int link_index = 0;
    Estimate estimate;
    double max_tile_bytes = 0;
    int worker_count = 1;
    int stage_count = 0;
  };

  // The best path to a new checkpoint, among the paths evaluated so far.
  struct Successor {
    int checkpoint = 0;
    double written_bytes = 0;  // of the checkpoint's tensors that the current phase computes
    Path path;                 // with the link_index of its parent
    bool is_banded = false;
  };

  bool is_adjacent_to_divisible_layer(int position) const {
    const auto is_divisible = [&](int layer_index) {
      return get_max_channel_part_count(context_, layer_index, params_.thread_count) > 1;
    };
    return position > 0 && (is_divisible(position - 1) || is_divisible(position));
  }
  int get_checkpoint(const Path& path) const { return links_[path.link_index].boundary.checkpoint; }
  bool is_better(const Path& a, const Path& b) const {
    return a.estimate.is_better_than(b.estimate, params_.max_bytes);
  }
  Path find_best_path() const {
    return *std::min_element(paths_.begin(), paths_.end(),
                             [&](const Path& a, const Path& b) { return is_better(a, b); });
  }

  // `interior` contains the positions after the previous reduction.
  void add_reduction(int position, Range interior) {
    std::array successors{Successor{interior.empty() ? 0 : lifetimes_.find_min_live_position(interior)},
                          Successor{position}, Successor{0}};
    const bool is_memory_scarce = end_phases(position, std::span(successors).first(2), true);
    if (const Path best_path = find_best_path(); is_memory_scarce && get_checkpoint(best_path) > 0)
      successors[2].path = best_path;
    add_paths(position, successors);
    // A path is dominated by one that is at least as good and has a later checkpoint, unless that needs more memory.
    for (size_t i = paths_.size() - 1; i-- > 0;) {
      const Path& path = paths_[i];
      const auto dominates = [&](const Path& other) {
        return !is_better(path, other) && (!is_memory_scarce || lifetimes_.get_live_bytes(get_checkpoint(other)) <=
                                                                    lifetimes_.get_live_bytes(get_checkpoint(path)));
      };
      if (path.stage_count > kMaxRecomputedStageCount || std::any_of(paths_.begin() + i + 1, paths_.end(), dominates))
        paths_.erase(paths_.begin() + i);
    }
  }

  // Evaluates the phase from each path's checkpoint to `end_layer` as the writer of each successor. If the boundary is
  // forced, also appends that phase to the path itself. Returns whether any checkpoints took most of the memory.
  bool end_phases(int end_layer, std::span<Successor> successors, bool is_forced) {
    bool is_memory_scarce = false;
    profiler_.start_phase(end_layer);
    int layer_index = end_layer;
    for (auto path = paths_.rbegin(); path != paths_.rend(); ++path) {
      const int checkpoint = get_checkpoint(*path);
      const PhaseProfile profile = profiler_.extend_to(checkpoint);
      const double read_bytes = lifetimes_.get_live_bytes(checkpoint);
      for (Successor& successor : successors) {
        if (successor.checkpoint <= checkpoint) continue;
        for (int i = checkpoint; i < std::min(layer_index, successor.checkpoint); ++i)
          successor.written_bytes += lifetimes_.get_live_bytes(successor.checkpoint, i);
        const double total_bytes = read_bytes + successor.written_bytes;
        const bool tries_bands = 2 * params_.item_count * total_bytes > params_.max_bytes;
        is_memory_scarce = is_memory_scarce || tries_bands;
        evaluate_successor(successor, *path, {end_layer, successor.checkpoint}, profile, total_bytes);
        const double released_bytes = total_bytes - lifetimes_.get_live_bytes(successor.checkpoint);
        const double reused_bytes = (1 - kBandOverlapFraction) * std::min(released_bytes, successor.written_bytes);
        if (tries_bands && reused_bytes > 0)
          evaluate_successor(successor, *path, {end_layer, successor.checkpoint, true}, profile,
                             total_bytes - reused_bytes);
      }
      if (is_forced) *path = append_phase(*path, {end_layer, checkpoint}, profile, 0, read_bytes);
      layer_index = checkpoint;
    }
    return is_memory_scarce;
  }

  void evaluate_successor(Successor& successor, const Path& parent, PhaseBoundary end, const PhaseProfile& profile,
                          double buffer_bytes) const {
    const Estimate lower_bound{parent.estimate.bytes,
                               parent.estimate.cost + profile.work.evaluate(1, 1) / params_.thread_count};
    if (!lower_bound.is_better_than(successor.path.estimate, params_.max_bytes)) return;
    const Path path = append_phase(parent, end, profile, successor.written_bytes, buffer_bytes);
    if (!is_better(path, successor.path)) return;
    successor.path = path;
    successor.is_banded = end.is_banded;
  }

  // `buffer_bytes` is the peak size of the materialized tensors during the phase, per batch item.
  Path append_phase(Path path, PhaseBoundary end, const PhaseProfile& profile, double written_bytes,
                    double buffer_bytes) const {
    const std::optional<StreamRequirements>& stream = context_.request.stream;
    const bool is_last = end.layer == lifetimes_.layer_count();
    const bool streams_input = stream && is_last && path.stage_count == 0;
    path.stage_count += profile.stage_count;
    const double shared_bytes = estimate_planning_bytes(context_, path.stage_count) +
                                (stream && !streams_input ? 1.0 * stream->input_height * stream->input_row_bytes : 0);
    // Once a path has exceeded the limit, it gains nothing from staying below its own peak.
    const double available_bytes = std::max(params_.max_bytes, path.estimate.bytes) - shared_bytes;
    const double resident_bytes = params_.uses_storage ? 0 : params_.item_count * buffer_bytes;
    const TilingChoice tiling =
        choose_tiling(context_, profiler_.add_writes(profile, written_bytes),
                      {.thread_count = params_.thread_count,
                       .item_count = params_.item_count,
                       .max_bytes = params_.uses_storage ? available_bytes / 2 : available_bytes - resident_bytes,
                       .band_count = end.is_banded ? kBandCount : 1,
                       .streams_input = streams_input,
                       .streams_output = stream && is_last,
                       .allows_channel_parts = !is_last && !params_.uses_storage});
    const bool is_optional = !is_last && !lifetimes_.is_required_reduction(end.layer);
    path.estimate.cost += tiling.estimate.cost * (is_optional ? kOptionalBoundaryCostFactor : 1);
    path.estimate.bytes = std::max(path.estimate.bytes, shared_bytes + resident_bytes + tiling.estimate.bytes);
    path.max_tile_bytes = std::max(path.max_tile_bytes, shared_bytes + tiling.estimate.bytes);
    path.worker_count = std::max(path.worker_count, tiling.worker_count);
    if (params_.uses_storage) {
      // Long-lived tensors that the phase does not access go to storage first, and cost it nothing.
      const double accessed_bytes = buffer_bytes - lifetimes_.get_live_bytes(get_checkpoint(path)) + profile.read_bytes;
      const double capacity = std::max(0.0, available_bytes - tiling.estimate.bytes) / params_.item_count;
      if (accessed_bytes > capacity) {
        path.estimate.cost += context_.request.machine.storage_byte_cost * (profile.read_bytes + written_bytes) *
                              (1 - capacity / accessed_bytes);
      }
    }
    return path;
  }

  void add_paths(int end_layer, std::span<const Successor> successors) {
    for (const Successor& successor : successors) {
      Path path = successor.path;
      if (!path.estimate.is_better_than({}, 0)) continue;
      links_.push_back({{end_layer, successor.checkpoint, successor.is_banded}, path.link_index});
      path.link_index = static_cast<int>(links_.size()) - 1;
      const auto is_earlier = [&](const Path& other) { return get_checkpoint(other) <= successor.checkpoint; };
      paths_.insert(std::partition_point(paths_.begin(), paths_.end(), is_earlier), path);
    }
  }

  Partition trace_partition(const Path& path) const {
    Partition partition{params_, {}, path.estimate, path.max_tile_bytes, path.worker_count};
    int link_index = path.link_index;
    for (int position = lifetimes_.layer_count(); position-- > 0;) {
      const Link& link = links_[link_index];
      if (link_index != 0 && link.boundary.layer == position) {
        partition.boundaries.push_back(link.boundary);
        link_index = link.parent;
      } else if (lifetimes_.is_required_reduction(position)) {
        partition.boundaries.push_back({position, link.boundary.checkpoint});
      }
    }
    assert(link_index == 0);
    std::reverse(partition.boundaries.begin(), partition.boundaries.end());
    return partition;
  }

  const PlannerContext& context_;
  const Lifetimes& lifetimes_;
  PartitionParams params_;
  PhaseProfiler profiler_;
  std::vector<Link> links_{Link{}};
  std::vector<Path> paths_{Path{0, {0, 0}}};  // sorted by checkpoint
};

}  // namespace

Partition choose_partition(const PlannerContext& context, const PartitionParams& params) {
  return PartitionSearch(context, params).find_best_partition();
}

}  // namespace octavo::engine
