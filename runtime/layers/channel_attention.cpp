// The layers of ChannelAttention: a local one for windows, and a global reduction for phases.
#include "ops/attention/channel_attention.h"

#include <algorithm>
#include <cassert>
#include <memory>
#include <type_traits>

#include "ops/exact_sum.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

class ChannelAttentionLayer : public OperatorLayer {
 public:
  // The layer stages up to chunk_size pixels at a time, of which up to group_size belong to one group.
  ChannelAttentionLayer(const LayerParams& params, const format::ChannelAttention& op, Dataflow dataflow,
                        int chunk_size, int group_size)
      : OperatorLayer(params, kFloatValues, std::move(dataflow)),
        period_(op.period),
        attention_({get_inputs(), group_size, op.scale, op.is_normalized, op.query_epsilon, op.key_epsilon},
                   params.kernels) {
    ops::ScratchLayout layout;
    layout.add_buffer(attention_.get_scratch_bytes());
    offsets_ = {
        .queries = attention_.query_stager.add_buffer(layout, chunk_size),
        .keys = attention_.key_stager.add_buffer(layout, chunk_size),
        .values = attention_.value_stager.add_buffer(layout, chunk_size),
        .sums = layout.add_row(attention_.get_sum_count(), sizeof(float)),
        .float_sums = layout.add_row(attention_.get_sum_count(), sizeof(float)),
        .accumulators = layout.add_row(size_t{1} * chunk_size * attention_.get_accumulator_pitch(), sizeof(float)),
        .results = layout.add_row(size_t{1} * chunk_size * channel_count_, sizeof(float))};
    scratch_bytes_ = layout.size();
  }

  std::string get_name() const override {
    return get_inputs().is_integer() ? "channel-attention-int8" : "channel-attention-float";
  }
  size_t get_scratch_bytes(int, int) const override { return scratch_bytes_; }

 protected:
  ops::AttentionInputs get_inputs() const { return {inputs_[0], inputs_[1], inputs_[2]}; }

  // Runs the epilogue on columns x of row y, whose accumulators start at the pixel first_pixel.
  void emit_pixels(const LayerContext& context, int first_pixel, int y, Range x) const {
    auto* const results = ops::get_scratch_pointer<float>(context.scratch, offsets_.results);
    attention_.convert_accumulators(get_accumulators(context, first_pixel), x.size(), results);
    epilogue().run(results, context, y, x);
  }

  std::byte* get_accumulators(const LayerContext& context, int pixel) const {
    return context.scratch + offsets_.accumulators + sizeof(float) * pixel * attention_.get_accumulator_pitch();
  }

  Size period_;
  ops::ChannelAttention attention_;
  struct ScratchOffsets {
    size_t queries, keys, values, sums, float_sums, accumulators, results;
  };
  ScratchOffsets offsets_{};
  size_t scratch_bytes_ = 0;
};

class WindowChannelAttentionLayer final : public ChannelAttentionLayer {
 public:
  WindowChannelAttentionLayer(const LayerParams& params, const format::ChannelAttention& op)
      : ChannelAttentionLayer(params, op, params.make_streaming_dataflow(), op.period.y * op.period.x,
                              op.period.y * op.period.x) {}

  int get_block_row_count() const override { return period_.y; }
  std::optional<int> get_block_row_offset() const override { return 0; }
  size_t get_scratch_bytes(int, int) const override { return scratch_bytes_ + attention_.get_packed_weight_bytes(); }

  Range get_required_input_range(size_t input_index, Axis axis, Range output_range, TensorSizes) const override {
    return input_index == 2 ? output_range : extend_to_windows(axis, output_range);
  }

  void compute_block(const LayerContext& context) const override {
    const Range rows = extend_to_windows(Axis::kY, context.region.y);
    const Range columns = extend_to_windows(Axis::kX, context.region.x);
    for (int y = rows.begin; y < rows.end; y += period_.y) {
      for (int x = columns.begin; x < columns.end; x += period_.x)
        compute_window(context, {{y, y + period_.y}, {x, x + period_.x}});
    }
  }

 private:
  float get_operator_cost() const override {
    constexpr float kSoftmaxCost = 8;  // per sum
    return 2 * attention_.estimate_product_cost() +
           kSoftmaxCost * static_cast<float>(attention_.get_sum_count()) / static_cast<float>(period_.y * period_.x);
  }

  Range extend_to_windows(Axis axis, Range range) const {
    const int period = select_axis(axis, period_);
    return {range.begin / period * period, ops::round_up(range.end, period)};
  }

  void compute_window(const LayerContext& context, const ops::Region& window) const {
    std::byte* const scratch = context.scratch;
    attention_.query_stager.stage_region(context.tensors[inputs_[0].index], window, window, scratch + offsets_.queries);
    attention_.key_stager.stage_region(context.tensors[inputs_[1].index], window, window, scratch + offsets_.keys);
    const bool is_integer = get_inputs().is_integer();
    const auto* const integer_sums = ops::get_scratch_pointer<int32_t>(scratch, offsets_.sums);
    auto* const sums = ops::get_scratch_pointer<float>(scratch, offsets_.float_sums);
    attention_.compute_gram_sums(scratch + offsets_.queries, scratch + offsets_.keys, {period_.y * period_.x, 1},
                                 scratch + (is_integer ? offsets_.sums : offsets_.float_sums), scratch);
    if (is_integer) {
      std::transform(integer_sums, integer_sums + attention_.get_sum_count(), sums,
                     [](int32_t sum) { return static_cast<float>(sum); });
    }
    std::byte* const weights = scratch + scratch_bytes_;
    attention_.compute_weights(sums, weights, scratch);

    const ops::Region region = intersect_regions(window, context.region);
    attention_.value_stager.stage_region(context.tensors[inputs_[2].index], region, region, scratch + offsets_.values);
    attention_.apply_weights(weights, scratch + offsets_.values, {region.y.size() * region.x.size(), 1},
                             get_accumulators(context, 0));
    for (int y = region.y.begin; y < region.y.end; ++y)
      emit_pixels(context, (y - region.y.begin) * region.x.size(), y, region.x);
  }
};

// Each worker adds the Gram sums of row segments to its own totals, which are exact and so independent of the order.
// A segment's float sums are rounded, so its columns are part of the definition. Each tile then computes the weights.
template <bool IsInteger>
class PhaseChannelAttentionLayer final : public ChannelAttentionLayer {
 public:
  PhaseChannelAttentionLayer(const LayerParams& params, const format::ChannelAttention& op)
      : ChannelAttentionLayer(params, op, make_dataflow(params, op), get_segment_width(op.period),
                              get_segment_width(op.period) / op.period.x) {}

  size_t get_reduction_buffer_bytes(TensorSizes, int worker_count) const override {
    return get_worker_bytes() * worker_count;
  }
  size_t get_state_bytes(int) const override { return attention_.get_packed_weight_bytes() * period_.y * period_.x; }

  void reset_reduction(const ReductionContext& context) const override {
    std::uninitialized_fill_n(reinterpret_cast<Total*>(context.buffer + get_totals_offset(context.worker_index, 0)),
                              get_total_count(), Total{});
  }

  void accumulate_row(const ReductionContext& context, size_t, int y, Range x, const std::byte*) const override {
    std::byte* const scratch = context.buffer + context.worker_index * get_worker_bytes();
    const ptrdiff_t pixel_bytes = attention_.key_stager.get_pixel_bytes();
    const auto* const sums = ops::get_scratch_pointer<Sum>(scratch, offsets_.sums);
    const size_t sum_count = attention_.get_sum_count();
    for_each_segment(x, [&](Range segment) {
      attention_.query_stager.stage_pixels(context.tensors[inputs_[0].index].at(y, segment.begin), segment.size(),
                                           scratch + offsets_.queries);
      attention_.key_stager.stage_pixels(context.tensors[inputs_[1].index].at(y, segment.begin), segment.size(),
                                         scratch + offsets_.keys);
      for_each_group(y, segment, [&](int group, int first_pixel, PixelLayout layout) {
        attention_.compute_gram_sums(scratch + offsets_.queries + first_pixel * pixel_bytes,
                                     scratch + offsets_.keys + first_pixel * pixel_bytes, layout,
                                     scratch + offsets_.sums, scratch);
        auto* const totals = reinterpret_cast<Total*>(context.buffer + get_totals_offset(context.worker_index, group));
        for (size_t i = 0; i < sum_count; ++i) add_to_total(totals[i], sums[i]);
      });
    });
  }

  void initialize_state(const LayerContext& context) const override {
    assert(context.reduction_buffer != nullptr);
    auto* const sums = ops::get_scratch_pointer<float>(context.scratch, offsets_.float_sums);
    for (int group = 0; group < period_.y * period_.x; ++group) {
      for (size_t i = 0; i < attention_.get_sum_count(); ++i) {
        Total total{};
        for (int worker_index = 0; worker_index < context.worker_count; ++worker_index) {
          add_to_total(total, reinterpret_cast<const Total*>(context.reduction_buffer +
                                                             get_totals_offset(worker_index, group))[i]);
        }
        sums[i] = convert_to_float(total);
      }
      attention_.compute_weights(sums, get_weights(context, group), context.scratch);
    }
  }

  void compute_block(const LayerContext& context) const override {
    std::byte* const values = context.scratch + offsets_.values;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      for_each_segment(context.region.x, [&](Range segment) {
        attention_.value_stager.stage_pixels(context.tensors[inputs_[2].index].at(y, segment.begin), segment.size(),
                                             values);
        for_each_group(y, segment, [&](int group, int first_pixel, PixelLayout layout) {
          attention_.apply_weights(get_weights(context, group),
                                   values + first_pixel * attention_.value_stager.get_pixel_bytes(), layout,
                                   get_accumulators(context, first_pixel));
        });
        emit_pixels(context, 0, y, segment);
      });
    }
  }

 private:
  using PixelLayout = ops::ChannelAttention::PixelLayout;
  using Sum = std::conditional_t<IsInteger, int32_t, float>;
  using Total = std::conditional_t<IsInteger, int64_t, ops::ExactSum>;

  static void add_to_total(int64_t& total, int64_t addend) { total += addend; }
  static void add_to_total(ops::ExactSum& total, const auto& addend) { total.add(addend); }
  static float convert_to_float(int64_t total) { return static_cast<float>(total); }
  static float convert_to_float(const ops::ExactSum& total) { return static_cast<float>(total.to_double()); }

  static int get_segment_width(Size period) { return ops::round_up(IsInteger ? 256 : 64, period.x); }

  static Dataflow make_dataflow(const LayerParams& params, const format::ChannelAttention& op) {
    return {.inputs = {params.inputs[2].index},
            .operands = params.operands,
            .global_inputs = {params.inputs[0].index, params.inputs[1].index},
            .outputs = params.outputs,
            .has_joint_reduction = true,
            .reduction_column_alignment = IsInteger ? 1 : get_segment_width(op.period)};
  }

  float get_operator_cost() const override { return attention_.estimate_product_cost(); }

  template <class Visitor>
  void for_each_segment(Range columns, Visitor visitor) const {
    const int width = get_segment_width(period_);
    for (int x = columns.begin; x < columns.end; x += width) visitor(Range{x, std::min(x + width, columns.end)});
  }

  // Calls visitor(group, index of its first pixel in the segment, layout).
  template <class Visitor>
  void for_each_group(int y, Range segment, Visitor visitor) const {
    for (int pixel = 0; pixel < std::min(period_.x, segment.size()); ++pixel) {
      visitor(y % period_.y * period_.x + (segment.begin + pixel) % period_.x, pixel,
              PixelLayout{ops::divide_round_up(segment.size() - pixel, period_.x), period_.x});
    }
  }

  // A worker's part of the reduction buffer is its scratch memory, followed by its totals.
  size_t get_total_count() const { return attention_.get_sum_count() * period_.y * period_.x; }
  size_t get_worker_bytes() const {
    return scratch_bytes_ + ops::round_up<size_t>(sizeof(Total) * get_total_count(), ops::kAlignment);
  }
  size_t get_totals_offset(int worker_index, int group) const {
    return worker_index * get_worker_bytes() + scratch_bytes_ + sizeof(Total) * attention_.get_sum_count() * group;
  }
  std::byte* get_weights(const LayerContext& context, int group) const {
    return context.state + group * attention_.get_packed_weight_bytes();
  }
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::ChannelAttention& op) {
  if (op.grouping == format::ChannelAttention::Grouping::kWindows)
    return std::make_unique<WindowChannelAttentionLayer>(params, op);
  if (ops::AttentionInputs{params.inputs[0], params.inputs[1], params.inputs[2]}.is_integer())
    return std::make_unique<PhaseChannelAttentionLayer<true>>(params, op);
  return std::make_unique<PhaseChannelAttentionLayer<false>>(params, op);
}

}  // namespace octavo::engine
