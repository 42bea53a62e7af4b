// Layers whose output pixel depends on the same input pixel alone.
#include <cassert>

#include "runtime/layers/folding.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

class PointwiseLayer final : public OperatorLayer {
 public:
  explicit PointwiseLayer(const LayerParams& params) : OperatorLayer(params, params.inputs[0]) {}

  std::string get_name() const override { return "pointwise"; }
  size_t get_scratch_bytes(int, int) const override { return 0; }

  void compute_block(const LayerContext& context) const override {
    const ops::Region& region = context.region;
    for (int y = region.y.begin; y < region.y.end; ++y) {
      epilogue().run(context.tensors[inputs_[0].index].at(y, region.x.begin), context, y, region.x);
    }
  }

 private:
  float get_operator_cost() const override { return get_vectors_per_pixel(); }
};

class SoftmaxLayer final : public OperatorLayer {
 public:
  SoftmaxLayer(const LayerParams& params, int class_count)
      : OperatorLayer(params, kFloatValues), class_count_(class_count) {
    assert(class_count > 0 && channel_count_ % class_count == 0);
  }

  std::string get_name() const override { return "softmax"; }

  void compute_block(const LayerContext& context) const override {
    const int element_count = context.region.x.size() * channel_count_;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      emit_row(context, y, [&](std::byte* out) {
        auto* values = reinterpret_cast<float*>(out);
        fold_row(kernels_, context, inputs_[0], y, context.region.x, ops::FoldOp::kAssign, 1, values);
        for (int offset = 0; offset < element_count; offset += class_count_)
          subtract_max({values + offset, values + offset + class_count_});
        kernels_.spatial.exponentiate(values, element_count);
        for (int offset = 0; offset < element_count; offset += class_count_)
          divide_by_sum({values + offset, values + offset + class_count_});
      });
    }
  }

 private:
  float get_operator_cost() const override { return 20.0F * static_cast<float>(channel_count_); }

  static void subtract_max(std::span<float> values) {
    float max_value = values[0];
    for (const float value : values.subspan(1)) max_value = max_value > value ? max_value : value;
    for (float& value : values) value -= max_value;
  }

  static void divide_by_sum(std::span<float> values) {
    float sum = 0;
    for (const float value : values) sum += value;
    for (float& value : values) value /= sum;
  }

  int class_count_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Pointwise&) {
  return std::make_unique<PointwiseLayer>(params);
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Softmax& softmax) {
  return std::make_unique<SoftmaxLayer>(params, softmax.class_count);
}

}  // namespace octavo::engine
