// GridSample. Positions are data and may address any pixel, so the sampled image is buffered entirely. The positions
// are streamed.
#include <cassert>
#include <cstring>

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

Dataflow make_dataflow(const LayerParams& params) {
  assert(params.inputs.size() == 2);
  return {{params.inputs[1].index}, params.operands, {params.inputs[0].index}, params.outputs};
}

ops::SampledImage::Border to_kernel_border(format::GridSample::Border border) {
  switch (border) {
    case format::GridSample::Border::kEdge:
      return ops::SampledImage::Border::kEdge;
    case format::GridSample::Border::kReflect:
      return ops::SampledImage::Border::kReflect;
    case format::GridSample::Border::kZeros:
      break;
  }
  return ops::SampledImage::Border::kZeros;
}

class GridSampleLayer final : public OperatorLayer {
 public:
  GridSampleLayer(const LayerParams& params, const format::GridSample& op)
      : OperatorLayer(params, kFloatValues, make_dataflow(params)),
        image_{.channel_count = channel_count_,
               .group_count = op.group_count,
               .zero_point = inputs_[0].zero_point,
               .is_float = inputs_[0].is_float,
               .border = to_kernel_border(op.border),
               .align_corners = op.align_corners,
               .use_nearest = op.filter == format::GridSample::Filter::kNearest} {}

  std::string get_name() const override { return "grid-sample"; }

  size_t get_reduction_buffer_bytes(TensorSizes sizes, int) const override {
    return get_pixel_offset(get_input_size(sizes).y, 0, sizes) + sizeof(float) * ops::kTailPaddingElements;
  }

  void accumulate_row(const ReductionContext& context, size_t, int y, Range x, const std::byte* pixels) const override {
    std::memcpy(context.buffer + get_pixel_offset(y, x.begin, context.sizes), pixels,
                size_t{1} * x.size() * inputs_[0].get_pixel_bytes());
  }

  void compute_block(const LayerContext& context) const override {
    assert(context.reduction_buffer != nullptr);
    ops::SampledImage image = image_;
    image.data = context.reduction_buffer;
    image.height = get_input_size(context.sizes).y;
    image.width = get_input_size(context.sizes).x;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      const auto* positions =
          reinterpret_cast<const float*>(context.tensors[inputs_[1].index].at(y, context.region.x.begin));
      emit_row(context, y, [&](std::byte* out) {
        kernels_.sample_grid(image, positions, context.region.x.size(), reinterpret_cast<float*>(out));
      });
    }
  }

 private:
  float get_operator_cost() const override {
    const int vector_count = ops::divide_round_up(channel_count_ / image_.group_count, kernels_.lane_count);
    return static_cast<float>(image_.group_count * (25 + vector_count * (image_.is_float ? 10 : 20)));
  }

  size_t get_pixel_offset(int y, int x, TensorSizes sizes) const {
    return (size_t{1} * y * get_input_size(sizes).x + x) * inputs_[0].get_pixel_bytes();
  }

  ops::SampledImage image_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::GridSample& op) {
  return std::make_unique<GridSampleLayer>(params, op);
}

}  // namespace octavo::engine
