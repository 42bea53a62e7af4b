#include "runtime/plan/lifetimes.h"

#include <cassert>

#include "runtime/plan/ranges.h"

namespace octavo::engine {
namespace {

// A tensor is always recomputed if that costs at most this fraction of the graph's total work.
constexpr double kMaxRecomputeWorkFraction = 0.02;

}  // namespace

Lifetimes::Lifetimes(const LayerGraph& graph, const PlanRequest& request)
    : graph_(graph),
      sizes_(graph.infer_sizes(request.input_sizes)),
      output_regions_(request.output_regions),
      tensors_(graph.tensors.size()),
      live_bytes_(graph.layers.size() + 1) {
  assert(sizes_.size() == graph.tensors.size());
  if (output_regions_.empty()) {
    for (const int tensor_index : graph.outputs) output_regions_.push_back(make_region(sizes_[tensor_index]));
  }
  infer_regions(request.output_margin);
  count_live_bytes();
}

ops::Region Lifetimes::get_layer_region(int layer_index) const {
  ops::Region region;
  for (const int tensor_index : graph_.layers[layer_index]->dataflow().outputs)
    region = get_bounding_region(region, tensors_[tensor_index].region);
  return region;
}

bool Lifetimes::is_required_reduction(int layer_index) const {
  return layer_index < layer_count() && graph_.layers[layer_index]->is_global_reduction() &&
         count_pixels(get_layer_region(layer_index)) > 0;
}

void Lifetimes::add_use(int tensor_index, const ops::Region& region, int position) {
  Lifetime& lifetime = tensors_[tensor_index];
  lifetime.region = get_bounding_region(lifetime.region, clamp_to_size(region, sizes_[tensor_index]));
  lifetime.last_use = std::max(lifetime.last_use, position);
  ++lifetime.use_count;
}

void Lifetimes::infer_regions(Size output_margin) {
  for (size_t port_index = 0; port_index < graph_.outputs.size(); ++port_index) {
    const auto& [rows, columns] = output_regions_[port_index];
    if (rows.empty() || columns.empty()) continue;
    // The phase that computes an output also writes it, so this use does not extend its lifetime.
    add_use(graph_.outputs[port_index],
            {add_margin(Axis::kY, rows, output_margin), add_margin(Axis::kX, columns, output_margin)}, kGraphInput);
    tensors_[graph_.outputs[port_index]].is_requested_output = true;
  }
  for (int layer_index = layer_count(); layer_index-- > 0;) {
    const Layer& layer = *graph_.layers[layer_index];
    const Dataflow& dataflow = layer.dataflow();
    for (const int tensor_index : dataflow.outputs) tensors_[tensor_index].producer = layer_index;
    const ops::Region region = get_layer_region(layer_index);
    if (count_pixels(region) == 0) continue;
    for (size_t i = 0; i < dataflow.inputs.size(); ++i)
      add_use(dataflow.inputs[i], get_required_input_region(layer, i, region, sizes_), layer_index);
    for (const int tensor_index : dataflow.operands) add_use(tensor_index, region, layer_index);
    // The phase that ends before this layer consumes its global inputs.
    for (const int tensor_index : dataflow.global_inputs)
      add_use(tensor_index, make_region(sizes_[tensor_index]), layer_index - 1);
  }
}

void Lifetimes::count_live_bytes() {
  const auto get_work = [&](int layer_index) {
    return graph_.layers[layer_index]->get_cost() * count_pixels(get_layer_region(layer_index));
  };
  double total_work = 0;
  for (int layer_index = 0; layer_index < layer_count(); ++layer_index) total_work += get_work(layer_index);

  double cumulative_work = 0;
  bool follows_reduction = false;
  for (int layer_index = 0; layer_index < layer_count(); ++layer_index) {
    cumulative_work += get_work(layer_index);
    follows_reduction = follows_reduction || is_required_reduction(layer_index);
    for (const int tensor_index : graph_.layers[layer_index]->dataflow().outputs) {
      Lifetime& lifetime = tensors_[tensor_index];
      lifetime.is_always_recomputed =
          !follows_reduction && cumulative_work * lifetime.use_count <= kMaxRecomputeWorkFraction * total_work;
      if (is_single_pixel(tensor_index) || lifetime.is_always_recomputed || lifetime.last_use <= layer_index) continue;
      lifetime.materialized_bytes = count_pixels(lifetime.region) * graph_.tensors[tensor_index].get_pixel_bytes();
      live_bytes_[layer_index + 1] += lifetime.materialized_bytes;
      live_bytes_[lifetime.last_use + 1] -= lifetime.materialized_bytes;
    }
    live_bytes_[layer_index + 1] += live_bytes_[layer_index];
  }
}

double Lifetimes::get_live_bytes(int position, int producer_index) const {
  double bytes = 0;
  for (const int tensor_index : graph_.layers[producer_index]->dataflow().outputs) {
    if (is_materialized_at(position, tensor_index)) bytes += get_materialized_bytes(tensor_index);
  }
  return bytes;
}

int Lifetimes::find_min_live_position(Range positions) const {
  assert(!positions.empty() && positions.end <= layer_count() + 1);
  int best_position = positions.begin;
  for (int position = positions.begin; position < positions.end; ++position) {
    if (live_bytes_[position] <= live_bytes_[best_position]) best_position = position;
  }
  return best_position;
}

}  // namespace octavo::engine
