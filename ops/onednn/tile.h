// A oneDNN convolution for one fixed output size, on dense channels-last buffers without padding.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "ops/conv/convolution.h"

namespace octavo::ops::onednn {

// All members require an active SingleThreadScope and may throw dnnl::error or std::bad_alloc.
class Tile {
 public:
  // Shares the packed weights of weights_owner or, if that is null, packs them in oneDNN's preferred layout.
  Tile(const ConvProblem& problem, int row_count, int column_count, const Tile* weights_owner);

  // Binds a tile to one thread's scratch buffers.
  class Invocation {
   public:
    Invocation(const Tile& tile, std::byte* scratch);
    void execute() const;

   private:
    const Tile& tile_;
    dnnl::stream stream_;
    dnnl::memory input_;
    dnnl::memory output_;
    dnnl::memory scratchpad_;
  };

  int row_count() const { return row_count_; }
  int column_count() const { return column_count_; }
  float* get_input(std::byte* scratch) const { return get_scratch_pointer<float>(scratch, input_offset_); }
  size_t get_input_element_count() const { return input_.get_size() / sizeof(float); }
  float* get_output(std::byte* scratch) const { return get_scratch_pointer<float>(scratch, output_offset_); }
  size_t get_scratch_bytes() const { return scratch_.size(); }
  size_t get_weight_bytes() const { return weights_.get_desc().get_size(); }
  const std::string& implementation() const { return implementation_; }

 private:
  int row_count_;
  int column_count_;
  dnnl::engine engine_;
  dnnl::memory::desc input_;
  dnnl::memory::desc output_;
  dnnl::memory::desc scratchpad_;
  dnnl::memory weights_;
  dnnl::convolution_forward primitive_;
  std::string implementation_;
  ScratchLayout scratch_;
  size_t input_offset_ = 0;
  size_t output_offset_ = 0;
  size_t scratchpad_offset_ = 0;
};

}  // namespace octavo::ops::onednn
