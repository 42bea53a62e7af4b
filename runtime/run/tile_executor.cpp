#include "runtime/run/tile_executor.h"

#include <cassert>
#include <chrono>
#include <cstring>

namespace octavo::engine {
namespace {

// Workers add to the shared progress counter in steps of this fraction of the run, to avoid contention.
constexpr double kProgressResolution = 1e-4;

size_t get_counter_index(const Stage& stage, size_t layer_count) {
  if (stage.layer != nullptr) return stage.index;
  return stage.is_sink() ? layer_count + 1 : layer_count;
}

void fill_with_padding(const Ring& ring, std::byte* pixels, int pixel_count) {
  const size_t pixel_bytes = ring.tensor.get_pixel_bytes();
  if (ring.padding == nullptr) {
    std::memset(pixels, ring.tensor.zero_point, pixel_count * pixel_bytes);
    return;
  }
  for (int i = 0; i < pixel_count; ++i) std::memcpy(pixels + i * pixel_bytes, ring.padding, pixel_bytes);
}

}  // namespace

TileExecutor::TileExecutor(RunState& state, const BatchItem& item, const Phase& phase, int worker_index,
                           int memory_index)
    : state_(state),
      schedule_(state.schedule),
      arguments_(state.arguments),
      item_(item),
      phase_(phase),
      worker_index_(worker_index),
      memory_(item.tile_memory + memory_index * phase.layout.bytes),
      tensors_(get_pointer<ops::RowBuffer>(phase.layout.tensors_offset)),
      columns_(get_pointer<Range>(phase.layout.columns_offset)),
      ring_columns_(get_pointer<Range>(phase.layout.ring_ranges_offset)),
      scheduler_(
          phase, schedule_.sizes,
          {get_pointer<Range>(phase.layout.remaining_rows_offset), get_pointer<Range>(phase.layout.first_blocks_offset),
           get_pointer<RowScheduler::Request>(phase.layout.request_stack_offset), ring_columns_}) {
  assert(memory_index < phase.tiling.get_live_tile_count());
}

void TileExecutor::start_tile(const Tile& tile) {
  channel_part_ = tile.channel_part;
  scheduler_.start_tile(tile.rows);
  infer_ranges(phase_, Axis::kX, tile.columns, schedule_.sizes, columns_, ring_columns_);
  for (const Ring& ring : phase_.rings) {
    if (ring.is_aliased) {
      tensors_[ring.tensor.index] = get_aliased_rows(phase_.stages[ring.producer], ring);
      continue;
    }
    std::byte* memory = memory_ + ring.offset;
    tensors_[ring.tensor.index] = {.first_slot = memory + ring.left_padding_bytes,
                                   .pitch = static_cast<ptrdiff_t>(ring.pitch),
                                   .slot_count = ring.slot_count,
                                   .height = ring.size.y,
                                   .first_column = columns_[ring.producer].begin,
                                   .pixel_bytes = ring.tensor.get_pixel_bytes()};
    if (ring.has_padding_row && !columns_[ring.producer].empty()) {
      const Range read_columns = ring_columns_[&ring - phase_.rings.data()];
      fill_with_padding(ring, tensors_[ring.tensor.index].at(-1, read_columns.begin), read_columns.size());
    }
  }
  for (size_t i = 0; i < phase_.stages.size(); ++i) {
    const Stage& stage = phase_.stages[i];
    if (stage.kind == Stage::Kind::kLayer && !columns_[i].empty())
      stage.layer->initialize_state(make_layer_context(stage, {{}, columns_[i]}));
  }
}

bool TileExecutor::advance_to(int end_row) {
  return scheduler_.advance_to(end_row, [&](int stage_index, Range block) { return run_block(stage_index, block); });
}

bool TileExecutor::slide_to(int end_row, int band_end) {
  return scheduler_.slide_to(end_row, band_end,
                             [&](int stage_index, Range block) { return run_block(stage_index, block); });
}

std::byte* TileExecutor::get_buffer(const Stage& stage) const {
  if (stage.buffer_index == Stage::kNoBuffer) return nullptr;
  return item_.buffers + schedule_.get_memory_offset(stage.buffer_index);
}

ops::RowBuffer TileExecutor::get_aliased_rows(const Stage& stage, const Ring& ring) const {
  assert(stage.buffer_index != Stage::kNoBuffer);
  const ops::Region& buffer_region = schedule_.buffers[stage.buffer_index].region;
  return {.first_slot = get_buffer(stage),
          .pitch = ptrdiff_t{buffer_region.x.size()} * ring.tensor.get_pixel_bytes(),
          .slot_count = buffer_region.y.size(),
          .height = ring.size.y,
          .first_column = buffer_region.x.begin,
          .pixel_bytes = ring.tensor.get_pixel_bytes(),
          .first_row = buffer_region.y.begin};
}

LayerContext TileExecutor::make_layer_context(const Stage& stage, const ops::Region& region) const {
  return {{region, tensors_, memory_ + phase_.layout.scratch_offset,
           get_pointer<std::byte*>(phase_.layout.epilogue_tensors_offset)},
          schedule_.sizes,
          memory_ + stage.state_offset,
          get_buffer(stage),
          schedule_.worker_count};
}

bool TileExecutor::run_block(int stage_index, Range rows) {
  using Clock = std::chrono::steady_clock;
  const Stage& stage = phase_.stages[stage_index];
  const Range columns = columns_[stage_index];
  assert(!rows.empty() && rows.size() <= stage.block_height);
  if (columns.empty()) return true;
#ifndef NDEBUG
  for (const Read& read : phase_.get_reads(stage)) {
    const Ring& ring = phase_.rings[read.ring_index];
    const int oldest_row =
        clamp_to_extent(get_required_range(stage, read, Axis::kY, rows, schedule_.sizes), ring.size.y).begin;
    assert(scheduler_.get_remaining_rows(ring.producer).begin - oldest_row <= ring.slot_count);
  }
#endif
  const bool is_timed = !arguments_.nanoseconds.empty();
  const Clock::time_point start_time = is_timed ? Clock::now() : Clock::time_point();
  if (stage.kind == Stage::Kind::kLayer) {
    LayerContext context = make_layer_context(stage, {rows, columns});
    if (stage_index == phase_.divided_stage) {
      const int channel_count = phase_.rings[phase_.get_writes(stage)[0]].tensor.channel_count;
      context.channels = phase_.tiling.get_channel_range(channel_count, channel_part_);
    }
    stage.layer->compute_block(context);
  } else {
    for (int y = rows.begin; y < rows.end; ++y) transfer_row(stage, y, columns);
  }
  for (const int ring_index : phase_.get_writes(stage)) pad_left_and_right(ring_index, rows);
  if (is_timed) {
    arguments_.nanoseconds[get_counter_index(stage, schedule_.graph->layers.size())] +=
        std::chrono::nanoseconds(Clock::now() - start_time).count();
  }
  if (arguments_.monitor != nullptr) report_progress(stage, {rows, columns});
  return !state_.is_cancelled.load(std::memory_order_relaxed);
}

void TileExecutor::report_progress(const Stage& stage, const ops::Region& region) {
  const double total_work = schedule_.total_work * static_cast<double>(schedule_.batch_size);
  unpublished_work_ += stage.cost * count_pixels(region);
  if (unpublished_work_ >= kProgressResolution * total_work) publish_work();
  const double completed_fraction = std::min(state_.completed_work.load(std::memory_order_relaxed) / total_work, 1.0);
  if (!arguments_.monitor->report_progress(worker_index_, static_cast<float>(completed_fraction)))
    state_.is_cancelled = true;
}

void TileExecutor::publish_work() {
  if (unpublished_work_ == 0) return;
  double previous_work = state_.completed_work;
  while (!state_.completed_work.compare_exchange_weak(previous_work, previous_work + unpublished_work_)) {
  }
  unpublished_work_ = 0;
}

void TileExecutor::transfer_row(const Stage& stage, int y, Range x) const {
  const int ring_index = stage.is_sink() ? phase_.get_reads(stage)[0].ring_index : phase_.get_writes(stage)[0];
  const ops::TensorView& tensor = phase_.rings[ring_index].tensor;
  std::byte* pixels = tensors_[tensor.index].at(y, x.begin);
  switch (stage.kind) {
    case Stage::Kind::kReadInput:
      return arguments_.inputs[stage.index]->read(item_.index, y, x, pixels);
    case Stage::Kind::kWriteOutput:
      return arguments_.outputs[stage.index]->write_from_buffer(item_.index, y, x, tensors_[tensor.index]);
    case Stage::Kind::kReadMaterialized:
      if (phase_.rings[ring_index].is_aliased) return;
      [[fallthrough]];
    case Stage::Kind::kWriteMaterialized:
      return transfer_materialized_row(stage, y, x, tensor);
    case Stage::Kind::kReduce:
      return stage.layer->accumulate_row({get_buffer(stage), schedule_.sizes, worker_index_, tensors_},
                                         stage.reduced_input_index, y, x, pixels);
    case Stage::Kind::kLayer:
      assert(false);
  }
}

void TileExecutor::transfer_materialized_row(const Stage& stage, int y, Range x, const ops::TensorView& tensor) const {
  const std::span bytes(tensors_[tensor.index].at(y, x.begin), size_t{1} * x.size() * tensor.get_pixel_bytes());
  const Buffer& buffer = schedule_.buffers[stage.buffer_index];
  assert(ops::intersect(buffer.region.x, x) == x && y >= buffer.region.y.begin && y < buffer.region.y.end);
  const Segment& segment = schedule_.segments[buffer.get_segment_index(y)];
  const size_t row_index = (y - buffer.region.y.begin) % buffer.segment_height;
  const size_t pixel_index = row_index * buffer.region.x.size() + x.begin - buffer.region.x.begin;
  const size_t offset = segment.offset + pixel_index * tensor.get_pixel_bytes();
  if (segment.is_in_storage) {
    const bool has_succeeded = stage.is_sink() ? arguments_.storage->write_bytes(item_.storage_offset + offset, bytes)
                                               : arguments_.storage->read_bytes(item_.storage_offset + offset, bytes);
    if (!has_succeeded) state_.is_cancelled = true;
  } else if (stage.is_sink()) {
    copy_channel_part(tensor, bytes, item_.buffers + offset);
  } else {
    std::memcpy(bytes.data(), item_.buffers + offset, bytes.size());
  }
}

void TileExecutor::copy_channel_part(const ops::TensorView& tensor, std::span<const std::byte> pixels,
                                     std::byte* destination) const {
  if (phase_.tiling.channel_part_count == 1) {
    std::memcpy(destination, pixels.data(), pixels.size());
    return;
  }
  const Range channels = phase_.tiling.get_channel_range(tensor.channel_count, channel_part_);
  const size_t element_bytes = tensor.get_element_bytes();
  for (size_t offset = channels.begin * element_bytes; offset < pixels.size(); offset += tensor.get_pixel_bytes())
    std::memcpy(destination + offset, &pixels[offset], channels.size() * element_bytes);
}

// Must run after the rows are written, since their producer may write past either end of a row.
void TileExecutor::pad_left_and_right(int ring_index, Range rows) const {
  const Ring& ring = phase_.rings[ring_index];
  const ops::RowBuffer& ring_rows = tensors_[ring.tensor.index];
  const Range read_columns = ring_columns_[ring_index];
  for (const Range padding_columns : {Range{read_columns.begin, 0}, Range{ring.size.x, read_columns.end}}) {
    if (padding_columns.empty()) continue;
    for (int y = rows.begin; y < rows.end; ++y)
      fill_with_padding(ring, ring_rows.at(y, padding_columns.begin), padding_columns.size());
  }
}

}  // namespace octavo::engine
