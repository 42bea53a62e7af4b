#include "runtime/layers/operator_layer.h"

#include <cassert>

namespace octavo::engine {

Dataflow LayerParams::make_streaming_dataflow() const {
  Dataflow dataflow{.operands = operands, .outputs = outputs};
  for (const ops::TensorView& input : inputs) dataflow.inputs.push_back(input.index);
  return dataflow;
}

Dataflow LayerParams::make_global_dataflow() const {
  Dataflow dataflow = make_streaming_dataflow();
  dataflow.global_inputs.swap(dataflow.inputs);
  return dataflow;
}

OperatorLayer::OperatorLayer(const LayerParams& params, const ResultFormat& result_format, Dataflow dataflow)
    : Layer(std::move(dataflow)),
      kernels_(params.kernels),
      inputs_(params.inputs),
      channel_count_(params.channel_count),
      epilogue_(params.kernels, channel_count_) {
  assert(channel_count_ > 0);
  assert(!params.outputs.empty());
  if (const auto* accumulator_params = std::get_if<AccumulatorParams>(&result_format)) {
    epilogue_.begin_with_accumulators(accumulator_params->is_float, accumulator_params->scale, accumulator_params->bias,
                                      accumulator_params->bound);
  } else {
    epilogue_.begin_with_values(std::get<ops::TensorView>(result_format));
  }
  params.add_instructions(epilogue_);
  copy_destination_ = epilogue_.find_copy_destination();
  // The planner reserves one pointer per operand and output.
  assert(epilogue_.tensor_count() <= std::ssize(params.operands) + std::ssize(params.outputs));
}

size_t OperatorLayer::get_max_input_pixel_bytes() const {
  size_t max_bytes = 0;
  for (const ops::TensorView& input : inputs_) max_bytes = std::max<size_t>(max_bytes, input.get_pixel_bytes());
  return max_bytes;
}

size_t OperatorLayer::get_left_padding_bytes() const {
  return ops::round_up<size_t>(sizeof(float) * get_padding_pixel_count() * channel_count_, ops::kAlignment);
}

size_t OperatorLayer::get_row_scratch_bytes(int column_count) const {
  if (copy_destination_) return 0;
  ops::ScratchLayout layout;
  layout.add_buffer(2 * get_left_padding_bytes());
  layout.add_row(size_t{1} * column_count * channel_count_, sizeof(float));
  return layout.size();
}

}  // namespace octavo::engine
