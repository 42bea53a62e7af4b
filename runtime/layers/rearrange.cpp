#include <cassert>

#include "ops/channel_map.h"
#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

// Each input pixel becomes block.x adjacent pixels in each of block.y rows. Adjacent dense pixels are equivalent to one
// pixel with more channels, so each row of the block is a ChannelMap.
class RearrangeLayer final : public OperatorLayer {
 public:
  RearrangeLayer(const LayerParams& params, const format::Rearrange& rearrange)
      : OperatorLayer(params, params.inputs[0]), block_(rearrange.block), crop_(rearrange.crop_begin) {
    assert(block_.y > 0 && block_.x > 0 && rearrange.source_channels.size() % block_.y == 0);
    const size_t sources_per_row = rearrange.source_channels.size() / block_.y;
    for (int dy = 0; dy < block_.y; ++dy) {
      maps_.emplace_back(inputs_, std::span(rearrange.source_channels).subspan(dy * sources_per_row, sources_per_row));
    }
  }

  std::string get_name() const override { return "rearrange"; }
  int get_padding_pixel_count() const override { return block_.x - 1; }
  size_t get_state_bytes(int) const override { return sizeof(ops::ByteSource) * inputs_.size(); }

  size_t get_overread_bytes() const override { return get_max_input_pixel_bytes() * sizeof(ops::ByteShuffle::indices); }

  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes) const override {
    const int block = select_axis(axis, block_);
    const int crop = select_axis(axis, crop_);
    return {(output_range.begin + crop) / block, ops::divide_round_up(output_range.end + crop, block)};
  }

  void compute_block(const LayerContext& context) const override {
    const Range columns = get_required_input_range(0, Axis::kX, context.region.x, context.sizes);
    const ptrdiff_t cropped_bytes =
        ptrdiff_t{(context.region.x.begin + crop_.x) % block_.x} * channel_count_ * inputs_[0].get_element_bytes();
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      emit_row(context, y, [&](std::byte* out) {
        maps_[(y + crop_.y) % block_.y].run(kernels_, context, (y + crop_.y) / block_.y, columns.begin, columns.size(),
                                            reinterpret_cast<ops::ByteSource*>(context.state), out - cropped_bytes);
      });
    }
  }

 private:
  float get_operator_cost() const override { return maps_[0].get_cost() / static_cast<float>(block_.x); }

  format::PerAxis<int32_t> block_;
  format::PerAxis<int32_t> crop_;
  std::vector<ops::ChannelMap> maps_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Rearrange& rearrange) {
  return std::make_unique<RearrangeLayer>(params, rearrange);
}

}  // namespace octavo::engine
