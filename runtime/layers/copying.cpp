#include "runtime/layers/copying.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "format/sampling.h"

namespace octavo::engine {
namespace {

// Reads and writes up to 15 bytes past the end, so that a narrow pixel is a single move.
void copy_with_overrun(const std::byte* src, size_t byte_count, std::byte* dst) {
  constexpr size_t kChunkBytes = 16;
  if (byte_count > 16 * kChunkBytes) {
    std::memcpy(dst, src, byte_count);
    return;
  }
  for (size_t offset = 0; offset < byte_count; offset += kChunkBytes)
    std::memcpy(dst + offset, src + offset, kChunkBytes);
}

class PadSliceLayer final : public CopyingLayer {
 public:
  PadSliceLayer(const LayerParams& params, const format::PadSlice& pad_slice)
      : CopyingLayer(params, pad_slice.constant), pad_slice_(pad_slice) {}

  std::string get_name() const override { return "window"; }

  Range get_required_input_range(size_t, Axis axis, Range output_range, TensorSizes sizes) const override {
    const int extent = select_axis(axis, sizes[inputs_[0].index]);
    const int first_position = get_input_position(axis, output_range.begin, sizes);
    const int last_position = get_input_position(axis, output_range.end - 1, sizes);
    const auto clamp_to_extent = [&](int index) { return std::clamp(index, 0, extent - 1); };
    Range required_range{clamp_to_extent(first_position), clamp_to_extent(last_position) + 1};
    if (pad_slice_.border == format::PadSlice::Border::kReflect) {
      if (first_position < 0)
        required_range =
            ops::compute_hull(required_range, {clamp_to_extent(-last_position), clamp_to_extent(-first_position) + 1});
      if (last_position >= extent)
        required_range = ops::compute_hull(required_range, {clamp_to_extent(2 * (extent - 1) - last_position),
                                                            clamp_to_extent(2 * (extent - 1) - first_position) + 1});
      // After a second reflection, any index is possible.
      if (first_position <= -extent || last_position >= 2 * extent - 1) required_range = {0, extent};
    }
    return required_range;
  }

 private:
  int get_input_position(Axis axis, int output_index, TensorSizes sizes) const {
    return format::evaluate_as_int(select_axis(axis, pad_slice_.start), sizes) +
           output_index * select_axis(axis, pad_slice_.stride);
  }

  int get_source_index(Axis axis, int output_index, TensorSizes sizes) const override {
    return format::resolve_border_index(pad_slice_.border, get_input_position(axis, output_index, sizes),
                                        select_axis(axis, sizes[inputs_[0].index]));
  }

  format::PadSlice pad_slice_;
};

}  // namespace

CopyingLayer::CopyingLayer(const LayerParams& params, float constant)
    : OperatorLayer(params, params.inputs[0]), constant_(constant) {}

void CopyingLayer::initialize_state(const LayerContext& context) const {
  auto* const first_span = reinterpret_cast<CopySpan*>(context.state);
  CopySpan* next_span = first_span;
  for (int x = context.region.x.begin; x < context.region.x.end; ++x) {
    const int source_column = get_source_index(Axis::kX, x, context.sizes);
    CopySpan* last_span = next_span == first_span ? nullptr : next_span - 1;
    if (last_span != nullptr &&
        source_column == (last_span->source_column < 0 ? -1 : last_span->source_column + last_span->pixel_count)) {
      ++last_span->pixel_count;
    } else {
      *next_span++ = {source_column, 1};
    }
  }
  *next_span = {0, 0};
}

void CopyingLayer::compute_block(const LayerContext& context) const {
  const ops::RowBuffer& input = context.tensors[inputs_[0].index];
  const ptrdiff_t pixel_bytes = input.pixel_bytes;
  const int first_column = input.first_column;
  const size_t row_bytes = context.region.x.size() * pixel_bytes;
  const std::byte* last_output_row = nullptr;
  int last_source_row = 0;
  for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
    emit_row(context, y, [&](std::byte* out) {
      const int source_row = get_source_index(Axis::kY, y, context.sizes);
      const std::byte* previous_row = std::exchange(last_output_row, out);
      // When upscaling, most rows repeat the previous one. With an epilogue, that row is still in the scratch buffer.
      if (std::exchange(last_source_row, source_row) == source_row && previous_row != nullptr) {
        if (previous_row != out) std::memcpy(out, previous_row, row_bytes);
        return;
      }
      if (source_row < 0) return fill_constant(out, context.region.x.size());
      const std::byte* row = input.at(source_row, first_column);
      for (const auto* next_span = reinterpret_cast<const CopySpan*>(context.state); next_span->pixel_count != 0;
           ++next_span) {
        const CopySpan span = *next_span;
        if (span.source_column < 0) {
          fill_constant(out, span.pixel_count);
        } else {
          copy_with_overrun(row + (span.source_column - first_column) * pixel_bytes, span.pixel_count * pixel_bytes,
                            out);
        }
        out += span.pixel_count * pixel_bytes;
      }
    });
  }
}

void CopyingLayer::fill_constant(std::byte* out, int pixel_count) const {
  if (inputs_[0].is_float) {
    std::fill_n(reinterpret_cast<float*>(out), pixel_count * channel_count_, constant_);
  } else {
    std::memset(out, static_cast<int>(constant_) + inputs_[0].zero_point, size_t{1} * pixel_count * channel_count_);
  }
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::PadSlice& pad_slice) {
  return std::make_unique<PadSliceLayer>(params, pad_slice);
}

}  // namespace octavo::engine
