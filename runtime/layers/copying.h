// The base class of padding, slicing and nearest-neighbor resizing.
#pragma once

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {

// A layer whose every output pixel is a copy of one input pixel, or a constant.
class CopyingLayer : public OperatorLayer {
 public:
  CopyingLayer(const LayerParams& params, float constant);

  size_t get_state_bytes(int column_count) const override { return sizeof(CopySpan) * (column_count + 1); }
  void initialize_state(const LayerContext& context) const override;
  void compute_block(const LayerContext& context) const override;

 protected:
  // Returns the input row or column that output_index copies, or -1 for the constant.
  virtual int get_source_index(Axis axis, int output_index, TensorSizes sizes) const = 0;

 private:
  // Output pixels that copy consecutive input pixels. A span with pixel_count 0 terminates the list.
  struct CopySpan {
    int source_column;
    int pixel_count;
  };

  float get_operator_cost() const override { return 8 + get_vectors_per_pixel(); }
  void fill_constant(std::byte* out, int pixel_count) const;

  float constant_;
};

}  // namespace octavo::engine
