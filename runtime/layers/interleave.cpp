// Interleave. Neighboring output pixels come from all parts of the image, so it is buffered entirely, in output order.
#include <cstring>

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

class InterleaveLayer final : public OperatorLayer {
 public:
  InterleaveLayer(const LayerParams& params, const format::Interleave& op)
      : OperatorLayer(params, params.inputs[0], params.make_global_dataflow()), op_(op) {}

  std::string get_name() const override { return "interleave"; }
  size_t get_scratch_bytes(int, int) const override { return 0; }

  size_t get_reduction_buffer_bytes(TensorSizes sizes, int) const override {
    return get_pixel_offset(get_input_size(sizes).y, 0, sizes) + sizeof(float) * ops::kTailPaddingElements;
  }

  void accumulate_row(const ReductionContext& context, size_t, int y, Range x, const std::byte* pixels) const override {
    const size_t pixel_bytes = inputs_[0].get_pixel_bytes();
    std::byte* const row =
        context.buffer + get_pixel_offset(get_output_index(Axis::kY, y, context.sizes), 0, context.sizes);
    for (int column = x.begin; column < x.end; ++column, pixels += pixel_bytes)
      std::memcpy(row + get_output_index(Axis::kX, column, context.sizes) * pixel_bytes, pixels, pixel_bytes);
  }

  void compute_block(const LayerContext& context) const override {
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      epilogue().run(context.reduction_buffer + get_pixel_offset(y, context.region.x.begin, context.sizes), context, y,
                     context.region.x);
    }
  }

 private:
  float get_operator_cost() const override { return get_vectors_per_pixel(); }

  int get_output_index(Axis axis, int input_index, TensorSizes sizes) const {
    const int extent = select_axis(axis, sizes[inputs_[0].index]);
    const int part_count = select_axis(axis, op_.part_count);
    const int part_length = op_.is_inverse ? part_count : extent / part_count;
    return input_index % part_length * (extent / part_length) + input_index / part_length;
  }

  size_t get_pixel_offset(int y, int x, TensorSizes sizes) const {
    return (size_t{1} * y * get_input_size(sizes).x + x) * inputs_[0].get_pixel_bytes();
  }

  format::Interleave op_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Interleave& op) {
  return std::make_unique<InterleaveLayer>(params, op);
}

}  // namespace octavo::engine
