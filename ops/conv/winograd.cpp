// Executes the exact Winograd convolution that winograd_config.h describes.
#include <algorithm>
#include <cassert>
#include <cmath>

#include "ops/conv/algorithms.h"
#include "ops/conv/prefetcher.h"
#include "ops/conv/winograd_config.h"
#include "ops/conv/winograd_weights.h"

namespace octavo::ops {
namespace {

using namespace winograd;

// A segment's tile count is a multiple of this, which fills the register tiles of every instruction set.
constexpr int kTileMultiple = 24;
constexpr int kMaxTileMultiples = 4;
constexpr double kMaxTileRows = 4;
// Target number of segments per block on a typical image, so that narrower blocks still fill one pass over the weights.
constexpr double kPassesPerBlock = 5;
constexpr size_t kLargeWeightBytes = 128 << 10;
// The L1 cache budget for one row of transform points.
constexpr int kMaxPointRowBytes = 24 << 10;

class WinogradConvolution final : public Convolution {
 public:
  WinogradConvolution(const ConvProblem& problem, const Kernels& kernels, Config config)
      : kernels_(kernels),
        inputs_(problem.inputs),
        y_(problem.y),
        x_(problem.x),
        out_channels_(problem.out_channels),
        padded_output_count_(round_up(problem.out_channels, kernels.lane_count)),
        config_(std::move(config)),
        weights_(problem, kernels, config_) {
    compute_scratch_layout(problem);
    build_multiply_calls();
  }

  // Products are written to the L2 cache while the multiplications hide the latency, and are read back in address
  // order. Only one row of points of the transformed input is buffered at a time.
  void run(const ConvBlock& block, const Epilogue& epilogue) const override {
    const Region& region = block.region;
    const int tile_row_count = divide_round_up(region.y.size(), kTileSize * y_.dilation);
    assert(tile_row_count <= max_tile_rows_);
    for (Range columns{0, region.x.begin}; columns.end < region.x.end;) {
      // A short remainder is merged into the preceding segment, since it would cost a full pass over the weights.
      const int remaining_columns = region.x.end - columns.end;
      columns = {columns.end, columns.end + (remaining_columns <= max_segment_tiles_ / tile_row_count * kTileSize
                                                 ? remaining_columns
                                                 : segment_tile_count_ / tile_row_count * kTileSize)};
      for (int top_row = region.y.begin; top_row < std::min(region.y.begin + y_.dilation, region.y.end); ++top_row) {
        run_segment(block, {top_row, tile_row_count, columns}, epilogue);
      }
    }
  }

  int get_block_row_count() const override { return kTileSize * y_.dilation * max_tile_rows_; }
  // The products are the largest buffer and the last in the layout, so the size depends on column_count.
  size_t get_scratch_bytes(int column_count) const override {
    const int tile_count = std::min(max_segment_tiles_, count_segment_tiles({0, max_tile_rows_, {0, column_count}}));
    return products_offset_ + size_t{4} * products_stride_ * tile_count;
  }

  float get_cost() const override { return config_.cost; }
  float get_divisible_cost() const override { return has_large_weights() ? config_.cost - config_.transform_cost : 0; }
  size_t get_weight_bytes() const override { return sizeof(int16_t) * config_.weight_count; }
  std::string get_name() const override {
    const std::string name = std::string("winograd") +
                             (config_.variant.fast_product_scope != FastProductScope::kNone ? "-crossed" : "") +
                             (config_.variant.use_half_vector ? "-half" : "");
    return config_.terms.size() == 1 ? name : name + "-in" + std::to_string(config_.terms.size());
  }

 private:
  // The six rows that the vertical transform produces for one input and one vertical AxisTaps.
  struct VerticalTransform {
    size_t input_index;
    int first_tap;
    size_t offset;
    int stride;
  };

  // The tiles that share one pass over the weights.
  struct Segment {
    int top_row;
    int tile_row_count;  // 1 if the layer is dilated
    Range columns;
  };

  // The matrix product of one slice at one transform point, with its offsets in the scratch memory.
  struct MultiplyCall {
    const MultiplyKernel* kernel;
    MatrixProduct product;
    int first_channel;
    size_t tiles_offset;
    size_t products_offset;
  };

  // Columns that are x_.dilation apart form a lattice with its own tiles. Lattices are stored consecutively.
  int count_lattice_tiles(Range columns) const { return divide_round_up(columns.size(), kTileSize * x_.dilation); }

  int count_segment_tiles(const Segment& segment) const {
    return count_lattice_tiles(segment.columns) * x_.dilation * segment.tile_row_count;
  }

  // The number of input columns that the vertical transform covers per row of tiles.
  int count_input_columns(Range columns) const {
    return x_.get_input_extent(round_up(columns.size(), kTileSize * x_.dilation)) - first_column_;
  }

  void run_segment(const ConvBlock& block, const Segment& segment, const Epilogue& epilogue) const {
    const int tile_count = count_segment_tiles(segment);
    assert(tile_count <= max_segment_tiles_);
    transform_vertical(block, segment);
    for (int row = 0; row < kPointCount; ++row) {
      transform_horizontal(block.scratch, row, segment);
      if (!has_large_weights()) {
        for (const MultiplyCall& call : calls_[row]) run_multiply_call(call, call.product, block.scratch, tile_count);
        continue;
      }
      Prefetcher prefetcher = make_prefetcher(block, segment, row, epilogue);
      for (const MultiplyCall& call : calls_[row]) {
        prefetcher.prefetch_next_chunk();
        MatrixProduct product = call.product;
        // In a block's first segment the weights are not cached, because other layers ran since the previous block.
        product.prefetch_weights = product.prefetch_weights || segment.columns.begin == block.region.x.begin;
        if (block.has_all_channels(out_channels_)) {
          run_multiply_call(call, product, block.scratch, tile_count);
          continue;
        }
        multiply_output_range(*call.kernel, product, block.get_channels_from(call.first_channel),
                              block.scratch + call.tiles_offset, tile_count, block.scratch + call.products_offset);
      }
    }
    for (int tile_row = 0; tile_row < segment.tile_row_count; ++tile_row)
      write_tile_row(block, segment, tile_row, epilogue);
  }

  static void run_multiply_call(const MultiplyCall& call, const MatrixProduct& product, std::byte* scratch,
                                int tile_count) {
    call.kernel->multiply(product, scratch + call.tiles_offset, tile_count, scratch + call.products_offset);
  }

  // Networks with smaller layers stay in cache, and prefetching would slow them by 2%.
  bool has_large_weights() const { return get_weight_bytes() > kLargeWeightBytes; }

  // Prefetches row `row` of the next segment's input (of six) and of this segment's epilogue tensors (of four).
  Prefetcher make_prefetcher(const ConvBlock& block, const Segment& segment, int row, const Epilogue& epilogue) const {
    Prefetcher prefetcher(calls_[row].size());
    const Range columns = segment.columns;
    for (const int tensor : row < kTileSize ? epilogue.tensors() : std::span<const int>()) {
      prefetcher.add_range(block.tensors[tensor], segment.top_row + row * y_.dilation, columns);
    }
    const int next_end = std::min(columns.end + columns.size(), block.region.x.end);
    for (const TensorView& input : inputs_) {
      prefetcher.add_range(block.tensors[input.index], segment.top_row * y_.stride + row * y_.dilation - block.pad_top,
                           {columns.end * x_.stride, next_end * x_.stride});
    }
    return prefetcher;
  }

  // Elements between consecutive terms in the products of one tile.
  size_t get_term_stride() const { return size_t{1} * kPointCount * kPointCount * padded_output_count_; }

  void compute_scratch_layout(const ConvProblem& problem) {
    // More tiles increase weight reuse; fewer tiles keep a row of points in the L1 cache.
    const int tile_bytes = kPointCount * (config_.reduction_size * 2 + padded_output_count_ * 4);
    const int multiple_count = std::clamp(kMaxPointRowBytes / (kTileMultiple * tile_bytes), 1, kMaxTileMultiples);
    segment_tile_count_ = round_up(kTileMultiple * multiple_count, x_.dilation);
    max_segment_tiles_ = round_up(segment_tile_count_ * 3 / 2, x_.dilation);
    // Layers with large weights usually run at low resolution, where one row of tiles is too short for a full pass.
    if (get_weight_bytes() > kMaxL2WeightBytes && y_.dilation == 1 && x_.dilation == 1) {
      const double typical_tiles = std::sqrt(problem.typical_pixel_count) / kTileSize;
      max_tile_rows_ = static_cast<int>(
          std::clamp(std::round(kPassesPerBlock * segment_tile_count_ / typical_tiles), 1.0, kMaxTileRows));
    }
    const auto compute_stride = [](size_t element_count, size_t element_bytes) {
      return static_cast<int>(compute_conflict_free_pitch(element_count * element_bytes) / element_bytes);
    };
    for (const SubKernel& sub_kernel : config_.sub_kernels) {
      if (sub_kernel.vertical_index < vertical_transforms_.size()) continue;
      const size_t column_count = max_segment_tiles_ * kTileSize * x_.stride +
                                  max_tile_rows_ * (x_.get_input_extent(1) + 2 * x_.stride * x_.dilation);
      const int row_stride =
          compute_stride(column_count * inputs_[sub_kernel.input_index].channel_count + kTailPaddingElements, 2);
      vertical_transforms_.push_back({sub_kernel.input_index, sub_kernel.y.first_tap,
                                      scratch_.add_buffer(size_t{2} * kPointCount * row_stride), row_stride});
    }
    for (const SubKernel& sub_kernel : config_.sub_kernels)
      first_column_ = std::min(first_column_, sub_kernel.x.first_tap * x_.dilation);
    tiles_stride_ =
        compute_stride(size_t{1} * round_up(max_segment_tiles_, kFastProductPixelCount) * config_.reduction_size, 2);
    products_stride_ = compute_stride(config_.terms.size() * get_term_stride(), 4);
    output_batch_tiles_ = round_up(std::clamp(384 / out_channels_ / 4 * 4, 2, segment_tile_count_), x_.dilation);
    accumulators_stride_ =
        compute_stride(size_t{1} * output_batch_tiles_ * kTileSize * out_channels_ + kTailPaddingElements, 4);
    tiles_offset_ = scratch_.add_buffer(size_t{2} * kPointCount * tiles_stride_);
    accumulators_offset_ =
        scratch_.add_buffer(size_t{4} * kTileSize * accumulators_stride_ * (config_.terms.size() > 1 ? 2 : 1));
    products_offset_ = scratch_.size();
  }

  // Columns and rows that affect only unused points or outputs outside the block may contain arbitrary values. Rows of
  // tiles are stored consecutively, so each overwrites the overrun of the previous one. An odd channel count is padded
  // with a zero weight; the fast inner product still reads its activation, so one extra element is transformed.
  void transform_vertical(const ConvBlock& block, const Segment& segment) const {
    const int left_column = segment.columns.begin * x_.stride - block.pad_left + first_column_;
    for (const VerticalTransform& vertical_transform : vertical_transforms_) {
      const TensorView& input = inputs_[vertical_transform.input_index];
      const int element_count = count_input_columns(segment.columns) * input.channel_count;
      auto* dst = get_scratch_pointer<int16_t>(block.scratch, vertical_transform.offset);
      for (int tile_row = 0; tile_row < segment.tile_row_count; ++tile_row, dst += element_count) {
        const int top_row = (segment.top_row + tile_row * kTileSize) * y_.stride - block.pad_top;
        const uint8_t* rows[kPointCount];
        for (int i = 0; i < kPointCount; ++i) {
          rows[i] = reinterpret_cast<const uint8_t*>(block.tensors[input.index].at(
              top_row + (vertical_transform.first_tap + i * y_.stride) * y_.dilation, left_column));
        }
        kernels_.winograd.transform_input_vertical(rows, element_count + input.channel_count % 2, input.zero_point, dst,
                                                   vertical_transform.stride);
      }
    }
  }

  void transform_horizontal(std::byte* scratch, int row, const Segment& segment) const {
    const int tile_count = count_lattice_tiles(segment.columns);
    // Columns between consecutive tile groups, which are lattices if the layer is dilated and rows of tiles otherwise.
    const int group_stride = x_.dilation > 1 ? 1 : count_input_columns(segment.columns);
    for (const SubKernel& sub_kernel : config_.sub_kernels) {
      if (!sub_kernel.y.uses_point(row)) continue;
      const VerticalTransform& vertical_transform = vertical_transforms_[sub_kernel.vertical_index];
      const int channel_count = inputs_[sub_kernel.input_index].channel_count;
      const int16_t* src = get_scratch_pointer<int16_t>(scratch, vertical_transform.offset) +
                           ptrdiff_t{row} * vertical_transform.stride +
                           (sub_kernel.x.first_tap * x_.dilation - first_column_) * channel_count;
      int16_t* dst = get_scratch_pointer<int16_t>(scratch, tiles_offset_) + sub_kernel.offset;
      for (int tile_group = 0; tile_group < x_.dilation * segment.tile_row_count; ++tile_group) {
        kernels_.winograd.transform_input_horizontal(src, channel_count * x_.stride * x_.dilation, channel_count,
                                                     tile_count, dst, config_.reduction_size, tiles_stride_);
        src += group_stride * channel_count;
        dst += tile_count * config_.reduction_size;
      }
    }
  }

  void build_multiply_calls() {
    for (int point = 0; point < kPointCount * kPointCount; ++point) {
      const int row = point / kPointCount;
      const int column = point % kPointCount;
      for (const KernelSlice& slice : config_.slices) {
        const Range output_range = slice.output_range;
        const ProductConfig& product = slice.products[point];
        const bool starts_at_zero = product.kernel != &kernels_.int16_fast_product;
        calls_[row].push_back(
            {product.kernel,
             {.spans = product.spans.data(),
              .span_count = static_cast<int>(product.spans.size()),
              .iteration_count = product.iteration_count,
              .weights = weights_.get_weights(product),
              .initial_accumulators = starts_at_zero ? nullptr : weights_.get_initial_accumulators(slice, point),
              .vector_count = divide_round_up(output_range.size(), slice.kernel->lane_count),
              .accumulator_stride = products_stride_,
              .prefetch_weights = get_weight_bytes() > kMaxL2WeightBytes},
             output_range.begin,
             tiles_offset_ + size_t{2} * column * tiles_stride_,
             products_offset_ +
                 size_t{4} * (slice.term_index * get_term_stride() +
                              (column * kPointCount + row) * padded_output_count_ + output_range.begin)});
      }
    }
  }

  // Adds as uint32, because rows beyond the block contain arbitrary values and may overflow.
  void add_rows(const int32_t* term, int element_count, int32_t* accumulators) const {
    for (int row = 0; row < kTileSize; ++row, term += accumulators_stride_, accumulators += accumulators_stride_) {
      for (int i = 0; i < element_count; ++i)
        accumulators[i] = static_cast<int32_t>(static_cast<uint32_t>(accumulators[i]) + term[i]);
    }
  }

  // Runs full tiles through a fused output transform, if the epilogue has one. Returns the number of tiles written.
  int write_fused_tiles(const ConvBlock& block, int top_row, Range columns, const uint32_t* products,
                        const Epilogue& epilogue) const {
    FusedOutput* fused_kernel = find_fused_kernel(kernels_.winograd.fused_output_kernels, epilogue.pattern_index());
    if (fused_kernel == nullptr || config_.terms.size() > 1 || x_.dilation > 1) return 0;
    const int tile_count = columns.size() / kTileSize;
    PatternRow rows[kTileSize];
    for (int row = 0; row < kTileSize; ++row)
      rows[row] = epilogue.get_pattern_row(block, top_row + row * y_.dilation, columns.begin);
    fused_kernel(products, products_stride_, tile_count, out_channels_, epilogue.program(), rows);
    for (const PatternRow& row : rows) epilogue.apply_final_lookup(row.tensors, tile_count * kTileSize);
    return tile_count;
  }

  // Processes output_batch_tiles_ tiles at a time, so that their accumulators stay in the L1 cache.
  void write_tile_row(const ConvBlock& block, const Segment& segment, int tile_row, const Epilogue& epilogue) const {
    assert(tile_row < segment.tile_row_count);
    const Range columns = segment.columns;
    const int top_row = segment.top_row + tile_row * kTileSize;
    const int bottom_row = std::min(top_row + kTileSize * y_.dilation, block.region.y.end);
    const ptrdiff_t lattice_stride = ptrdiff_t{count_lattice_tiles(columns)} * products_stride_;
    const auto* products = get_scratch_pointer<uint32_t>(block.scratch, products_offset_) + tile_row * lattice_stride;
    auto* accumulators = get_scratch_pointer<int32_t>(block.scratch, accumulators_offset_);
    const int fused_tiles =
        bottom_row - top_row > 3 * y_.dilation ? write_fused_tiles(block, top_row, columns, products, epilogue) : 0;
    products += ptrdiff_t{fused_tiles} * products_stride_;
    for (int x = columns.begin + fused_tiles * kTileSize; x < columns.end; x += output_batch_tiles_ * kTileSize) {
      const Range pixel_range{x, std::min(x + output_batch_tiles_ * kTileSize, columns.end)};
      const int tile_count = count_lattice_tiles(pixel_range);
      for (size_t term_index = 0; term_index < config_.terms.size(); ++term_index) {
        int32_t* dst = term_index == 0 ? accumulators : accumulators + ptrdiff_t{kTileSize} * accumulators_stride_;
        for (int lattice_index = 0; lattice_index < x_.dilation; ++lattice_index) {
          kernels_.winograd.transform_output(
              products + term_index * get_term_stride() + lattice_index * lattice_stride, products_stride_, tile_count,
              out_channels_, dst + lattice_index * out_channels_, out_channels_ * x_.dilation, accumulators_stride_);
        }
        if (term_index > 0) add_rows(dst, pixel_range.size() * out_channels_, accumulators);
      }
      products += ptrdiff_t{tile_count} * products_stride_;
      const int32_t* row = accumulators;
      for (int y = top_row; y < bottom_row; y += y_.dilation, row += accumulators_stride_)
        epilogue.run(row, block, y, pixel_range);
    }
  }

  const Kernels& kernels_;
  std::vector<TensorView> inputs_;
  ConvAxis y_;
  ConvAxis x_;
  int out_channels_;
  int padded_output_count_;
  Config config_;
  PackedWeights weights_;
  std::vector<VerticalTransform> vertical_transforms_;
  std::array<std::vector<MultiplyCall>, kPointCount> calls_;  // for each row of points
  int first_column_ = 0;  // of the vertical transforms, relative to the first kernel tap
  int segment_tile_count_ = 0;
  int max_segment_tiles_ = 0;
  int max_tile_rows_ = 1;
  int output_batch_tiles_ = 0;
  int tiles_stride_ = 0;
  int products_stride_ = 0;
  int accumulators_stride_ = 0;
  ScratchLayout scratch_;
  size_t tiles_offset_ = 0;
  size_t products_offset_ = 0;
  size_t accumulators_offset_ = 0;
};

}  // namespace

void add_winograd_candidates(const ConvProblem& problem, const Kernels& kernels, std::vector<Candidate>& candidates) {
  // Winograd saves multiplications only if adjacent windows overlap on at least one axis.
  const bool has_overlapping_taps =
      problem.y.kernel_size > problem.y.stride || problem.x.kernel_size > problem.x.stride;
  const auto can_dilate = [](const ConvAxis& axis) {
    return axis.dilation == 1 || (axis.stride == 1 && kTileSize * axis.dilation <= Convolution::kOverreadPixels);
  };
  // Interleaved lattices would overwrite each other's results with the overrun of a partial vector.
  const bool has_partial_vector = problem.x.dilation > 1 && problem.out_channels % kernels.lane_count != 0;
  if (!has_overlapping_taps || !can_dilate(problem.y) || !can_dilate(problem.x) || has_partial_vector) return;
  const int term_count = problem.float_weights.empty() ? find_min_term_count(problem, kernels) : 0;
  if (term_count == 0) return;
  const int remainder_channels = problem.out_channels % kernels.lane_count;
  const bool can_use_half_vector =
      remainder_channels > 0 && remainder_channels <= kernels.int16_half_vector.lane_count && problem.group_count == 1;
  const FastProductScope max_scope =
      kernels.int16_fast_product.multiply == nullptr ? FastProductScope::kNone : find_fast_product_scope(problem);
  std::vector<Variant> variants{{}};
  if (can_use_half_vector) variants.push_back({.use_half_vector = true});
  if (max_scope != FastProductScope::kNone) variants.push_back({.fast_product_scope = max_scope});
  if (max_scope != FastProductScope::kNone && can_use_half_vector) variants.push_back({true, max_scope});
  for (const Variant variant : variants) {
    const Config config = make_config(problem, kernels, variant, term_count);
    candidates.push_back({config.cost, sizeof(int16_t) * config.weight_count, [&problem, &kernels, config] {
                            return std::make_unique<WinogradConvolution>(problem, kernels, config);
                          }});
  }
}

}  // namespace octavo::ops
