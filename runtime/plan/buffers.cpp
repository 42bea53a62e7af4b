// A buffer consists of segments, which are ranges of its rows with their own lifetimes and offsets. Time advances by
// one step for each band of each phase. A banded phase releases the top segments of its inputs before it writes the
// bottom segments of its results, so they share memory: a residual block updates its tensor in place, despite its halo.
#include "runtime/plan/buffers.h"

#include <cassert>
#include <tuple>

namespace octavo::engine {
namespace {

// Leaves memory for the error of the tiles' estimate when tensors fill the remainder.
constexpr double kTileBytesMargin = 1.25;
// A tensor that is live in more phases than this is mostly idle, so it is the first to go to storage.
constexpr int kMaxActivePhaseCount = 3;
constexpr size_t kMaxTailPaddingBytes = ops::kTailPaddingElements * sizeof(float);

bool is_materializing(const Stage& stage) { return stage.kind == Stage::Kind::kWriteMaterialized; }

// A tensor's segments match the bands of the phase that writes it.
void create_segments(Schedule& schedule, bool uses_storage) {
  std::vector<bool> is_segmented(schedule.buffers.size(), uses_storage);
  for (const Phase& phase : schedule.phases) {
    for (const Stage& stage : phase.stages) {
      if (phase.is_banded && stage.buffer_index != Stage::kNoBuffer) is_segmented[stage.buffer_index] = true;
    }
  }
  for (const Phase& phase : schedule.phases) {
    for (const Stage& stage : phase.stages) {
      if (!is_materializing(stage) && (stage.kind != Stage::Kind::kReduce || stage.reduced_input_index > 0)) continue;
      Buffer& buffer = schedule.buffers[stage.buffer_index];
      const int height = is_materializing(stage) ? buffer.region.y.size() : 1;
      const int64_t band_height =
          is_segmented[stage.buffer_index] ? get_band_height(phase.extent.y, kBandCount) : phase.extent.y;
      buffer.segment_height = static_cast<int>(ops::divide_round_up<int64_t>(height * band_height, phase.extent.y));
      buffer.first_segment = static_cast<int>(schedule.segments.size());
      // An epilogue that reads a tensor in place may read past its end.
      const size_t bytes =
          buffer.bytes / height * buffer.segment_height + (height == buffer.segment_height ? kMaxTailPaddingBytes : 0);
      schedule.segments.insert(
          schedule.segments.end(), ops::divide_round_up(height, buffer.segment_height),
          {.bytes = ops::round_up<size_t>(bytes, ops::kAlignment), .buffer_index = stage.buffer_index});
    }
  }
  schedule.segments.shrink_to_fit();
}

void compute_segment_lifetimes(const PlannerContext& context, Schedule& schedule) {
  int step = 0;
  for (const Phase& phase : schedule.phases) {
    PhaseRanges rows(phase, context);
    const int band_height = get_band_height(phase.extent.y, phase.is_banded ? kBandCount : 1);
    const Range phase_steps{step, step + ops::divide_round_up(phase.extent.y, band_height)};
    for (int row = 0; row < phase.extent.y; row += band_height, ++step) {
      rows.infer_for_tile(Axis::kY, {row, std::min(row + band_height, phase.extent.y)});
      for (size_t i = 0; i < phase.stages.size(); ++i) {
        const Stage& stage = phase.stages[i];
        if (stage.buffer_index == Stage::kNoBuffer || rows.stages[i].empty()) continue;
        const Buffer& buffer = schedule.buffers[stage.buffer_index];
        if (stage.layer != nullptr) {  // a reduction's accumulators, which are reset before the first band
          Range& steps = schedule.segments[buffer.first_segment].steps;
          steps = ops::compute_hull(steps, phase_steps);
          continue;
        }
        for (int index = buffer.get_segment_index(rows.stages[i].begin);
             index <= buffer.get_segment_index(rows.stages[i].end - 1); ++index) {
          schedule.segments[index].steps = ops::compute_hull(schedule.segments[index].steps, {step, step + 1});
        }
      }
    }
  }
}

// Greedy first fit: each segment gets the lowest offset at which it overlaps none with an overlapping lifetime.
class SegmentAllocator {
 public:
  size_t find_offset(const Segment& segment) const {
    size_t offset = 0;
    for (const Segment* other : segments_) {
      if (ops::intersect(segment.steps, other->steps).empty()) continue;
      if (offset + segment.bytes <= other->offset) break;
      offset = std::max(offset, other->offset + other->bytes);
    }
    return offset;
  }

  void add_segment(Segment& segment, size_t offset) {
    segment.offset = offset;
    total_bytes_ = std::max(total_bytes_, offset + segment.bytes);
    const auto has_lower_offset = [&](const Segment* other) { return other->offset <= offset; };
    segments_.insert(std::partition_point(segments_.begin(), segments_.end(), has_lower_offset), &segment);
  }

  size_t total_bytes() const { return total_bytes_; }

 private:
  std::vector<const Segment*> segments_;  // sorted by offset
  size_t total_bytes_ = 0;
};

void assign_segment_offsets(const PlannerContext& context, const Partition& partition, Schedule& schedule) {
  const PartitionParams& params = partition.params;
  const double max_memory_bytes = (params.max_bytes - kTileBytesMargin * partition.max_tile_bytes) / params.item_count;
  const auto get_priority = [&](const Segment* segment) {
    const bool is_idle =
        params.uses_storage && schedule.buffers[segment->buffer_index].phases.size() > kMaxActivePhaseCount;
    return std::tuple(is_idle, SIZE_MAX - segment->bytes, segment->steps.begin, segment);
  };
  std::vector<Segment*> segments(schedule.segments.size());
  for (size_t i = 0; i < segments.size(); ++i) segments[i] = &schedule.segments[i];
  std::sort(segments.begin(), segments.end(),
            [&](const Segment* a, const Segment* b) { return get_priority(a) < get_priority(b); });
  SegmentAllocator memory;
  SegmentAllocator storage;
  for (Segment* segment : segments) {
    context.check_cancelled();
    const size_t offset = memory.find_offset(*segment);
    // Accumulators have no region. They and the single pixels stay in memory.
    segment->is_in_storage = params.uses_storage && static_cast<double>(offset + segment->bytes) > max_memory_bytes &&
                             count_pixels(schedule.buffers[segment->buffer_index].region) > 1;
    if (segment->is_in_storage) {
      storage.add_segment(*segment, storage.find_offset(*segment));
    } else {
      memory.add_segment(*segment, offset);
    }
  }
  schedule.buffer_bytes = memory.total_bytes();
  schedule.storage_bytes = storage.total_bytes();
}

void mark_aliased_rings(const Schedule& schedule, Phase& phase) {
  for (Ring& ring : phase.rings) {
    const Stage& producer = phase.stages[ring.producer];
    if (producer.kind != Stage::Kind::kReadMaterialized) continue;
    const Buffer& buffer = schedule.buffers[producer.buffer_index];
    ring.is_aliased =
        buffer.segment_height == buffer.region.y.size() && !schedule.segments[buffer.first_segment].is_in_storage;
  }
  for (const Stage& stage : phase.stages) {
    for (const Read& read : phase.get_reads(stage)) {
      const bool reads_neighbors = read.input_index != Read::kElementwise || stage.kind == Stage::Kind::kWriteOutput;
      if (reads_neighbors) phase.rings[read.ring_index].is_aliased = false;
    }
  }
}

}  // namespace

void allocate_buffers(const PlannerContext& context, const Partition& partition, Schedule& schedule) {
  create_segments(schedule, partition.params.uses_storage);
  compute_segment_lifetimes(context, schedule);
  assign_segment_offsets(context, partition, schedule);
  for (Phase& phase : schedule.phases) mark_aliased_rings(schedule, phase);
}

}  // namespace octavo::engine
