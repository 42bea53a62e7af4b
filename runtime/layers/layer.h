// The layer interface of the planner and the executor. A layer reports which input pixels each output pixel requires,
// and computes any block of its output on request. It is independent of threads and of execution order.
#pragma once

#include <climits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "format/size.h"
#include "ops/rows.h"

namespace octavo::engine {

using format::Size;
using ops::Range;
using TensorSizes = std::span<const Size>;  // indexed by tensor

enum class Axis : uint8_t { kY, kX };

template <class Pair>
constexpr auto& select_axis(Axis axis, Pair& pair) {
  return axis == Axis::kY ? pair.y : pair.x;
}

// The indices of the tensors that a layer reads and writes.
struct Dataflow {
  std::vector<int> inputs;         // read in the range that Layer::get_required_input_range() returns
  std::vector<int> operands;       // read element-wise by the epilogue
  std::vector<int> global_inputs;  // passed entirely to Layer::accumulate_row() before any output is computed
  std::vector<int> outputs;        // all of the same size
  // If set, the global inputs have equal sizes, and accumulate_row() is called only for the first. It reads the same
  // pixels of the others from ReductionContext::tensors.
  bool has_joint_reduction = false;
  // The column ranges that accumulate_row() receives begin at multiples of this.
  int reduction_column_alignment = 1;
};

struct LayerContext : ops::Block {
  TensorSizes sizes;
  std::byte* state = nullptr;                   // private to the layer; persists for one tile column
  const std::byte* reduction_buffer = nullptr;  // filled by accumulate_row()
  int worker_count = 1;                         // workers that took part in the global reduction
  Range channels{0, INT_MAX};                   // the outputs may receive arbitrary values in other channels
};

struct ReductionContext {
  std::byte* buffer;  // shared by all workers
  TensorSizes sizes;
  int worker_index;
  const ops::RowBuffer* tensors = nullptr;
};

class Layer {
 public:
  explicit Layer(Dataflow dataflow) : dataflow_(std::move(dataflow)) {}
  virtual ~Layer() = default;

  virtual std::string get_name() const = 0;
  const Dataflow& dataflow() const { return dataflow_; }
  bool is_global_reduction() const { return !dataflow_.global_inputs.empty(); }

  // Returns the rows or columns of one of Dataflow::inputs that output_range reads. Positions outside the input read
  // as its padding. The result is monotonic: a larger output_range never requires a smaller input range.
  virtual Range get_required_input_range(size_t /*input_index*/, Axis, Range output_range, TensorSizes) const {
    return output_range;
  }
  // The row alignment: blocks have this many rows, and fewer only at the top and bottom of a tile.
  virtual int get_block_row_count() const { return ops::kBlockRows; }
  // For a layer that is fastest if its blocks begin at fixed rows: one of these, in (-get_block_row_count(), 0].
  virtual std::optional<int> get_block_row_offset() const { return std::nullopt; }
  // Estimated vector instructions per output pixel.
  virtual float get_cost() const = 0;
  // The part of get_cost() that is proportional to the size of LayerContext::channels. If it is nonzero, so is the
  // share of the weights that is read.
  virtual float get_divisible_cost() const { return 0; }

  virtual size_t get_weight_bytes() const { return 0; }
  virtual size_t get_state_bytes(int /*column_count*/) const { return 0; }
  virtual size_t get_scratch_bytes(int /*input_column_count*/, int /*column_count*/) const { return 0; }
  // How far the layer may read beyond either end of an input row and write beyond either end of an output row, in
  // addition to ops::kTailPaddingElements.
  virtual size_t get_overread_bytes() const { return 0; }
  virtual int get_padding_pixel_count() const { return 0; }

  // Initializes LayerContext::state for the tile column given by the context's region.x.
  virtual void initialize_state(const LayerContext&) const {}
  virtual void compute_block(const LayerContext& context) const = 0;

  // For global reductions. After reset_reduction() for each worker, accumulate_row() receives every pixel of every
  // global input exactly once, in any order and concurrently from all workers.
  virtual size_t get_reduction_buffer_bytes(TensorSizes, int /*worker_count*/) const { return 0; }
  virtual void reset_reduction(const ReductionContext&) const {}
  virtual void accumulate_row(const ReductionContext&, size_t /*input_index*/, int /*y*/, Range /*x*/,
                              const std::byte* /*pixels*/) const {}

 private:
  Dataflow dataflow_;
};

}  // namespace octavo::engine
