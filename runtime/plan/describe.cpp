// Formats a plan as text, for `octavo-run --plan` and octavo_describe_plan().
#include <array>
#include <cstdio>
#include <utility>

#include "runtime/plan/ranges.h"

namespace octavo::engine {
namespace {

template <class... Arguments>
std::string format_text(const char* pattern, Arguments... arguments) {
  std::array<char, 160> text{};
  std::snprintf(text.data(), text.size(), pattern, arguments...);
  return text.data();
}

std::string format_bytes(size_t bytes) {
  const double kib = static_cast<double>(bytes) / 1024;
  return kib < 1024 ? format_text("%.0f KiB", kib) : format_text("%.1f MiB", kib / 1024);
}

std::string format_count(int64_t count, const char* singular, const char* plural) {
  return std::to_string(count) + " " + (count == 1 ? singular : plural);
}

std::string get_stage_label(const Stage& stage, bool is_recomputed) {
  switch (stage.kind) {
    case Stage::Kind::kReadInput:
      return "read input";
    case Stage::Kind::kReadMaterialized:
      return "read materialized";
    case Stage::Kind::kWriteOutput:
      return "write output";
    case Stage::Kind::kWriteMaterialized:
      return "materialize";
    case Stage::Kind::kReduce:
      return "global reduction";
    case Stage::Kind::kLayer:
      break;
  }
  return stage.layer->get_name() + (is_recomputed ? " (recomputed)" : "");
}

std::string describe_tiling(const Phase& phase) {
  const Tiling& tiling = phase.tiling;
  return format_text("%dx%d in %dx%d tiles, ", phase.extent.x, phase.extent.y, tiling.get_tile_count(Axis::kX),
                     tiling.get_tile_count(Axis::kY)) +
         (tiling.channel_part_count > 1 ? format_text("%d channel parts, ", tiling.channel_part_count) : "") +
         format_count(tiling.worker_count, "worker", "workers") + (tiling.is_skewed ? ", skewed" : "") +
         (tiling.uses_sliding_window ? ", sliding window" : "") + (phase.is_banded ? ", in place" : "") +
         format_text(", halos add %.0f%%\n", 100 * (phase.total_work / phase.min_cost - 1));
}

std::string describe_stage(const Schedule& schedule, const Phase& phase, const Stage& stage, bool is_recomputed) {
  std::string text;
  std::string first_column = get_stage_label(stage, is_recomputed);
  const auto add_line = [&](const Ring& ring, const std::string& rows_text, const std::string& memory_text) {
    const std::string shape = format_text("%dx%dx%d %s", ring.size.x, ring.size.y, ring.tensor.channel_count,
                                          ring.tensor.is_float ? "float" : "int8");
    text += format_text("  %-24s %-22s %4s %10s  ", std::exchange(first_column, {}).c_str(), shape.c_str(),
                        rows_text.c_str(), memory_text.c_str()) +
            schedule.graph->tensor_names[ring.tensor.index] + "\n";
  };
  for (const int ring_index : phase.get_writes(stage)) {
    const Ring& ring = phase.rings[ring_index];
    add_line(ring, ring.is_aliased ? "all" : std::to_string(ring.slot_count),
             format_bytes(ring.pitch * (ring.slot_count + 1)));
  }
  if (stage.is_sink()) {
    const bool has_buffer = stage.buffer_index != Stage::kNoBuffer;
    add_line(phase.rings[phase.get_reads(stage)[0].ring_index], "",
             has_buffer ? format_bytes(schedule.buffers[stage.buffer_index].bytes) : "");
  }
  return text;
}

std::string summarize_schedule(const Schedule& schedule) {
  const size_t item_count = schedule.concurrent_item_count;
  std::string text = "Threads: " + std::to_string(schedule.get_thread_count());
  if (schedule.get_thread_count() > schedule.worker_count) text += ", one batch item per thread";
  text += "\nMemory:  " + format_bytes(schedule.get_working_bytes()) + " (tiles " +
          format_bytes(item_count * schedule.tile_memory_bytes) + ", materialized " +
          format_bytes(item_count * schedule.buffer_bytes);
  if (const StreamLayout& stream = schedule.stream; schedule.is_stream())
    text += ", stream " + format_bytes(stream.input_bytes + stream.bytes - stream.output_offset);
  text += ", plan " + format_bytes(schedule.planning_bytes) + ")\n";
  double min_work = 0;
  for (const auto& layer : schedule.graph->layers)
    min_work += layer->get_cost() * count_pixels(make_region(schedule.sizes[layer->dataflow().outputs[0]]));
  if (min_work > 0) {
    text += format_text("Work:    %.2f times that of computing each layer once\n", schedule.total_work / min_work);
  }
  if (schedule.storage_bytes > 0)
    text += "Storage: " + format_bytes(item_count * schedule.storage_bytes) + " of materialized tensors\n";
  if (schedule.is_stream()) {
    text += "Stream:  " + format_count(std::ssize(schedule.stream.output_chunks), "output chunk", "output chunks") +
            ", buffering " + format_count(schedule.stream.output_row_count, "output row", "output rows") + " and " +
            format_count(schedule.stream.input_row_count, "input row", "input rows") + "\n";
  }
  return text;
}

}  // namespace

std::string describe_plan(const Plan& plan) {
  const Schedule& schedule = plan.schedule();
  std::string text = summarize_schedule(schedule);
  std::vector<bool> is_computed(schedule.graph->layers.size());
  int phase_number = 0;
  for (const Phase& phase : schedule.phases) {
    text += format_text("\nPhase %d of %zu: ", ++phase_number, schedule.phases.size()) + describe_tiling(phase);
    text += format_text("  %-24s %-22s %4s %10s  %s\n", "stage", "tensor", "rows", "memory", "name");
    for (const Stage& stage : phase.stages) {
      const bool is_layer = stage.kind == Stage::Kind::kLayer;
      text += describe_stage(schedule, phase, stage, is_layer && is_computed[stage.index]);
      if (is_layer) is_computed[stage.index] = true;
    }
  }
  return text;
}

}  // namespace octavo::engine
