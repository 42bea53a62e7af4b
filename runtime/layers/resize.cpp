#include <cassert>

#include "format/sampling.h"
#include "runtime/layers/copying.h"
#include "runtime/layers/folding.h"

namespace octavo::engine {
namespace {

// Computes sample positions from the full tensor sizes, so results are independent of the tiling.
class Sampler {
 public:
  Sampler(const LayerParams& params, const format::Resize& resize)
      : resize_(resize), input_tensor_(params.inputs[0].index), output_tensor_(params.outputs[0]) {}

  format::ResizeTaps compute_taps(Axis axis, int output_index, TensorSizes sizes) const {
    return format::compute_resize_taps(resize_, select_axis(axis, resize_.scale),
                                       select_axis(axis, sizes[input_tensor_]),
                                       select_axis(axis, sizes[output_tensor_]), output_index);
  }

  Range get_required_input_range(Axis axis, Range output_range, TensorSizes sizes) const {
    const format::ResizeTaps last_taps = compute_taps(axis, output_range.end - 1, sizes);
    return {compute_taps(axis, output_range.begin, sizes).index[0], last_taps.index[last_taps.count - 1] + 1};
  }

 private:
  format::Resize resize_;
  int input_tensor_;
  int output_tensor_;
};

class NearestResizeLayer final : public CopyingLayer {
 public:
  NearestResizeLayer(const LayerParams& params, const format::Resize& resize)
      : CopyingLayer(params, 0), sampler_(params, resize) {}

  std::string get_name() const override { return "resize-nearest"; }
  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes sizes) const override {
    return sampler_.get_required_input_range(axis, output_range, sizes);
  }

 private:
  int get_source_index(Axis axis, int output_index, TensorSizes sizes) const override {
    return sampler_.compute_taps(axis, output_index, sizes).index[0];
  }

  Sampler sampler_;
};

class InterpolatingResizeLayer final : public OperatorLayer {
 public:
  InterpolatingResizeLayer(const LayerParams& params, const format::Resize& resize)
      : OperatorLayer(params, kFloatValues),
        sampler_(params, resize),
        tap_count_(resize.filter == format::Resize::Filter::kLinear ? 2 : 4) {}

  std::string get_name() const override { return tap_count_ == 2 ? "resize-linear" : "resize-cubic"; }
  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes sizes) const override {
    return sampler_.get_required_input_range(axis, output_range, sizes);
  }
  size_t get_state_bytes(int column_count) const override { return sizeof(ops::ColumnTaps) * column_count; }

  size_t get_scratch_bytes(int input_column_count, int column_count) const override {
    return get_row_scratch_bytes(column_count) + get_folded_row_bytes(input_column_count, channel_count_);
  }

  void initialize_state(const LayerContext& context) const override {
    const int first_input_column = get_required_input_range(0, Axis::kX, context.region.x, context.sizes).begin;
    auto* column = reinterpret_cast<ops::ColumnTaps*>(context.state);
    for (int x = context.region.x.begin; x < context.region.x.end; ++x, ++column) {
      const format::ResizeTaps taps = sampler_.compute_taps(Axis::kX, x, context.sizes);
      assert(taps.index[0] >= first_input_column);
      for (int i = 0; i < tap_count_; ++i) {
        column->offset[i] = (taps.index[i] - first_input_column) * channel_count_;
        column->weight[i] = taps.weight[i];
      }
    }
  }

  void compute_block(const LayerContext& context) const override {
    const int column_count = context.region.x.size();
    const Range input_columns = get_required_input_range(0, Axis::kX, context.region.x, context.sizes);
    auto* blended_row = ops::get_scratch_pointer<float>(context.scratch, get_row_scratch_bytes(column_count));
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      const format::ResizeTaps taps = sampler_.compute_taps(Axis::kY, y, context.sizes);
      for (int i = 0; i < tap_count_; ++i) {
        fold_row(kernels_, context, inputs_[0], taps.index[i], input_columns,
                 i == 0 ? ops::FoldOp::kAssign : ops::FoldOp::kAdd, taps.weight[i], blended_row);
      }
      emit_row(context, y, [&](std::byte* out) {
        kernels_.spatial.blend_columns(blended_row, reinterpret_cast<const ops::ColumnTaps*>(context.state), tap_count_,
                                       column_count, channel_count_, reinterpret_cast<float*>(out));
      });
    }
  }

 private:
  float get_operator_cost() const override {
    return 4.0F * static_cast<float>(tap_count_) * (1 + get_vectors_per_pixel());
  }

  Sampler sampler_;
  int tap_count_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Resize& resize) {
  if (resize.filter == format::Resize::Filter::kNearest) return std::make_unique<NearestResizeLayer>(params, resize);
  return std::make_unique<InterpolatingResizeLayer>(params, resize);
}

}  // namespace octavo::engine
