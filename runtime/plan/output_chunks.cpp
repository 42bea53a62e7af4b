#include "runtime/plan/output_chunks.h"

#include <cassert>

namespace octavo::engine {
namespace {

Range find_input_rows(const Phase& phase, std::span<const Range> stage_rows, const StreamRequirements& stream) {
  Range rows;
  for (const Ring& ring : phase.rings) {
    // Every chunk reads the single row of a scalar input, such as a strength. That must not keep image row 0 buffered.
    const bool is_single_row = ring.size.y == 1 && stream.input_height > 1;
    if (phase.stages[ring.producer].kind != Stage::Kind::kReadInput || is_single_row) continue;
    rows = ops::compute_hull(rows, stage_rows[ring.producer]);
  }
  return rows;
}

}  // namespace

StreamLayout compute_stream_layout(const PlannerContext& context, const Schedule& schedule) {
  assert(!schedule.phases.empty());
  const StreamRequirements& stream = *context.request.stream;
  const Phase& phase = schedule.phases.back();
  const Tiling& tiling = phase.tiling;
  const int height = phase.extent.y;
  PhaseRanges ranges(phase, context);
  RowSchedulerStorage memory(phase);
  RowScheduler scheduler(phase, context.sizes, memory.get_memory());
  scheduler.start_tile({0, height});
  const std::span<Range> remaining_rows(memory.get_memory().remaining_rows, phase.stages.size());

  StreamLayout layout{.is_double_buffered =
                          stream.allows_double_buffering && tiling.worker_count > 1 && tiling.band_height < height};
  layout.output_chunks.reserve(ops::divide_round_up(height, tiling.band_height));
  int input_end = 0;
  int previous_input_begin = stream.input_height;
  int previous_output_height = 0;
  if (schedule.phases.size() > 1) layout.input_row_count = input_end = stream.input_height;
  for (int row = 0; row < height; row += tiling.band_height) {
    context.check_cancelled();
    const Range chunk_rows{row, std::min(row + tiling.band_height, height)};
    Range read_rows;
    if (tiling.uses_sliding_window) {
      scheduler.set_row_limit(chunk_rows.end);
      read_rows = find_input_rows(phase, remaining_rows, stream);
      for (Range& remaining_range : remaining_rows) remaining_range.begin = remaining_range.end;
    } else {
      ranges.infer_for_tile(Axis::kY, chunk_rows);
      read_rows = find_input_rows(phase, ranges.stages, stream);
    }
    const Range written_rows = scale_to_sink(phase, phase.stages.back(), Axis::kY, chunk_rows);
    int input_begin = stream.input_height;
    if (const Range rows = stream.get_required_input_rows(read_rows, written_rows); !rows.empty()) {
      input_begin = std::max(rows.begin - stream.input_halo_height, 0);
      input_end = std::max(input_end, std::min(rows.end + stream.input_halo_height, stream.input_height));
    }
    layout.input_row_count = std::max(layout.input_row_count, input_end - std::min(input_begin, previous_input_begin));
    layout.output_row_count = std::max(layout.output_row_count, previous_output_height + written_rows.size());
    if (layout.is_double_buffered) {
      previous_input_begin = input_begin;
      previous_output_height = written_rows.size();
    }
    layout.output_chunks.push_back({input_end, written_rows});
  }
  // The caller's read callback receives every row, so it needs a buffer even if no stage reads the input.
  layout.input_row_count = std::max(layout.input_row_count, 1);
  layout.input_bytes = ops::round_up<size_t>(layout.input_row_count * stream.input_row_bytes, ops::kAlignment);
  return layout;
}

void place_output_rows(const StreamRequirements& stream, Schedule& schedule) {
  const Phase& phase = schedule.phases.back();
  ops::ScratchLayout allocator;
  allocator.add_buffer(schedule.get_item_offset(schedule.concurrent_item_count - 1) + schedule.buffer_bytes);
  for (int i = 0; i < phase.tiling.get_live_tile_count(); ++i) allocator.add_buffer(phase.layout.bytes);
  schedule.stream.output_offset = allocator.add_buffer(schedule.stream.output_row_count * stream.output_row_bytes);
  schedule.stream.bytes = allocator.size();
}

}  // namespace octavo::engine
