#include "runtime/plan/phase_profiler.h"

#include <cassert>

namespace octavo::engine {
namespace {

constexpr double kRowCost = 200;
// The overhead of a row's partial kernel tiles and its remainder segment, in equivalent pixels.
constexpr double kRowOverheadPixels = 16;
// The rows of each ring that one pass through the stages accesses.
constexpr int kWorkingSetRows = 2 * ops::kBlockRows;
// Each block loads its layer's weights. This fraction of the load time does not overlap with arithmetic.
constexpr double kWeightStallFraction = 0.15;

AxisSum sum_lengths(Range first, Range second) {
  return {1.0 * ops::compute_hull(first, second).size(), 1.0 * std::max(0, ops::intersect(first, second).size())};
}

// Every tile adds `overhead` to the sum, which is then multiplied by `factor`.
AxisSum adjust_sum(AxisSum sum, double overhead, double factor = 1) {
  return {(sum.first_tile + overhead) * factor, (sum.per_edge + overhead) * factor};
}

// A tile's last block is half empty on average.
AxisSum sum_rows(Range first, Range second) {
  return adjust_sum(sum_lengths(first, second), (ops::kBlockRows - 1) / 2.0);
}

// Returns two non-empty ranges that cover `range`.
std::pair<Range, Range> split_at_center(Range range) {
  if (range.size() == 1) return {range, range};
  const int center = range.begin + std::max(1, range.size() / 2 / Tiling::kEdgeMultiple * Tiling::kEdgeMultiple);
  return {{range.begin, center}, {center, range.end}};
}

void add_rows(TileBytes& bytes, int row_count, AxisSum columns, int pixel_bytes) {
  bytes.at_full_width += row_count * columns.first_tile * pixel_bytes;
  bytes.halo += row_count * columns.per_edge * pixel_bytes;
}

}  // namespace

PhaseProfiler::PhaseProfiler(const PlannerContext& context, int thread_count)
    : context_(context),
      thread_count_(thread_count),
      byte_transfer_cost_(get_byte_transfer_cost(thread_count)),
      demands_(context.sizes.size()) {}

void PhaseProfiler::start_phase(int end_layer) {
  for (const int tensor_index : sources_) demands_[tensor_index] = {};
  sources_.clear();
  layers_ = {end_layer, end_layer};
  profile_ = {};
  max_layer_work_ = 0;
  scratch_bytes_ = 0;
  if (!context_.lifetimes.is_required_reduction(end_layer)) return;
  const Layer& reduction = *context_.graph.layers[end_layer];
  for (const int tensor_index : reduction.dataflow().global_inputs) {
    add_sink_demand(tensor_index);
    add_stage(profile_, demands_[tensor_index], get_transfer_cost(tensor_index));
  }
  for (TileBytes& bytes : profile_.tile_bytes) bytes.fixed += reduction.get_reduction_buffer_bytes(context_.sizes, 1);
}

PhaseProfile PhaseProfiler::extend_to(int checkpoint) {
  assert(checkpoint <= layers_.begin);
  context_.check_cancelled();
  while (layers_.begin > checkpoint) add_layer(--layers_.begin);
  PhaseProfile profile = profile_;
  for (const int tensor_index : sources_) {
    const Demand& demand = demands_[tensor_index];
    add_stage(profile, demand, get_transfer_cost(tensor_index));
    add_ring(profile, tensor_index, demand, ops::kBlockRows);
    profile.read_bytes += context_.lifetimes.get_materialized_bytes(tensor_index);
    if (context_.lifetimes.get_producer(tensor_index) == Lifetimes::kGraphInput) {
      profile.input_halo_height =
          std::max(profile.input_halo_height, ops::intersect(demand.top_left.y, demand.bottom_right.y).size());
    }
    // A phase without layers, such as one that only reduces a tensor, is tiled like its largest source.
    const ops::Region region = get_bounding_region(demand.top_left, demand.bottom_right);
    if (max_layer_work_ == 0 && count_pixels(region) > count_pixels(make_region(profile.extent)))
      profile.extent = {region.y.size(), region.x.size()};
  }
  for (TileBytes& bytes : profile.tile_bytes) bytes.fixed += scratch_bytes_ + sizeof(ops::RowBuffer) * demands_.size();
  return profile;
}

PhaseProfile PhaseProfiler::add_writes(PhaseProfile profile, double written_bytes) const {
  for (GridSum* work : {&profile.work, &profile.divisible.work})
    work->add_product({written_bytes}, {byte_transfer_cost_});
  return profile;
}

double PhaseProfiler::get_transfer_cost(int tensor_index) const {
  return 1 + byte_transfer_cost_ * context_.graph.tensors[tensor_index].get_pixel_bytes();
}

void PhaseProfiler::add_demand(int tensor_index, const Demand& demand) {
  Demand& total = demands_[tensor_index];
  const Size size = context_.sizes[tensor_index];
  if (!total.is_required()) sources_.push_back(tensor_index);
  total.top_left = get_bounding_region(total.top_left, clamp_to_size(demand.top_left, size));
  total.bottom_right = get_bounding_region(total.bottom_right, clamp_to_size(demand.bottom_right, size));
  for (const int is_skewed : {0, 1})
    total.live_rows[is_skewed] = ops::compute_hull(total.live_rows[is_skewed], demand.live_rows[is_skewed]);
}

void PhaseProfiler::add_sink_demand(int tensor_index) {
  const ops::Region& region = context_.lifetimes.get_required_region(tensor_index);
  const auto [top, bottom] = split_at_center(region.y);
  const auto [left, right] = split_at_center(region.x);
  const Range first_block{top.begin, std::min(top.begin + ops::kBlockRows, region.y.end)};
  add_demand(tensor_index, {{top, left}, {bottom, right}, {first_block, first_block}});
}

void PhaseProfiler::add_layer(int layer_index) {
  const Layer& layer = *context_.graph.layers[layer_index];
  const Dataflow& dataflow = layer.dataflow();
  const Lifetimes& lifetimes = context_.lifetimes;
  const int block_height = layer.get_block_row_count();
  const int height = context_.sizes[dataflow.outputs[0]].y;
  Demand demand;  // its live_rows are the block that the layer computed last
  for (const int tensor_index : dataflow.outputs) {
    if (lifetimes.is_requested_output(tensor_index) || lifetimes.is_materialized_at(layers_.end, tensor_index))
      add_sink_demand(tensor_index);
    const Demand& output_demand = demands_[tensor_index];
    demand.top_left = get_bounding_region(demand.top_left, output_demand.top_left);
    demand.bottom_right = get_bounding_region(demand.bottom_right, output_demand.bottom_right);
    for (const int is_skewed : {0, 1})
      demand.live_rows[is_skewed].end =
          std::max(demand.live_rows[is_skewed].end, output_demand.live_rows[is_skewed].end);
  }
  if (!demand.is_required()) return;
  const int first_row = demand.top_left.y.begin;
  for (const int is_skewed : {0, 1}) {
    const int row_count = std::max(1, demand.live_rows[is_skewed].end - first_row);
    const int end_row = std::min(first_row + (is_skewed ? row_count : ops::round_up(row_count, block_height)), height);
    demand.live_rows[is_skewed] = {std::max(first_row, end_row - block_height), end_row};
  }

  const bool is_last_stage = profile_.stage_count == 0;
  add_stage(profile_, demand, layer.get_cost());
  for (const int tensor_index : dataflow.outputs) {
    add_ring(profile_, tensor_index, demand, block_height);
    demands_[tensor_index] = {};
    std::erase(sources_, tensor_index);
  }
  const auto weight_bytes = static_cast<double>(layer.get_weight_bytes());
  const AxisSum block_counts =
      adjust_sum(sum_lengths(demand.top_left.y, demand.bottom_right.y), block_height / 2.0, 1.0 / block_height);
  const AxisSum stall_bytes = adjust_sum({}, 1, kWeightStallFraction * weight_bytes);
  profile_.traffic_bytes.add_product(block_counts, stall_bytes);
  profile_.working_set.fixed += weight_bytes;
  if (DivisibleCosts& divisible = profile_.divisible; is_last_stage) {
    divisible.max_part_count = get_max_channel_part_count(context_, layer_index, thread_count_);
    add_work(divisible.work, demand, layer.get_divisible_cost(), 0);
    divisible.traffic_bytes.add_product(block_counts, stall_bytes);
    divisible.weight_bytes = weight_bytes;
  }
  scratch_bytes_ = std::max(scratch_bytes_, layer.get_scratch_bytes(kMinTileWidth, kMinTileWidth));
  const ops::Region region = get_bounding_region(demand.top_left, demand.bottom_right);
  if (const double work = layer.get_cost() * count_pixels(region); work > max_layer_work_) {
    max_layer_work_ = work;
    profile_.extent = {region.y.size(), region.x.size()};
  }

  for (const int tensor_index : dataflow.operands) add_demand(tensor_index, demand);
  for (size_t i = 0; i < dataflow.inputs.size(); ++i) {
    const auto get_rows = [&](Range rows) { return layer.get_required_input_range(i, Axis::kY, rows, context_.sizes); };
    add_demand(dataflow.inputs[i], {get_required_input_region(layer, i, demand.top_left, context_.sizes),
                                    get_required_input_region(layer, i, demand.bottom_right, context_.sizes),
                                    {get_rows(demand.live_rows[0]), get_rows(demand.live_rows[1])}});
  }
}

void PhaseProfiler::add_work(GridSum& work, const Demand& demand, double pixel_cost, double row_cost) {
  const AxisSum columns = sum_lengths(demand.top_left.x, demand.bottom_right.x);
  work.add_product(sum_rows(demand.top_left.y, demand.bottom_right.y),
                   adjust_sum(adjust_sum(columns, kRowOverheadPixels, pixel_cost), row_cost));
}

void PhaseProfiler::add_stage(PhaseProfile& profile, const Demand& demand, double pixel_cost) const {
  ++profile.stage_count;
  add_work(profile.work, demand, pixel_cost, kRowCost);
}

void PhaseProfiler::add_ring(PhaseProfile& profile, int tensor_index, const Demand& producer_demand,
                             int block_height) const {
  const ops::TensorView& tensor = context_.graph.tensors[tensor_index];
  const int height = context_.sizes[tensor_index].y;
  const AxisSum columns = sum_lengths(producer_demand.top_left.x, producer_demand.bottom_right.x);
  profile.traffic_bytes.add_product(sum_rows(producer_demand.top_left.y, producer_demand.bottom_right.y),
                                    adjust_sum(columns, kRowOverheadPixels, tensor.get_pixel_bytes()));
  add_rows(profile.working_set, std::min(kWorkingSetRows, height), columns, tensor.get_pixel_bytes());
  for (const int is_skewed : {0, 1}) {
    const Range live_rows =
        ops::compute_hull(demands_[tensor_index].live_rows[is_skewed], producer_demand.live_rows[is_skewed]);
    const int row_count = std::min(std::max(live_rows.size(), block_height), height) + 1;  // with the padding row
    TileBytes& bytes = profile.tile_bytes[is_skewed];
    add_rows(bytes, row_count, columns, tensor.get_pixel_bytes());
    bytes.fixed += row_count * (ops::kTailPaddingElements * tensor.get_element_bytes() + 2.0 * ops::kAlignment);
  }
}

}  // namespace octavo::engine
