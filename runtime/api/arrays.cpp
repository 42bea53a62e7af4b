#include "runtime/api/arrays.h"

#include <cassert>

#include "ops/kernels.h"

namespace octavo::engine {
namespace {

// The location of a row segment in a dense array, in elements.
struct RowSegment {
  ptrdiff_t offset;
  ops::PlaneLayout planes;
};

RowSegment locate_segment(const format::Port& port, int channel_count, format::Size size, int item_index, int y,
                          ops::Range x) {
  assert(y >= 0 && y < size.y && x.begin >= 0 && x.end <= size.x);
  const ptrdiff_t plane_size = ptrdiff_t{size.y} * size.x;
  const ptrdiff_t item_offset = port.form == format::PortForm::kUnbatched ? 0 : item_index * plane_size * channel_count;
  const ptrdiff_t pixel_index = ptrdiff_t{y} * size.x + x.begin;
  if (port.layout == format::Layout::kChannelsLast)
    return {item_offset + pixel_index * channel_count, {0, 1, x.size() * channel_count}};
  return {item_offset + pixel_index, {plane_size, channel_count, x.size()}};
}

uint8_t get_sign_flip_mask(const format::Port& port) { return port.type == format::ElementType::kInt8 ? 128 : 0; }

}  // namespace

ArrayReader::ArrayReader(const Program& program, size_t input_index, format::Size size, const void* data)
    : kernels_(&ops::get_kernels(program.isa())),
      port_(&program.graph().inputs[input_index]),
      tensor_(&program.graph().tensors[port_->tensor]),
      size_(size),
      data_(static_cast<const std::byte*>(data)) {}

void ArrayReader::read(int item_index, int y, ops::Range x, std::byte* pixels) const {
  const auto [offset, planes] = locate_segment(*port_, tensor_->channel_count, size_, item_index, y, x);
  if (port_->type == format::ElementType::kFloat32) {
    kernels_->layout.interleave_floats(reinterpret_cast<const float*>(data_) + offset, planes,
                                       reinterpret_cast<float*>(pixels));
  } else {
    kernels_->layout.interleave_quantized(reinterpret_cast<const uint8_t*>(data_) + offset, planes,
                                          get_sign_flip_mask(*port_), reinterpret_cast<uint8_t*>(pixels));
  }
}

ArrayWriter::ArrayWriter(const Program& program, size_t output_index, ops::Region region, void* data)
    : kernels_(&ops::get_kernels(program.isa())),
      port_(&program.graph().outputs[output_index]),
      tensor_(&program.graph().tensors[port_->tensor]),
      region_(region),
      data_(static_cast<std::byte*>(data)) {}

void ArrayWriter::write(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  if (port_->form == format::PortForm::kUnbatched && item_index != 0) return;  // all batch items give the same values
  const auto [offset, planes] =
      locate_segment(*port_, tensor_->channel_count, {region_.y.size(), region_.x.size()}, item_index,
                     y - region_.y.begin, {x.begin - region_.x.begin, x.end - region_.x.begin});
  const ops::LayoutKernels& layout = kernels_->layout;
  const auto* quantized = reinterpret_cast<const uint8_t*>(pixels);
  if (port_->type != format::ElementType::kFloat32) {
    layout.deinterleave_quantized(quantized, planes, get_sign_flip_mask(*port_),
                                  reinterpret_cast<uint8_t*>(data_) + offset);
  } else if (float* float_data = reinterpret_cast<float*>(data_) + offset;
             tensor_->storage == format::Storage::kFloat) {
    layout.deinterleave_floats(reinterpret_cast<const float*>(pixels), planes, float_data);
  } else {
    layout.deinterleave_and_dequantize(quantized, planes, tensor_->zero_point, tensor_->scale, float_data);
  }
}

}  // namespace octavo::engine
