// Flatten: copies all inputs into one buffer, which is read as a single output row.
#include <cassert>
#include <cstring>

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

class FlattenLayer final : public OperatorLayer {
 public:
  explicit FlattenLayer(const LayerParams& params)
      : OperatorLayer(params, params.inputs[0], params.make_global_dataflow()) {}

  std::string get_name() const override { return "flatten"; }

  size_t get_reduction_buffer_bytes(TensorSizes sizes, int) const override {
    return get_input_offset(inputs_.size(), sizes) + sizeof(float) * ops::kTailPaddingElements;
  }

  void accumulate_row(const ReductionContext& context, size_t input_index, int y, Range x,
                      const std::byte* pixels) const override {
    const size_t pixel_bytes = inputs_[input_index].get_pixel_bytes();
    const size_t pixel_index = size_t{1} * y * context.sizes[inputs_[input_index].index].x + x.begin;
    std::memcpy(context.buffer + get_input_offset(input_index, context.sizes) + pixel_index * pixel_bytes, pixels,
                x.size() * pixel_bytes);
  }

  void compute_block(const LayerContext& context) const override {
    const size_t element_index = size_t{1} * context.region.x.begin * channel_count_;
    epilogue().run(context.reduction_buffer + element_index * inputs_[0].get_element_bytes(), context, 0,
                   context.region.x);
  }

 private:
  float get_operator_cost() const override { return get_vectors_per_pixel(); }

  size_t get_input_offset(size_t input_index, TensorSizes sizes) const {
    assert(input_index <= inputs_.size());
    size_t offset = 0;
    for (const ops::TensorView& preceding_input : std::span(inputs_).first(input_index)) {
      offset += size_t{1} * sizes[preceding_input.index].y * sizes[preceding_input.index].x *
                preceding_input.get_pixel_bytes();
    }
    return offset;
  }
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Flatten&) {
  return std::make_unique<FlattenLayer>(params);
}

}  // namespace octavo::engine
