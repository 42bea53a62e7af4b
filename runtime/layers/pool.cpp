// Sliding-window and adaptive pooling.
#include "format/sampling.h"
#include "runtime/layers/folding.h"

namespace octavo::engine {
namespace {

// The maximum of quantized values is one of those values, so max pooling needs no conversion to float.
bool has_quantized_result(const LayerParams& params, format::Reduction reduction) {
  return reduction == format::Reduction::kMax && !params.inputs[0].is_float;
}

// Pools separably: reduces the rows of each window to one row, then reduces that row horizontally.
class PoolLayer : public OperatorLayer {
 public:
  PoolLayer(const LayerParams& params, format::Reduction reduction)
      : OperatorLayer(params, has_quantized_result(params, reduction) ? params.inputs[0] : kFloatValues),
        is_average_(reduction == format::Reduction::kAverage),
        is_quantized_(has_quantized_result(params, reduction)) {}

  std::string get_name() const override { return is_average_ ? "pool-average" : "pool-max"; }
  size_t get_state_bytes(int column_count) const override { return sizeof(ops::ColumnWindow) * column_count; }

  size_t get_scratch_bytes(int input_column_count, int column_count) const override {
    return get_row_scratch_bytes(column_count) + get_folded_row_bytes(input_column_count, channel_count_);
  }

  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes sizes) const override {
    return {get_window(axis, output_range.begin, sizes).input_range.begin,
            get_window(axis, output_range.end - 1, sizes).input_range.end};
  }

  void initialize_state(const LayerContext& context) const override {
    const int first_input_column = get_required_input_range(0, Axis::kX, context.region.x, context.sizes).begin;
    auto* column = reinterpret_cast<ops::ColumnWindow*>(context.state);
    for (int x = context.region.x.begin; x < context.region.x.end; ++x) {
      const PoolWindow horizontal_window = get_window(Axis::kX, x, context.sizes);
      *column++ = {(horizontal_window.input_range.begin - first_input_column) * channel_count_,
                   horizontal_window.input_range.size(), horizontal_window.divisor_count};
    }
  }

  void compute_block(const LayerContext& context) const override {
    const ops::SpatialKernels& spatial = kernels_.spatial;
    const auto reduce = is_average_ ? spatial.average_pool_floats
                                    : (is_quantized_ ? spatial.max_pool_quantized : spatial.max_pool_floats);
    const int column_count = context.region.x.size();
    const Range input_columns = get_required_input_range(0, Axis::kX, context.region.x, context.sizes);
    std::byte* folded_row = context.scratch + get_row_scratch_bytes(column_count);
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      const PoolWindow vertical_window = get_window(Axis::kY, y, context.sizes);
      const void* row = is_quantized_ ? fold_quantized(context, vertical_window.input_range, input_columns, folded_row)
                                      : fold_floats(context, vertical_window.input_range, input_columns, folded_row);
      emit_row(context, y, [&](std::byte* out) {
        reduce(row, reinterpret_cast<const ops::ColumnWindow*>(context.state), vertical_window.divisor_count,
               column_count, channel_count_, out);
      });
    }
  }

 protected:
  struct PoolWindow {
    Range input_range;
    int divisor_count;  // this axis's factor of an average's divisor
  };

  virtual PoolWindow get_window(Axis axis, int output_index, TensorSizes sizes) const = 0;
  float compute_read_cost(int read_count) const {
    return static_cast<float>(read_count) * (1 + get_vectors_per_pixel() * (is_quantized_ ? 0.5F : 3));
  }

 private:
  const void* fold_quantized(const LayerContext& context, Range rows, Range columns, std::byte* folded_row) const {
    const auto get_row = [&](int y) {
      return reinterpret_cast<const uint8_t*>(context.tensors[inputs_[0].index].at(y, columns.begin));
    };
    const uint8_t* max_row = get_row(rows.begin);
    for (int y = rows.begin + 1; y < rows.end; ++y) {
      kernels_.spatial.compute_quantized_max(max_row, get_row(y), columns.size() * channel_count_,
                                             reinterpret_cast<uint8_t*>(folded_row));
      max_row = reinterpret_cast<const uint8_t*>(folded_row);
    }
    return max_row;
  }

  const void* fold_floats(const LayerContext& context, Range rows, Range columns, std::byte* folded_row) const {
    const ops::FoldOp fold = is_average_ ? ops::FoldOp::kAdd : ops::FoldOp::kMax;
    for (int y = rows.begin; y < rows.end; ++y) {
      fold_row(kernels_, context, inputs_[0], y, columns, y == rows.begin ? ops::FoldOp::kAssign : fold, 1,
               reinterpret_cast<float*>(folded_row));
    }
    return folded_row;
  }

  bool is_average_;
  bool is_quantized_;
};

class SlidingPoolLayer final : public PoolLayer {
 public:
  SlidingPoolLayer(const LayerParams& params, const format::Pool& pool)
      : PoolLayer(params, pool.reduction), pool_(pool) {}

 private:
  float get_operator_cost() const override {
    return compute_read_cost(pool_.window.y.kernel * pool_.window.x.stride + pool_.window.x.kernel);
  }

  PoolWindow get_window(Axis axis, int output_index, TensorSizes sizes) const override {
    const int extent = select_axis(axis, sizes[inputs_[0].index]);
    const format::WindowParams window = format::resolve_padding(select_axis(axis, pool_.window), extent);
    const int begin = output_index * window.stride - window.pad_begin;
    const Range padded_range{begin, std::min(begin + window.kernel, extent + window.pad_end)};
    const Range input_range = ops::intersect(padded_range, {0, extent});
    return {input_range, (pool_.count_padding ? padded_range : input_range).size()};
  }

  format::Pool pool_;
};

class AdaptivePoolLayer final : public PoolLayer {
 public:
  using PoolLayer::PoolLayer;

 private:
  // Window sizes depend on the input size, which is not known yet. The estimate assumes 4x4.
  float get_operator_cost() const override { return compute_read_cost(4 * 4 + 4); }

  PoolWindow get_window(Axis axis, int output_index, TensorSizes sizes) const override {
    const format::Bin bin = format::get_adaptive_bin(select_axis(axis, sizes[inputs_[0].index]),
                                                     select_axis(axis, sizes[dataflow().outputs[0]]), output_index);
    return {{bin.begin, bin.end}, bin.end - bin.begin};
  }
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::AdaptivePool& pool) {
  return std::make_unique<AdaptivePoolLayer>(params, pool.reduction);
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Pool& pool) {
  return std::make_unique<SlidingPoolLayer>(params, pool);
}

}  // namespace octavo::engine
