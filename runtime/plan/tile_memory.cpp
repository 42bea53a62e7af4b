#include "runtime/plan/tile_memory.h"

#include <cassert>

namespace octavo::engine {
namespace {

constexpr uint32_t kCancellationCheckInterval = 256;

template <class T>
void update_max(T& value, T candidate) {
  value = std::max(value, candidate);
}

// Maxima over all tile columns.
struct ColumnRequirements {
  std::vector<size_t> left_pixels;   // per ring: pixels left of its producer's first column
  std::vector<size_t> right_pixels;  // per ring: pixels from that column on
  std::vector<size_t> state_bytes;   // per stage
  size_t scratch_bytes = 0;
};

ColumnRequirements measure_tile_columns(const Phase& phase, const PlannerContext& context) {
  ColumnRequirements requirements;
  requirements.left_pixels.resize(phase.rings.size());
  requirements.right_pixels.resize(phase.rings.size());
  requirements.state_bytes.resize(phase.stages.size());
  PhaseRanges ranges(phase, context);
  for (int tile_column = 0; tile_column < phase.tiling.get_tile_count(Axis::kX); ++tile_column) {
    ranges.infer_for_tile(Axis::kX, phase.tiling.get_tile_range(Axis::kX, tile_column));
    for (size_t i = 0; i < phase.stages.size(); ++i) {
      const Stage& stage = phase.stages[i];
      const Range columns = ranges.stages[i];
      if (columns.empty()) continue;
      int tail_padding_pixels = 0;
      if (stage.kind == Stage::Kind::kLayer) {
        int input_column_count = 0;
        for (const Read& read : phase.get_reads(stage)) {
          if (read.input_index == Read::kElementwise) continue;
          update_max(input_column_count, get_required_range(stage, read, Axis::kX, columns, context.sizes).size());
        }
        update_max(requirements.scratch_bytes, stage.layer->get_scratch_bytes(input_column_count, columns.size()));
        update_max(requirements.state_bytes[i], stage.layer->get_state_bytes(columns.size()));
        tail_padding_pixels = stage.layer->get_padding_pixel_count();
      }
      for (const int ring_index : phase.get_writes(stage)) {
        const Range accessed_columns = ops::compute_hull(
            ranges.rings[ring_index], {columns.begin - tail_padding_pixels, columns.end + tail_padding_pixels});
        update_max<size_t>(requirements.left_pixels[ring_index], columns.begin - accessed_columns.begin);
        update_max<size_t>(requirements.right_pixels[ring_index], accessed_columns.end - columns.begin);
      }
    }
  }
  return requirements;
}

class SlotCounter {
 public:
  SlotCounter(Phase& phase, const PlannerContext& context)
      : phase_(phase), context_(context), memory_(phase), scheduler_(phase, context.sizes, memory_.get_memory()) {
    for (Ring& ring : phase.rings) {
      ring.slot_count = std::min(phase.stages[ring.producer].block_height, ring.size.y);
      // A single-row tensor, such as an attention gate, always gets a padding row, so record_block() can skip it.
      ring.has_padding_row = ring.size.y == 1;
    }
  }

  void simulate_phase() {
    const Tiling& tiling = phase_.tiling;
    const auto visit_block = [&](int stage_index, Range block) {
      record_block(phase_.stages[stage_index], block);
      return true;
    };
    if (tiling.uses_sliding_window) scheduler_.start_tile({0, phase_.extent.y});
    for (int row_index = 0; row_index < tiling.get_tile_count(Axis::kY); ++row_index) {
      const Range tile_rows = tiling.get_tile_range(Axis::kY, row_index);
      if (tiling.uses_sliding_window) {
        for (int chunk_index = 1; chunk_index <= tiling.work_chunk_count; ++chunk_index)
          scheduler_.slide_to(tiling.get_work_chunk_begin(tile_rows, chunk_index), tile_rows.end, visit_block);
        continue;
      }
      for (int first_chunk = 0; first_chunk < tiling.work_chunk_count; ++first_chunk) {
        scheduler_.start_tile({tiling.get_work_chunk_begin(tile_rows, first_chunk), tile_rows.end});
        for (int chunk_index = first_chunk; chunk_index < tiling.work_chunk_count; ++chunk_index) {
          scheduler_.advance_to(tiling.get_work_chunk_begin(tile_rows, chunk_index + 1), visit_block);
        }
      }
    }
  }

 private:
  void record_block(const Stage& stage, Range block) {
    if (block_count_++ % kCancellationCheckInterval == 0) context_.check_cancelled();
    for (const Read& read : phase_.get_reads(stage)) {
      Ring& ring = phase_.rings[read.ring_index];
      if (ring.size.y == 1) continue;
      const Range rows = get_required_range(stage, read, Axis::kY, block, context_.sizes);
      update_max(ring.slot_count,
                 scheduler_.get_remaining_rows(ring.producer).begin - clamp_to_extent(rows, ring.size.y).begin);
      update_max(ring.has_padding_row, rows.begin < 0 || rows.end > ring.size.y);
    }
  }

  Phase& phase_;
  const PlannerContext& context_;
  RowSchedulerStorage memory_;
  RowScheduler scheduler_;
  uint32_t block_count_ = 0;
};

}  // namespace

void count_ring_slots(Phase& phase, const PlannerContext& context) { SlotCounter(phase, context).simulate_phase(); }

void compute_tile_memory_layout(Phase& phase, const PlannerContext& context) {
  const ColumnRequirements requirements = measure_tile_columns(phase, context);
  const size_t stage_count = phase.stages.size();
  size_t epilogue_tensor_count = 0;
  size_t overread_bytes = 0;
  for (const Stage& stage : phase.stages) {
    if (stage.kind != Stage::Kind::kLayer) continue;
    const Dataflow& dataflow = stage.layer->dataflow();
    update_max(epilogue_tensor_count, dataflow.operands.size() + dataflow.outputs.size());
    update_max(overread_bytes, stage.layer->get_overread_bytes());
  }

  ops::ScratchLayout allocator;
  TileMemoryLayout& layout = phase.layout;
  layout.claim_offset = allocator.add_buffer(sizeof(uint64_t));
  layout.tensors_offset = allocator.add_buffer(sizeof(ops::RowBuffer) * context.sizes.size());
  layout.epilogue_tensors_offset = allocator.add_buffer(sizeof(std::byte*) * epilogue_tensor_count);
  layout.remaining_rows_offset = allocator.add_buffer(sizeof(Range) * stage_count);
  layout.first_blocks_offset = allocator.add_buffer(sizeof(Range) * stage_count);
  layout.columns_offset = allocator.add_buffer(sizeof(Range) * stage_count);
  layout.ring_ranges_offset = allocator.add_buffer(sizeof(Range) * phase.rings.size());
  layout.request_stack_offset = allocator.add_buffer(sizeof(RowScheduler::Request) * stage_count);
  for (size_t i = 0; i < stage_count; ++i)
    phase.stages[i].state_offset = allocator.add_buffer(requirements.state_bytes[i]);
  // Out-of-bounds reads of a ring land in the adjacent rings. The scratch memory covers those before the first ring,
  // and the trailing gap those after the last.
  layout.scratch_offset = allocator.add_buffer(std::max(requirements.scratch_bytes, overread_bytes));
  for (size_t i = 0; i < phase.rings.size(); ++i) {
    Ring& ring = phase.rings[i];
    if (ring.is_aliased) continue;
    assert(ring.slot_count >= 1);
    const size_t pixel_bytes = ring.tensor.get_pixel_bytes();
    const size_t tail_padding_bytes = size_t{ops::kTailPaddingElements} * ring.tensor.get_element_bytes();
    ring.left_padding_bytes = ops::round_up<size_t>(requirements.left_pixels[i] * pixel_bytes, ops::kAlignment);
    ring.pitch = ops::compute_conflict_free_pitch(ring.left_padding_bytes + requirements.right_pixels[i] * pixel_bytes +
                                                  tail_padding_bytes);
    // Kernels read rows whose values they discard, so the padding row is allocated even if has_padding_row is false.
    ring.offset = allocator.add_buffer(ring.pitch * (ring.slot_count + 1));
  }
  allocator.add_row(overread_bytes, 1);
  layout.bytes = allocator.size();
}

}  // namespace octavo::engine
