#include "runtime/plan/ranges.h"

#include <cassert>

namespace octavo::engine {
namespace {

// Enough rows of the extent that a sink at a lower resolution gets a non-empty range.
constexpr int kSkewProbeHeight = 32;

}  // namespace

Range scale_to_sink(const Phase& phase, const Stage& sink, Axis axis, Range tile_range) {
  assert(sink.is_sink());
  const Range target = select_axis(axis, sink.target);
  const bool is_aligned = axis == Axis::kX && sink.kind == Stage::Kind::kReduce;
  const auto scale_edge = [&](int64_t edge) {
    const int index = target.begin + static_cast<int>(edge * target.size() / select_axis(axis, phase.extent));
    if (!is_aligned) return index;
    return std::min(ops::round_up(index, sink.layer->dataflow().reduction_column_alignment), target.end);
  };
  return {scale_edge(tile_range.begin), scale_edge(tile_range.end)};
}

void infer_ranges(const Phase& phase, Axis axis, Range tile_range, TensorSizes sizes, Range* stage_ranges,
                  Range* ring_ranges) {
  std::fill_n(stage_ranges, phase.stages.size(), Range{});
  std::fill_n(ring_ranges, phase.rings.size(), Range{});
  for (size_t i = phase.stages.size(); i-- > 0;) {
    const Stage& stage = phase.stages[i];
    if (stage.is_sink()) stage_ranges[i] = scale_to_sink(phase, stage, axis, tile_range);
    if (stage_ranges[i].empty()) continue;
    for (const Read& read : phase.get_reads(stage)) {
      const Ring& ring = phase.rings[read.ring_index];
      assert(static_cast<size_t>(ring.producer) < i);
      const Range range = get_required_range(stage, read, axis, stage_ranges[i], sizes);
      ring_ranges[read.ring_index] = ops::compute_hull(ring_ranges[read.ring_index], range);
      stage_ranges[ring.producer] =
          ops::compute_hull(stage_ranges[ring.producer], clamp_to_extent(range, select_axis(axis, ring.size)));
    }
  }
}

void RowScheduler::start_tile(Range tile_range) {
  Range* const first_blocks = memory_.first_blocks;
  const bool is_skewed = phase_.tiling.is_skewed;
  infer_ranges(phase_, Axis::kY, tile_range, sizes_, remaining_rows_, memory_.ring_rows);
  if (is_skewed) {
    const Range probe_rows{tile_range.begin, std::min(tile_range.begin + kSkewProbeHeight, tile_range.end)};
    infer_ranges(phase_, Axis::kY, probe_rows, sizes_, first_blocks, memory_.ring_rows);
  }
  for (size_t i = 0; i < phase_.stages.size(); ++i) {
    const int begin = remaining_rows_[i].begin;
    const Stage& stage = phase_.stages[i];
    int first_block_height = is_skewed ? std::max(first_blocks[i].end - begin, 0) % stage.block_height : 0;
    if (stage.kind == Stage::Kind::kLayer) {
      if (const std::optional<int> offset = stage.layer->get_block_row_offset())
        first_block_height = stage.block_height - (begin - *offset) % stage.block_height;
    }
    first_blocks[i] = {begin, begin + first_block_height};
  }
}

// Each stage's range starts at its first row in the tile, so the limits are independent of the progress so far.
void RowScheduler::set_row_limit(int end_row) {
  for (size_t i = 0; i < phase_.stages.size(); ++i) remaining_rows_[i].end = memory_.first_blocks[i].begin;
  set_sink_limits(end_row);
  for (size_t i = phase_.stages.size(); i-- > 0;) {
    const Stage& stage = phase_.stages[i];
    const Range output_range{memory_.first_blocks[i].begin, remaining_rows_[i].end};
    if (output_range.empty()) continue;
    for (const Read& read : phase_.get_reads(stage)) {
      const Ring& ring = phase_.rings[read.ring_index];
      int& end = remaining_rows_[ring.producer].end;
      end = std::max(end,
                     clamp_to_extent(get_required_range(stage, read, Axis::kY, output_range, sizes_), ring.size.y).end);
    }
  }
}

void RowScheduler::set_sink_limits(int end_row) {
  for (size_t sink_index = phase_.stages.size() - 1; phase_.stages[sink_index].is_sink(); --sink_index) {
    remaining_rows_[sink_index].end = scale_to_sink(phase_, phase_.stages[sink_index], Axis::kY, {0, end_row}).end;
  }
}

int RowScheduler::find_slowest_sink() const {
  int slowest_sink = -1;
  int64_t min_completed_rows = 1;  // numerator of the smallest completed fraction
  int64_t slowest_total_rows = 1;
  for (int sink_index = static_cast<int>(phase_.stages.size()) - 1; phase_.stages[sink_index].is_sink(); --sink_index) {
    const Range target = phase_.stages[sink_index].target.y;
    const int64_t completed_rows = remaining_rows_[sink_index].begin - target.begin;
    const bool is_slower = completed_rows * slowest_total_rows < min_completed_rows * target.size();
    if (remaining_rows_[sink_index].empty() || !is_slower) continue;
    slowest_sink = sink_index;
    min_completed_rows = completed_rows;
    slowest_total_rows = target.size();
  }
  return slowest_sink;
}

}  // namespace octavo::engine
