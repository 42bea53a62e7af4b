#include "runtime/plan/phases.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace octavo::engine {
namespace {

// Updates the buffers' regions and lifetimes with what the phase reads. Sets the
// phase's min_cost, and its extent to that of the stage with the maximum work.
void analyze_phase(Schedule& schedule, int phase_index, const PlannerContext& context) {
  Phase& phase = schedule.phases[phase_index];
  phase.extent = {1, 1};
  PhaseRanges rows(phase, context);
  PhaseRanges columns(phase, context);
  rows.infer_for_tile(Axis::kY, {0, 1});
  columns.infer_for_tile(Axis::kX, {0, 1});
  double max_stage_cost = 0;
  for (size_t i = 0; i < phase.stages.size(); ++i) {
    const Stage& stage = phase.stages[i];
    const ops::Region region{rows.stages[i], columns.stages[i]};
    const double cost = static_cast<double>(stage.cost) * region.y.size() * region.x.size();
    phase.min_cost += cost;
    if (cost > max_stage_cost) {
      max_stage_cost = cost;
      phase.extent = {region.y.size(), region.x.size()};
    }
    if (stage.buffer_index == Stage::kNoBuffer) continue;
    Buffer& buffer = schedule.buffers[stage.buffer_index];
    buffer.phases = ops::compute_hull(buffer.phases, {phase_index, phase_index + 1});
    if (stage.kind == Stage::Kind::kReadMaterialized) buffer.region = get_bounding_region(buffer.region, region);
  }
}

// Builds the phases from last to first, and the stages of each from its sinks backward. So the regions that later
// phases read are known when a phase is built: a buffer is created at its last reader and completed at its writer.
class PipelineBuilder {
 public:
  PipelineBuilder(const PlannerContext& context, Schedule& schedule)
      : graph_(context.graph),
        lifetimes_(context.lifetimes),
        output_margin_(context.request.output_margin),
        schedule_(schedule),
        ring_indices_(graph_.tensors.size(), kNoRing),
        pending_tensor_buffers_(graph_.tensors.size(), Stage::kNoBuffer),
        pending_reduction_buffers_(graph_.layers.size(), Stage::kNoBuffer) {}

  Phase build_phase(PhaseBoundary start, PhaseBoundary end) {
    const int end_layer = end.layer;
    const bool is_last = end_layer == lifetimes_.layer_count();
    assert(start.checkpoint <= start.layer && start.layer <= end_layer);
    phase_ = {.layers = {start.checkpoint, end_layer}, .is_banded = end.is_banded};
    start_ = start;
    add_output_sinks(end_layer, is_last);
    add_materializing_sinks(end_layer);
    if (!is_last) add_reduction_sinks(end_layer);
    for (int layer_index = end_layer - 1; layer_index >= 0 && unproduced_ring_count_ > 0; --layer_index) {
      const std::vector<int>& outputs = graph_.layers[layer_index]->dataflow().outputs;
      const auto needs_producer = [&](int tensor_index) {
        return ring_indices_[tensor_index] != kNoRing && is_computed_in_phase(tensor_index);
      };
      if (std::any_of(outputs.begin(), outputs.end(), needs_producer)) {
        add_layer(layer_index);
        continue;
      }
      for (const int tensor_index : outputs) {
        if (ring_indices_[tensor_index] != kNoRing)
          add_source(Stage::Kind::kReadMaterialized, tensor_index).buffer_index =
              get_or_create_buffer(pending_tensor_buffers_[tensor_index]);
      }
    }
    for (size_t port_index = 0; port_index < graph_.inputs.size(); ++port_index) {
      const int tensor_index = graph_.inputs[port_index];
      if (ring_indices_[tensor_index] != kNoRing)
        add_source(Stage::Kind::kReadInput, tensor_index).index = static_cast<int>(port_index);
    }
    assert(unproduced_ring_count_ == 0);
    std::reverse(phase_.stages.begin(), phase_.stages.end());
    for (size_t i = 0; i < phase_.stages.size(); ++i) {
      for (const int ring_index : phase_.get_writes(phase_.stages[i]))
        phase_.rings[ring_index].producer = static_cast<int>(i);
    }
    phase_.stages.shrink_to_fit();
    phase_.rings.shrink_to_fit();
    for (const Ring& ring : phase_.rings) ring_indices_[ring.tensor.index] = kNoRing;
    return std::move(phase_);
  }

 private:
  static constexpr int kNoRing = -1;

  bool is_computed_in_phase(int tensor_index) const {
    const int producer = lifetimes_.get_producer(tensor_index);
    if (lifetimes_.is_single_pixel(tensor_index)) return producer >= start_.layer;
    return producer >= start_.checkpoint || lifetimes_.is_always_recomputed(tensor_index);
  }

  int get_or_create_buffer(int& buffer_index) {
    if (buffer_index == Stage::kNoBuffer) {
      buffer_index = static_cast<int>(schedule_.buffers.size());
      schedule_.buffers.emplace_back();
    }
    return buffer_index;
  }

  int get_or_create_ring(int tensor_index) {
    if (ring_indices_[tensor_index] == kNoRing) {
      ring_indices_[tensor_index] = static_cast<int>(phase_.rings.size());
      const std::vector<uint8_t>& padding = graph_.paddings[tensor_index];
      phase_.rings.push_back(
          {graph_.tensors[tensor_index], schedule_.sizes[tensor_index], padding.empty() ? nullptr : padding.data()});
      ++unproduced_ring_count_;
    }
    return ring_indices_[tensor_index];
  }

  Stage& add_stage(Stage::Kind kind, float cost) {
    const auto read_count = static_cast<int>(phase_.reads.size());
    const auto write_count = static_cast<int>(phase_.writes.size());
    return phase_.stages.emplace_back(
        Stage{.kind = kind, .reads = {read_count, read_count}, .writes = {write_count, write_count}, .cost = cost});
  }

  // add_read() and add_write() apply to the most recently added stage.
  void add_read(int tensor_index, int input_index = Read::kElementwise) {
    phase_.reads.push_back({get_or_create_ring(tensor_index), input_index});
    ++phase_.stages.back().reads.end;
  }

  void add_write(int tensor_index) {
    phase_.writes.push_back(get_or_create_ring(tensor_index));
    ++phase_.stages.back().writes.end;
    assert(unproduced_ring_count_ > 0);
    --unproduced_ring_count_;
  }

  float get_transfer_cost(int tensor_index) const {
    return 1 + get_byte_transfer_cost(schedule_.worker_count) *
                   static_cast<float>(graph_.tensors[tensor_index].get_pixel_bytes());
  }

  Stage& add_source(Stage::Kind kind, int tensor_index) {
    Stage& stage = add_stage(kind, get_transfer_cost(tensor_index));
    add_write(tensor_index);
    return stage;
  }

  Stage& add_sink(Stage::Kind kind, int tensor_index, const ops::Region& target) {
    Stage& stage = add_stage(kind, get_transfer_cost(tensor_index));
    stage.target = target;
    add_read(tensor_index);
    return stage;
  }

  void add_output_sinks(int end_layer, bool is_last) {
    for (size_t port_index = 0; port_index < graph_.outputs.size(); ++port_index) {
      const int tensor_index = graph_.outputs[port_index];
      const int producer = lifetimes_.get_producer(tensor_index);
      const ops::Region& region = lifetimes_.get_output_region(port_index);
      const bool belongs_to_phase =
          producer == Lifetimes::kGraphInput ? is_last : producer >= start_.layer && producer < end_layer;
      if (!belongs_to_phase || region.y.empty() || region.x.empty()) continue;
      Stage& sink = add_sink(Stage::Kind::kWriteOutput, tensor_index, region);
      sink.index = static_cast<int>(port_index);
      sink.margin = output_margin_;
    }
  }

  void add_materializing_sinks(int end_layer) {
    for (int layer_index = start_.checkpoint; layer_index < end_layer; ++layer_index) {
      for (const int tensor_index : graph_.layers[layer_index]->dataflow().outputs) {
        if (pending_tensor_buffers_[tensor_index] == Stage::kNoBuffer || !is_computed_in_phase(tensor_index)) continue;
        Buffer& buffer = schedule_.buffers[pending_tensor_buffers_[tensor_index]];
        buffer.bytes = size_t{1} * buffer.region.y.size() * buffer.region.x.size() *
                       graph_.tensors[tensor_index].get_pixel_bytes();
        add_sink(Stage::Kind::kWriteMaterialized, tensor_index, buffer.region).buffer_index =
            std::exchange(pending_tensor_buffers_[tensor_index], Stage::kNoBuffer);
      }
    }
  }

  void add_reduction_sinks(int layer_index) {
    const int buffer_index = pending_reduction_buffers_[layer_index];
    if (buffer_index == Stage::kNoBuffer) return;
    const Layer& layer = *graph_.layers[layer_index];
    schedule_.buffers[buffer_index].bytes = layer.get_reduction_buffer_bytes(schedule_.sizes, schedule_.worker_count);
    int input_index = 0;
    for (const int tensor_index : layer.dataflow().global_inputs) {
      if (input_index > 0 && layer.dataflow().has_joint_reduction) {
        add_read(tensor_index);
        continue;
      }
      Stage& stage = add_sink(Stage::Kind::kReduce, tensor_index, make_region(schedule_.sizes[tensor_index]));
      stage.index = layer_index;
      stage.layer = &layer;
      stage.buffer_index = buffer_index;
      stage.reduced_input_index = input_index++;
    }
  }

  void add_layer(int layer_index) {
    const Layer& layer = *graph_.layers[layer_index];
    const Dataflow& dataflow = layer.dataflow();
    Stage& stage = add_stage(Stage::Kind::kLayer, layer.get_cost());
    stage.index = layer_index;
    stage.layer = &layer;
    stage.block_height = layer.get_block_row_count();
    if (layer.is_global_reduction()) stage.buffer_index = get_or_create_buffer(pending_reduction_buffers_[layer_index]);
    for (const int tensor_index : dataflow.outputs) add_write(tensor_index);
    for (size_t input_index = 0; input_index < dataflow.inputs.size(); ++input_index)
      add_read(dataflow.inputs[input_index], static_cast<int>(input_index));
    for (const int tensor_index : dataflow.operands) add_read(tensor_index);
  }

  const LayerGraph& graph_;
  const Lifetimes& lifetimes_;
  Size output_margin_;
  Schedule& schedule_;
  std::vector<int> ring_indices_;            // per tensor: its ring in the current phase
  std::vector<int> pending_tensor_buffers_;  // per tensor: a buffer that later phases read and that has no writer yet
  std::vector<int> pending_reduction_buffers_;  // per layer: likewise, for its reduction
  int unproduced_ring_count_ = 0;               // rings that have no producer yet
  PhaseBoundary start_;
  Phase phase_;
};

}  // namespace

Schedule build_phases(const PlannerContext& context, const Partition& partition) {
  const std::vector<PhaseBoundary>& boundaries = partition.boundaries;
  Schedule schedule{.graph = &context.graph,
                    .sizes = {context.sizes.begin(), context.sizes.end()},
                    .batch_size = context.request.batch_size,
                    .worker_count = partition.worker_count,
                    .concurrent_item_count = partition.params.item_count};
  schedule.phases.resize(boundaries.size() + 1);
  PipelineBuilder builder(context, schedule);
  PhaseBoundary end{context.lifetimes.layer_count()};
  for (auto i = static_cast<int>(boundaries.size()); i >= 0; --i) {
    const PhaseBoundary start = i == 0 ? PhaseBoundary{} : boundaries[i - 1];
    schedule.phases[i] = builder.build_phase(start, std::exchange(end, start));
    analyze_phase(schedule, i, context);
  }
  std::erase_if(schedule.phases, [](const Phase& phase) { return phase.stages.empty(); });
  return schedule;
}

}  // namespace octavo::engine
