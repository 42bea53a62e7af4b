// Layers that operate on groups of consecutive channels within each pixel.
#include <algorithm>
#include <cassert>

#include "runtime/layers/folding.h"

namespace octavo::engine {
namespace {

class ChannelGroupLayer : public OperatorLayer {
 public:
  ChannelGroupLayer(const LayerParams& params, int group_size)
      : OperatorLayer(params, kFloatValues),
        group_size_(group_size),
        chunk_pixels_(kChunkMultiple * std::max(1, kChunkElements / kChunkMultiple / inputs_[0].channel_count)) {
    assert(group_size > 0 && inputs_[0].channel_count % group_size == 0);
  }

  size_t get_scratch_bytes(int, int) const override {
    return get_row_scratch_bytes(chunk_pixels_) +
           (inputs_[0].is_float ? 0 : get_folded_row_bytes(chunk_pixels_, inputs_[0].channel_count));
  }

  void compute_block(const LayerContext& context) const override {
    const Range columns = context.region.x;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      for (int x = columns.begin; x < columns.end; x += chunk_pixels_) {
        const Range chunk{x, std::min(x + chunk_pixels_, columns.end)};
        emit_segment(context, y, chunk, [&](std::byte* out) {
          process_groups(load_as_floats(context, y, chunk), chunk.size() * (inputs_[0].channel_count / group_size_),
                         reinterpret_cast<float*>(out));
        });
      }
    }
  }

 protected:
  virtual void process_groups(const float* values, int group_count, float* out) const = 0;

  // The cost per pixel of pass_count passes over all groups, each ending in a horizontal reduction.
  float compute_pass_cost(int pass_count) const {
    const int vector_count = ops::divide_round_up(group_size_, kernels_.lane_count);
    const int group_count = inputs_[0].channel_count / group_size_;
    return static_cast<float>(group_count *
                              (pass_count * (2 * vector_count + 10) + (inputs_[0].is_float ? 0 : 4 * vector_count)));
  }

  int group_size_;

 private:
  // A chunk's floats stay in the L1 cache from the input to the epilogue. The kernels reduce 16 groups at a time.
  static constexpr int kChunkElements = 2048;
  static constexpr int kChunkMultiple = 16;

  const float* load_as_floats(const LayerContext& context, int y, Range x) const {
    const ops::TensorView& input = inputs_[0];
    if (input.is_float) return reinterpret_cast<const float*>(context.tensors[input.index].at(y, x.begin));
    auto* float_values = ops::get_scratch_pointer<float>(context.scratch, get_row_scratch_bytes(chunk_pixels_));
    fold_row(kernels_, context, input, y, x, ops::FoldOp::kAssign, 1, float_values);
    return float_values;
  }

  int chunk_pixels_;
};

ops::GroupReduction to_group_reduction(format::ReduceChannels::Kind kind) {
  using Kind = format::ReduceChannels::Kind;
  switch (kind) {
    case Kind::kMax:
      return ops::GroupReduction::kMax;
    case Kind::kMin:
      return ops::GroupReduction::kMin;
    case Kind::kArgMax:
      return ops::GroupReduction::kArgMax;
    case Kind::kArgMin:
      return ops::GroupReduction::kArgMin;
    case Kind::kSum:
      break;
  }
  return ops::GroupReduction::kSum;
}

class ReduceLayer final : public ChannelGroupLayer {
 public:
  ReduceLayer(const LayerParams& params, const format::ReduceChannels& op)
      : ChannelGroupLayer(params, op.group_size), reduction_(to_group_reduction(op.kind)) {}

  std::string get_name() const override { return "reduce-channels"; }

 private:
  float get_operator_cost() const override {
    return compute_pass_cost(
        reduction_ == ops::GroupReduction::kArgMax || reduction_ == ops::GroupReduction::kArgMin ? 3 : 1);
  }
  void process_groups(const float* values, int group_count, float* out) const override {
    kernels_.reductions.reduce_groups(values, group_count, group_size_, reduction_, out);
  }

  ops::GroupReduction reduction_;
};

class NormalizeLayer final : public ChannelGroupLayer {
 public:
  NormalizeLayer(const LayerParams& params, const format::NormalizeChannels& op)
      : ChannelGroupLayer(params, op.group_size), op_(op) {}

  std::string get_name() const override { return op_.subtract_mean ? "layer-norm" : "rms-norm"; }

 private:
  float get_operator_cost() const override { return compute_pass_cost(op_.subtract_mean ? 4 : 3); }
  void process_groups(const float* values, int group_count, float* out) const override {
    kernels_.reductions.normalize_groups(values, group_count, group_size_, op_.epsilon, op_.subtract_mean, out);
  }

  format::NormalizeChannels op_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::ReduceChannels& op) {
  return std::make_unique<ReduceLayer>(params, op);
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::NormalizeChannels& op) {
  return std::make_unique<NormalizeLayer>(params, op);
}

}  // namespace octavo::engine
