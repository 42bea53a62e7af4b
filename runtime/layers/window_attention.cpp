// The layers of WindowAttention: one for windows, and one for attention to an entire small tensor.
#include "ops/attention/window_attention.h"

#include <cassert>
#include <cstring>

#include "format/limits.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

using format::AttentionWindow;
using format::PerAxis;

class PixelAttentionLayer : public OperatorLayer {
 public:
  PixelAttentionLayer(const LayerParams& params, const format::WindowAttention& op,
                      const PerAxis<AttentionWindow>& window, Dataflow dataflow)
      : OperatorLayer(params, kFloatValues, std::move(dataflow)),
        window_(window),
        attention_({get_inputs(), window.y.query_count, window.x.query_count, window.y.key_count, window.x.key_count,
                    op.scale, op.bias, op.is_bias_relative},
                   params.kernels) {}

  std::string get_name() const override { return get_inputs().is_integer() ? "attention-int8" : "attention-float"; }
  int get_block_row_count() const override { return window_.y.query_count; }
  size_t get_weight_bytes() const override { return attention_.get_weight_bytes(); }
  size_t get_scratch_bytes(int, int) const override { return attention_.get_scratch_bytes(); }

 protected:
  ops::AttentionInputs get_inputs() const { return {inputs_[0], inputs_[1], inputs_[2]}; }

  // Computes the part of the block inside query_window, against the keys that are packed in the scratch memory.
  void compute_window(const LayerContext& context, const ops::Region& query_window, int key_count) const {
    const ops::Region region = intersect_regions(query_window, context.region);
    const float* results =
        attention_.attend(context.tensors[inputs_[0].index], query_window, region, key_count, context.scratch);
    results += ptrdiff_t{region.x.begin - query_window.x.begin} * channel_count_;
    for (int y = region.y.begin; y < region.y.end; ++y, results += ptrdiff_t{query_window.x.size()} * channel_count_)
      epilogue().run(results, context, y, region.x);
  }

  PerAxis<AttentionWindow> window_;
  ops::WindowAttention attention_;
};

class WindowAttentionLayer final : public PixelAttentionLayer {
 public:
  WindowAttentionLayer(const LayerParams& params, const format::WindowAttention& op)
      : PixelAttentionLayer(params, op, op.window, params.make_streaming_dataflow()),
        attends_to_padding_(op.border == format::WindowAttention::Border::kZeros) {}

  std::optional<int> get_block_row_offset() const override { return window_.y.query_offset; }

  Range get_required_input_range(size_t input_index, Axis axis, Range output_range, TensorSizes sizes) const override {
    if (input_index == 0) return output_range;
    const AttentionWindow& window = select_axis(axis, window_);
    const Range indices = get_window_indices(window, output_range);
    return ops::intersect({get_key_range(window, indices.begin).begin, get_key_range(window, indices.end - 1).end},
                          {0, select_axis(axis, sizes[inputs_[1].index])});
  }

  void compute_block(const LayerContext& context) const override {
    const Size key_size = context.sizes[inputs_[1].index];
    const ops::Region image{{0, key_size.y}, {0, key_size.x}};
    const Range rows = get_window_indices(window_.y, context.region.y);
    const Range columns = get_window_indices(window_.x, context.region.x);
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) {
        const ops::Region key_window{get_key_range(window_.y, row), get_key_range(window_.x, column)};
        const ops::Region keys = attends_to_padding_ ? key_window : intersect_regions(key_window, image);
        attention_.pack_keys(context.tensors[inputs_[1].index], context.tensors[inputs_[2].index], key_window, keys,
                             image, context.scratch);
        compute_window(context, {get_query_range(window_.y, row), get_query_range(window_.x, column)},
                       keys.y.size() * keys.x.size());
      }
    }
  }

 private:
  float get_operator_cost() const override {
    return attention_.estimate_cost(window_.y.key_count * window_.x.key_count);
  }

  static Range get_window_indices(const AttentionWindow& window, Range queries) {
    return {(queries.begin - window.query_offset) / window.query_count,
            ops::divide_round_up(queries.end - window.query_offset, window.query_count)};
  }
  static Range get_query_range(const AttentionWindow& window, int index) {
    const int begin = index * window.query_count + window.query_offset;
    return {begin, begin + window.query_count};
  }
  static Range get_key_range(const AttentionWindow& window, int index) {
    const int begin = index * window.key_stride + window.key_offset;
    return {begin, begin + window.key_count};
  }

  bool attends_to_padding_;
};

// The keys and the values are buffered entirely, and the queries are streamed.
class GlobalAttentionLayer final : public PixelAttentionLayer {
 public:
  GlobalAttentionLayer(const LayerParams& params, const format::WindowAttention& op)
      : PixelAttentionLayer(params, op, kWindow,
                            {{params.inputs[0].index},
                             params.operands,
                             {params.inputs[1].index, params.inputs[2].index},
                             params.outputs}) {}

  size_t get_reduction_buffer_bytes(TensorSizes sizes, int) const override {
    return get_buffer_offset(2, sizes) + ops::kTailPaddingElements;
  }

  void accumulate_row(const ReductionContext& context, size_t input_index, int y, Range x,
                      const std::byte* pixels) const override {
    const ops::RowBuffer rows = get_buffered_rows(context.buffer, input_index, context.sizes);
    std::memcpy(rows.at(y, x.begin), pixels, size_t{1} * x.size() * rows.pixel_bytes);
  }

  void compute_block(const LayerContext& context) const override {
    assert(context.reduction_buffer != nullptr);
    const Size key_size = context.sizes[inputs_[1].index];
    const ops::Region image{{0, key_size.y}, {0, key_size.x}};
    auto* const buffer = const_cast<std::byte*>(context.reduction_buffer);
    attention_.pack_keys(get_buffered_rows(buffer, 0, context.sizes), get_buffered_rows(buffer, 1, context.sizes),
                         image, image, image, context.scratch);
    for (int x = context.region.x.begin; x < context.region.x.end; x += kWindow.x.query_count)
      compute_window(context, {context.region.y, {x, x + kWindow.x.query_count}}, key_size.y * key_size.x);
  }

 private:
  // Any grouping of the queries gives the same result.
  static constexpr PerAxis<AttentionWindow> kWindow{{.query_count = ops::kBlockRows},
                                                    {.query_count = 8, .key_count = format::kMaxAttentionPixels}};
  static constexpr int kTypicalKeyCount = 256;

  float get_operator_cost() const override { return attention_.estimate_cost(kTypicalKeyCount); }

  // Global input 0 is the keys, and 1 the values.
  size_t get_buffer_offset(size_t input_index, TensorSizes sizes) const {
    ops::ScratchLayout layout;
    for (const ops::TensorView& input : std::span(inputs_).subspan(1, input_index))
      layout.add_buffer(size_t{1} * sizes[input.index].y * sizes[input.index].x * input.get_pixel_bytes());
    return layout.size();
  }

  ops::RowBuffer get_buffered_rows(std::byte* buffer, size_t input_index, TensorSizes sizes) const {
    const ops::TensorView& input = inputs_[1 + input_index];
    const Size size = sizes[input.index];
    return {.first_slot = buffer + get_buffer_offset(input_index, sizes),
            .pitch = ptrdiff_t{size.x} * input.get_pixel_bytes(),
            .slot_count = size.y,
            .height = size.y,
            .pixel_bytes = input.get_pixel_bytes()};
  }
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::WindowAttention& op) {
  if (op.is_global()) return std::make_unique<GlobalAttentionLayer>(params, op);
  return std::make_unique<WindowAttentionLayer>(params, op);
}

}  // namespace octavo::engine
