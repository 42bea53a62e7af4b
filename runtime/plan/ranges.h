// Bounds inference and row ordering for one tile. The planner and the executor both use this code, so the ring sizes
// that the planner computes are exactly those that the executor needs.
#pragma once

#include <cassert>
#include <span>

#include "runtime/plan/schedule.h"

namespace octavo::engine {

inline ops::Region make_region(Size size) { return {{0, size.y}, {0, size.x}}; }
inline double count_pixels(const ops::Region& region) { return 1.0 * region.y.size() * region.x.size(); }
inline ops::Region get_bounding_region(const ops::Region& a, const ops::Region& b) {
  return {ops::compute_hull(a.y, b.y), ops::compute_hull(a.x, b.x)};
}

// See PlanRequest::output_margin.
inline Range add_margin(Axis axis, Range range, Size margin) {
  return {range.begin - select_axis(axis, margin), range.end + (axis == Axis::kX ? margin.x : 0)};
}

inline ops::Region get_required_input_region(const Layer& layer, size_t input_index, const ops::Region& output_region,
                                             TensorSizes sizes) {
  return {layer.get_required_input_range(input_index, Axis::kY, output_region.y, sizes),
          layer.get_required_input_range(input_index, Axis::kX, output_region.x, sizes)};
}

// Returns the range of `read` that `stage` requires to compute `output_range`. It may extend outside the tensor.
inline Range get_required_range(const Stage& stage, const Read& read, Axis axis, Range output_range,
                                TensorSizes sizes) {
  if (read.input_index != Read::kElementwise)
    return stage.layer->get_required_input_range(read.input_index, axis, output_range, sizes);
  return add_margin(axis, output_range, stage.margin);
}

// Clamps `requested` to [0, extent). The result is never empty, so a ring exists even if only its padding is read.
inline Range clamp_to_extent(Range requested, int extent) {
  assert(extent > 0);
  const int begin = std::clamp(requested.begin, 0, extent - 1);
  return {begin, std::clamp(requested.end, begin + 1, extent)};
}

inline ops::Region clamp_to_size(const ops::Region& requested, Size size) {
  return {clamp_to_extent(requested.y, size.y), clamp_to_extent(requested.x, size.x)};
}

// Maps `tile_range` from the coordinates of the phase's extent to those of the sink's target.
Range scale_to_sink(const Phase& phase, const Stage& sink, Axis axis, Range tile_range);

// Propagates `tile_range` backward from the sinks. `stage_ranges` receives the range that each stage computes, and
// `ring_ranges` the range that is read of each ring, including padding.
void infer_ranges(const Phase& phase, Axis axis, Range tile_range, TensorSizes sizes, Range* stage_ranges,
                  Range* ring_ranges);

// Schedules the row blocks of a phase depth first and on demand: a stage computes its next block only when a consumer
// requires it. All state is in the caller's Memory, so a new RowScheduler on the same memory resumes the previous one.
class RowScheduler {
 public:
  struct Request {
    int stage_index;
    int end_row;
  };

  // Arrays with one element per stage, or per ring. The explicit request_stack avoids recursion on deep networks.
  struct Memory {
    Range* remaining_rows;  // the rows that each stage has yet to compute
    Range* first_blocks;    // see Tiling::is_skewed
    Request* request_stack;
    Range* ring_rows;  // used only by start_tile()
  };

  RowScheduler(const Phase& phase, TensorSizes sizes, const Memory& memory)
      : phase_(phase), sizes_(sizes), memory_(memory), remaining_rows_(memory.remaining_rows) {}

  // `tile_range` contains all rows of the extent that later calls may advance through.
  void start_tile(Range tile_range);
  // Limits every stage to what the extent's rows before `end_row` require, so that no block reads later input rows.
  void set_row_limit(int end_row);
  Range get_remaining_rows(int stage_index) const { return remaining_rows_[stage_index]; }

  // Advances until the sinks reach `end_row` of the extent. Calls visitor(stage_index, block) for each block, and
  // returns false as soon as the visitor does.
  template <class Visitor>
  bool advance_to(int end_row, Visitor visitor) {
    set_sink_limits(end_row);
    for (int sink_index = find_slowest_sink(); sink_index >= 0; sink_index = find_slowest_sink()) {
      if (!produce_rows({sink_index, remaining_rows_[sink_index].begin + 1}, visitor)) return false;
    }
    return true;
  }

  // advance_to() for a sliding window, within the band that ends at `band_end`. At that row it also consumes all of the
  // band's input rows, since a stream's caller may overwrite them afterward.
  template <class Visitor>
  bool slide_to(int end_row, int band_end, Visitor visitor) {
    set_row_limit(band_end);
    if (!advance_to(end_row, visitor)) return false;
    if (end_row < band_end) return true;
    for (int stage_index = 0; phase_.stages[stage_index].kind == Stage::Kind::kReadInput; ++stage_index) {
      if (!produce_rows({stage_index, remaining_rows_[stage_index].end}, visitor)) return false;
    }
    return true;
  }

 private:
  // Returns the sink with the smallest completed fraction, or -1 if all are complete. Sinks advance together because
  // a shared ring must buffer the rows between them.
  int find_slowest_sink() const;
  void set_sink_limits(int end_row);

  Range get_next_block(int stage_index) const {
    const Range remaining_range = remaining_rows_[stage_index];
    const int first_end = memory_.first_blocks[stage_index].end;
    const int end =
        remaining_range.begin < first_end ? first_end : remaining_range.begin + phase_.stages[stage_index].block_height;
    return {remaining_range.begin, std::min(end, remaining_range.end)};
  }

  // Returns whether a producer has yet to compute rows that `block` requires, and sets producer_request to the first.
  bool find_pending_producer(const Stage& stage, Range block, Request& producer_request) const {
    for (const Read& read : phase_.get_reads(stage)) {
      const Ring& ring = phase_.rings[read.ring_index];
      if (remaining_rows_[ring.producer].begin >= ring.size.y) continue;
      const int end = clamp_to_extent(get_required_range(stage, read, Axis::kY, block, sizes_), ring.size.y).end;
      if (remaining_rows_[ring.producer].begin >= end) continue;
      assert(end <= remaining_rows_[ring.producer].end);
      producer_request = {ring.producer, end};
      return true;
    }
    return false;
  }

  template <class Visitor>
  bool produce_rows(Request request, Visitor& visitor) {
    Request* stack_top = memory_.request_stack;
    *stack_top++ = request;
    while (stack_top != memory_.request_stack) {
      const auto [stage_index, end_row] = stack_top[-1];
      if (remaining_rows_[stage_index].begin >= end_row) {
        --stack_top;
        continue;
      }
      const Range block = get_next_block(stage_index);
      if (Request producer_request{}; find_pending_producer(phase_.stages[stage_index], block, producer_request)) {
        assert(stack_top < memory_.request_stack + phase_.stages.size());
        *stack_top++ = producer_request;
        continue;
      }
      if (!visitor(stage_index, block)) return false;
      remaining_rows_[stage_index].begin = block.end;
    }
    return true;
  }

  const Phase& phase_;
  TensorSizes sizes_;
  Memory memory_;
  Range* remaining_rows_;
};

}  // namespace octavo::engine
