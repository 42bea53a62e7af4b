// Convolutions with float inputs, implemented with oneDNN.
//
// Creating a primitive takes milliseconds and fixes its size, but the executor requests blocks of any width from ring
// buffers. Each layer therefore creates two primitives at load time, a large tile and a small one for the remainder of
// a block, and copies each tile's input into a contiguous buffer.
#include <algorithm>
#include <cassert>
#include <cstring>
#include <optional>
#include <random>

#include "octavo/onednn.h"
#include "ops/onednn/single_thread_scope.h"
#include "ops/onednn/tile.h"

namespace octavo::ops::onednn {
namespace {

// A multiple of the register tile width in oneDNN's AVX2 and AVX-512 kernels.
constexpr int kSmallTileColumns = 12;
// The approximate overhead of one oneDNN call, in multiply-adds.
constexpr int64_t kCallCost = 50'000;
// Larger input tiles exceed the L2 cache. Only large dilations and strides reach this limit.
constexpr int64_t kMaxInputBytes = 4 << 20;

int64_t get_pixel_cost(const ConvProblem& problem) {
  return std::ssize(problem.float_weights) + 4 * (int64_t{problem.count_input_channels()} + problem.out_channels);
}

int choose_large_tile_columns(const ConvProblem& problem) {
  const int64_t target_multiple = 30 * kCallCost / (get_pixel_cost(problem) * kBlockRows * 2 * kSmallTileColumns);
  return 2 * kSmallTileColumns * static_cast<int>(std::clamp<int64_t>(target_multiple, 1, 4));
}

// oneDNN's reference and im2col implementations are slower than Octavo's generic kernel.
bool is_tuned(const Tile& tile) {
  const std::string& name = tile.implementation();
  return !name.starts_with("ref") && name.find("gemm:") == std::string::npos;
}

// With fewer than two vectors of output channels, oneDNN's AVX2 kernels are up to twice as slow as Octavo's.
bool has_too_few_outputs(const ConvProblem& problem) {
  constexpr int kAvx2Lanes = 8;
  return get_kernels(select_best_isa()).lane_count == kAvx2Lanes && problem.group_count == 1 &&
         problem.out_channels < 2 * kAvx2Lanes;
}

// Tests whether both tiles accumulate in the same order. Otherwise results would depend on the tiling.
bool have_equal_results(const Tile& large_tile, const Tile& small_tile, const ConvProblem& problem) {
  std::minstd_rand generator;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the result must be deterministic
  std::vector<float> pixel(problem.count_input_channels());
  for (float& value : pixel) value = std::uniform_real_distribution<float>(-1, 1)(generator);
  const auto compute_output = [&](const Tile& tile) {
    AlignedVector<std::byte> scratch(tile.get_scratch_bytes());
    for (size_t i = 0; i < tile.get_input_element_count(); i += pixel.size()) {
      std::copy(pixel.begin(), pixel.end(), tile.get_input(scratch.data()) + i);
    }
    Tile::Invocation(tile, scratch.data()).execute();
    const float* first_output = tile.get_output(scratch.data());
    return std::vector<float>(first_output, first_output + problem.out_channels * kSmallTileColumns);
  };
  return compute_output(large_tile) == compute_output(small_tile);
}

class TiledConvolution final : public Convolution {
 public:
  TiledConvolution(const ConvProblem& problem, Tile large_tile)
      : inputs_(problem.inputs),
        y_(problem.y),
        x_(problem.x),
        in_channels_(problem.count_input_channels()),
        out_channels_(problem.out_channels),
        pixel_cost_(get_pixel_cost(problem)),
        large_tile_(std::move(large_tile)),
        native_convolution_(make_convolution(problem, get_kernels(select_best_isa()))) {
    try {
      Tile small_tile(problem, 1, kSmallTileColumns, &large_tile_);
      if (is_tuned(small_tile) && have_equal_results(large_tile_, small_tile, problem))
        small_tile_ = std::move(small_tile);
    } catch (const dnnl::error&) {
      small_tile_.reset();  // no kernel for this size accepts the large tile's weight layout
    }
  }

  void run(const ConvBlock& block, const Epilogue& epilogue) const override {
    const SingleThreadScope single_thread_scope;
    const Region region = block.region;
    const int remainder_columns =
        region.y.size() < large_tile_.row_count() ? region.x.size() : region.x.size() % large_tile_.column_count();
    const bool use_small_tile = small_tile_ && compute_tiling_cost(*small_tile_, region.y.size(), remainder_columns) <
                                                   compute_tiling_cost(large_tile_, region.y.size(), remainder_columns);
    const int split_column = use_small_tile ? region.x.end - remainder_columns : region.x.end;
    run_tiles(large_tile_, block, {region.x.begin, split_column}, epilogue);
    if (use_small_tile) run_tiles(*small_tile_, block, {split_column, region.x.end}, epilogue);
  }

  size_t get_scratch_bytes(int column_count) const override {
    return std::max({large_tile_.get_scratch_bytes(), small_tile_ ? small_tile_->get_scratch_bytes() : 0,
                     native_convolution_->get_scratch_bytes(column_count)});
  }

  // One fused multiply-add replaces two of Octavo's instructions.
  float get_cost() const override { return native_convolution_->get_cost() / 2; }
  size_t get_weight_bytes() const override {
    return large_tile_.get_weight_bytes() + native_convolution_->get_weight_bytes();
  }
  std::string get_name() const override { return "onednn-" + large_tile_.implementation(); }

 private:
  int64_t compute_tiling_cost(const Tile& tile, int row_count, int column_count) const {
    const int64_t call_count =
        int64_t{divide_round_up(row_count, tile.row_count())} * divide_round_up(column_count, tile.column_count());
    return call_count * (kCallCost + pixel_cost_ * tile.row_count() * tile.column_count());
  }

  void run_tiles(const Tile& tile, const ConvBlock& block, Range columns, const Epilogue& epilogue) const {
    std::optional<Tile::Invocation> call;
    ConvBlock tile_block = block;
    for (int x = columns.begin; x < columns.end; x += tile.column_count()) {
      for (int y = block.region.y.begin; y < block.region.y.end; y += tile.row_count()) {
        tile_block.region = {{y, std::min(y + tile.row_count(), block.region.y.end)},
                             {x, std::min(x + tile.column_count(), columns.end)}};
        copy_tile_input(tile, tile_block);
        try {
          if (!call) call.emplace(tile, block.scratch);
          call->execute();
        } catch (const std::exception&) {
          // oneDNN allocates in each call, and run() cannot report an error.
          native_convolution_->run(tile_block, epilogue);
          continue;
        }
        const float* accumulators = tile.get_output(block.scratch);
        for (int row = tile_block.region.y.begin; row < tile_block.region.y.end; ++row) {
          epilogue.run(accumulators, block, row, tile_block.region.x);
          accumulators += ptrdiff_t{tile.column_count()} * out_channels_;
        }
      }
    }
  }

  // Zeroes the part of the tile outside tile_block, because stale bytes may be denormals, which are slow.
  void copy_tile_input(const Tile& tile, const ConvBlock& tile_block) const {
    const Region region = tile_block.region;
    assert(region.y.size() <= tile.row_count() && region.x.size() <= tile.column_count());
    const int column_count = x_.get_input_extent(region.x.size());
    const size_t pixel_bytes = sizeof(float) * in_channels_;
    const size_t pitch = pixel_bytes * x_.get_input_extent(tile.column_count());
    auto* row = reinterpret_cast<std::byte*>(tile.get_input(tile_block.scratch));
    for (int y = 0; y < y_.get_input_extent(tile.row_count()); ++y, row += pitch) {
      size_t filled_bytes = 0;
      if (y < y_.get_input_extent(region.y.size())) {
        concatenate_inputs(tile_block, region.y.begin * y_.stride - tile_block.pad_top + y,
                           region.x.begin * x_.stride - tile_block.pad_left, column_count, row);
        filled_bytes = pixel_bytes * column_count;
      }
      std::memset(row + filled_bytes, 0, pitch - filled_bytes);
    }
  }

  void concatenate_inputs(const Block& block, int y, int x, int pixel_count, std::byte* dst) const {
    const size_t pixel_bytes = sizeof(float) * in_channels_;
    for (const TensorView& input : inputs_) {
      const std::byte* src = block.tensors[input.index].at(y, x);
      const size_t input_pixel_bytes = input.get_pixel_bytes();
      if (input_pixel_bytes == pixel_bytes) {
        std::memcpy(dst, src, input_pixel_bytes * pixel_count);
      } else {
        for (int i = 0; i < pixel_count; ++i)
          std::memcpy(dst + i * pixel_bytes, src + i * input_pixel_bytes, input_pixel_bytes);
      }
      dst += input_pixel_bytes;
    }
  }

  std::vector<TensorView> inputs_;
  ConvAxis y_;
  ConvAxis x_;
  int in_channels_;
  int out_channels_;
  int64_t pixel_cost_;
  Tile large_tile_;
  std::optional<Tile> small_tile_;
  std::unique_ptr<Convolution> native_convolution_;
};

class OneDnnFallback final : public Fallback {
 public:
  // Layers with quantized inputs keep Octavo's kernels, whose results are identical on every processor.
  std::unique_ptr<Convolution> try_make_convolution(const ConvProblem& problem) const override {
    if (!problem.inputs[0].is_float || has_too_few_outputs(problem)) return nullptr;
    const int column_count = choose_large_tile_columns(problem);
    const int64_t pixel_count =
        int64_t{problem.y.get_input_extent(kBlockRows)} * problem.x.get_input_extent(column_count);
    if (pixel_count > kMaxInputBytes / 4 / problem.count_input_channels()) return nullptr;
    const SingleThreadScope single_thread_scope;
    try {
      Tile large_tile(problem, kBlockRows, column_count, nullptr);
      return is_tuned(large_tile) ? std::make_unique<TiledConvolution>(problem, std::move(large_tile)) : nullptr;
    } catch (const dnnl::error&) {
      return nullptr;
    }
  }
};

}  // namespace
}  // namespace octavo::ops::onednn

const octavo_fallback* octavo_onednn_fallback(void) {
  static const octavo::ops::onednn::OneDnnFallback fallback;
  return reinterpret_cast<const octavo_fallback*>(static_cast<const octavo::ops::Fallback*>(&fallback));
}
