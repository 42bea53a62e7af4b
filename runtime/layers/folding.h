// Helpers for separable layers, which combine input rows into one float row before filtering it horizontally.
#pragma once

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {

// Computes out = fold(out, value * weight) for columns x of row y, for a quantized or a float tensor.
inline void fold_row(const ops::Kernels& kernels, const LayerContext& context, const ops::TensorView& tensor, int y,
                     Range x, ops::FoldOp fold, float weight, float* out) {
  const std::byte* row = context.tensors[tensor.index].at(y, x.begin);
  const int element_count = x.size() * tensor.channel_count;
  if (tensor.is_float) {
    kernels.spatial.fold_floats(reinterpret_cast<const float*>(row), element_count, fold, weight, out);
  } else {
    kernels.spatial.fold_quantized(reinterpret_cast<const uint8_t*>(row), tensor.zero_point, element_count, fold,
                                   weight, out);
  }
}

// The size of fold_row()'s output buffer, including tail padding.
inline size_t get_folded_row_bytes(int input_column_count, int channel_count) {
  return (size_t{1} * input_column_count * channel_count + ops::kTailPaddingElements) * sizeof(float);
}

}  // namespace octavo::engine
