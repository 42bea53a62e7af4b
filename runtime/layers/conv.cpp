#include "format/sampling.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

ops::ConvAxis to_conv_axis(const format::WindowParams& window) {
  return {window.kernel, window.stride, window.dilation};
}

// After subtracting zero points, the magnitudes of activations and weights are at most 255.
AccumulatorParams make_accumulator_params(const format::Conv& conv) {
  return {!conv.float_weights.empty(), conv.scale, conv.bias,
          255.0 * 255 * static_cast<double>(conv.weights.size()) / conv.out_channels};
}

class ConvLayer final : public OperatorLayer {
 public:
  ConvLayer(const LayerParams& params, const format::Conv& conv)
      : OperatorLayer(params, make_accumulator_params(conv)), window_(conv.window) {
    const ops::ConvProblem problem{.inputs = inputs_,
                                   .out_channels = conv.out_channels,
                                   .group_count = conv.group_count,
                                   .y = to_conv_axis(window_.y),
                                   .x = to_conv_axis(window_.x),
                                   .weights = conv.weights,
                                   .weight_zero_points = conv.weight_zero_points,
                                   .float_weights = conv.float_weights,
                                   .typical_pixel_count = params.typical_pixel_count};
    if (params.fallback != nullptr) convolution_ = params.fallback->try_make_convolution(problem);
    if (!convolution_) convolution_ = ops::make_convolution(problem, kernels_);
  }

  std::string get_name() const override { return convolution_->get_name(); }

  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes sizes) const override {
    const format::WindowParams& window = select_axis(axis, window_);
    const int begin = output_range.begin * window.stride - get_leading_padding(axis, sizes);
    return {begin, begin + to_conv_axis(window).get_input_extent(output_range.size())};
  }

  void compute_block(const LayerContext& context) const override {
    convolution_->run({context, get_leading_padding(Axis::kY, context.sizes),
                       get_leading_padding(Axis::kX, context.sizes), context.channels},
                      epilogue());
  }

  float get_divisible_cost() const override { return convolution_->get_divisible_cost(); }
  int get_block_row_count() const override { return convolution_->get_block_row_count(); }
  size_t get_weight_bytes() const override { return convolution_->get_weight_bytes(); }
  size_t get_scratch_bytes(int, int column_count) const override {
    return convolution_->get_scratch_bytes(column_count);
  }

  size_t get_overread_bytes() const override {
    return get_max_input_pixel_bytes() * window_.x.stride * ops::Convolution::kOverreadPixels;
  }

 private:
  float get_operator_cost() const override { return convolution_->get_cost(); }

  int get_leading_padding(Axis axis, TensorSizes sizes) const {
    return format::resolve_padding(select_axis(axis, window_), select_axis(axis, sizes[inputs_[0].index])).pad_begin;
  }

  format::PerAxis<format::WindowParams> window_;
  std::unique_ptr<ops::Convolution> convolution_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Conv& conv) {
  return std::make_unique<ConvLayer>(params, conv);
}

}  // namespace octavo::engine
