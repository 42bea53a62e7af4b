// A layer that consists of one operator and an epilogue, which post-processes and stores the operator's results.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "format/operators.h"
#include "ops/conv/convolution.h"
#include "ops/epilogue.h"
#include "runtime/layers/layer.h"

namespace octavo::engine {

// What lowering passes to a layer in addition to the operator's attributes. Layers must not retain a reference to it.
struct LayerParams {
  const ops::Kernels& kernels;
  const ops::Fallback* fallback;
  std::vector<ops::TensorView> inputs;  // of the operator
  int channel_count;                    // of the operator's result
  std::vector<int> operands;            // tensors that the epilogue reads
  std::vector<int> outputs;             // tensors that the epilogue writes
  std::function<void(ops::Epilogue&)> add_instructions;
  double typical_pixel_count;  // of the outputs, for a typical input size

  // For an operator that reads each input in the range that get_required_input_range() returns.
  Dataflow make_streaming_dataflow() const;
  // For a global reduction over all inputs.
  Dataflow make_global_dataflow() const;
};

// The format of the operator's results: elements in a tensor's storage type, or a convolution's accumulators.
struct AccumulatorParams {
  bool is_float;
  std::span<const float> scale;
  std::span<const float> bias;
  double bound;  // on the magnitude of int32 accumulators
};
using ResultFormat = std::variant<ops::TensorView, AccumulatorParams>;
inline constexpr ops::TensorView kFloatValues{.is_float = true};

class OperatorLayer : public Layer {
 public:
  OperatorLayer(const LayerParams& params, const ResultFormat& result_format)
      : OperatorLayer(params, result_format, params.make_streaming_dataflow()) {}
  OperatorLayer(const LayerParams& params, const ResultFormat& result_format, Dataflow dataflow);

  float get_cost() const final { return get_operator_cost() + (copy_destination_ ? 0 : epilogue_.get_cost()); }
  size_t get_scratch_bytes(int /*input_column_count*/, int column_count) const override {
    return get_row_scratch_bytes(column_count);
  }

 protected:
  virtual float get_operator_cost() const = 0;

  const ops::Epilogue& epilogue() const { return epilogue_; }
  Size get_input_size(TensorSizes sizes) const { return sizes[inputs_[0].index]; }
  size_t get_max_input_pixel_bytes() const;
  float get_vectors_per_pixel() const {
    return static_cast<float>(channel_count_) / static_cast<float>(kernels_.lane_count);
  }

  // The bytes that emit_row() uses at the start of the scratch memory.
  size_t get_row_scratch_bytes(int column_count) const;

  // Calls fill(address) to write the operator's results for columns x of row y, then runs the epilogue. If the epilogue
  // would only copy them, `address` points into the output tensor instead.
  template <class Fill>
  void emit_segment(const LayerContext& context, int y, Range x, Fill fill) const {
    if (copy_destination_) {
      fill(context.tensors[*copy_destination_].at(y, x.begin));
    } else {
      std::byte* values = context.scratch + get_left_padding_bytes();
      fill(values);
      epilogue_.run(values, context, y, x);
    }
  }

  template <class Fill>
  void emit_row(const LayerContext& context, int y, Fill fill) const {
    emit_segment(context, y, context.region.x, fill);
  }

  const ops::Kernels& kernels_;
  std::vector<ops::TensorView> inputs_;
  int channel_count_;

 private:
  size_t get_left_padding_bytes() const;

  ops::Epilogue epilogue_;
  std::optional<int> copy_destination_;
};

// Each operator's source file specializes this, so an operator without a layer is a link error.
template <class Operator>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const Operator& op);

}  // namespace octavo::engine
