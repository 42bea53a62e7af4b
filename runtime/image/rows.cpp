#include "runtime/image/rows.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "format/error.h"
#include "ops/lookup_table.h"
#include "runtime/image/padding.h"
#include "runtime/image/transparency.h"

namespace octavo::image {

// The result is clamped because padding replicates the edge rows.
ops::Range get_required_input_rows(const format::ImageSizeRule& size, ops::Range read_rows, ops::Range written_rows) {
  const ops::Range rows =
      ops::compute_hull(translate(read_rows, -size.margin.y),
                        Interpolation(size.scale.y).get_source_range(translate(written_rows, -size.offset.y)));
  const int height = size.input_size.y;
  return {std::clamp(rows.begin, 0, height - 1), std::clamp(rows.end, 1, height)};
}

ImageReader::ImageReader(const PixelKernels& kernels, const format::ImagePort& port, const View& view)
    : kernels_(kernels), view_(view), converter_(kernels, port, view.full_scale()) {}

ImageReader::ImageReader(const RunConfig& config, const View& view, const View& output)
    : ImageReader(config.pixel_kernels(), config.input, view) {
  is_per_channel_ = config.is_per_channel;
  alpha_item_ = config.get_alpha_item();
  // An output without alpha shows every pixel. A fourth channel that the model does not return is a mask or a level.
  const bool model_consumes_alpha = config.input.channel_count == 4 && config.output.channel_count != 4;
  if (model_consumes_alpha && !view.has_alpha()) {
    throw Error(ErrorKind::kInvalidArgument,
                "the model reads a fourth channel, such as a mask or a noise level, and the input image has no alpha. "
                "Put that channel in the image's alpha, or pass an array");
  }
  fills_transparent_color_ = view.has_alpha() && output.has_alpha() && !model_consumes_alpha;
}

void ImageReader::read(int item_index, int y, ops::Range x, std::byte* pixels) const {
  PlaneStorage storage;
  Planes planes = storage.get_planes();
  if (!converter_.has_alpha() && !fills_transparent_color_) planes[kAlphaPlane] = nullptr;
  for (int begin = x.begin; begin < x.end; begin += kMaxChunkPixels) {
    const ops::Range chunk{begin, std::min(begin + kMaxChunkPixels, x.end)};
    const bool is_alpha = item_index == alpha_item_;
    is_alpha ? load_alpha_as_gray(y, chunk, planes) : load_color(y, chunk, planes);
    converter_.to_engine(is_per_channel_ && !is_alpha ? Planes{planes[item_index]} : planes, chunk.size(),
                         pixels + (begin - x.begin) * converter_.get_pixel_bytes());
  }
}

void ImageReader::load_color(int y, ops::Range x, const Planes& planes) const {
  const int pixel_count = x.size();
  view_.load(kernels_, y, x, planes);
  if (fills_transparent_color_) fill_transparent_color(kernels_, view_, y, x, kColorFillRadius, planes);
  if (view_.is_color() && !converter_.is_color() && !is_per_channel_) kernels_.reduce_to_luma(planes, pixel_count);
  if (!view_.is_color() && converter_.is_color()) {
    for (int c = 1; c < 3; ++c) std::copy_n(planes[0], pixel_count, planes[c]);
  }
  if (!view_.has_alpha() && converter_.has_alpha()) std::fill_n(planes[kAlphaPlane], pixel_count, view_.full_scale());
}

void ImageReader::load_alpha_as_gray(int y, ops::Range x, const Planes& planes) const {
  view_.load(kernels_, y, x, {nullptr, nullptr, nullptr, planes[0]});
  for (int c = 1; c < 3; ++c) std::copy_n(planes[0], x.size(), planes[c]);
}

ImageWriter::ImageWriter(const PixelKernels& kernels, const format::ImagePort& port, const View& view)
    : kernels_(kernels), view_(view), converter_(kernels, port, view.full_scale()) {}

ImageWriter::ImageWriter(const RunConfig& config, const View& view, const View& input)
    : ImageWriter(config.pixel_kernels(), config.output, view) {
  is_per_channel_ = config.is_per_channel;
  alpha_item_ = config.get_alpha_item();
  const bool carries_color = config.is_single_channel() && !is_per_channel_ && input.is_color() && view.is_color();
  const bool carries_alpha = input.has_alpha() && view.has_alpha() && !converter_.has_alpha();
  if (carries_color || carries_alpha) bypass_.emplace(config, input, view.full_scale(), carries_color, carries_alpha);
  if (config.output.has_quantized_storage && config.output.channel_count == 3 &&
      view.is_packed_24_bit(config.output.bgr)) {
    sample_table_ = make_sample_table(config);
  }
}

// Converts all 256 quantized values with the generic path. Returns nullopt if the channels give different tables.
std::optional<ops::LookupTable> ImageWriter::make_sample_table(const RunConfig& config) const {
  constexpr int kQuantizedValueCount = 256;
  std::byte all_values[3 * kQuantizedValueCount];
  for (int i = 0; i < 3 * kQuantizedValueCount; ++i) all_values[i] = static_cast<std::byte>(i / 3);
  PlaneStorage storage;
  const Planes planes = storage.get_planes();
  converter_.from_engine(all_values, kQuantizedValueCount, planes);
  std::array<uint8_t, kQuantizedValueCount> samples[3];
  for (int c = 0; c < 3; ++c) {
    kernels_.interleave(ops::pixels::SampleType::kUint8, 1, {planes[c]}, kQuantizedValueCount, {},
                        reinterpret_cast<std::byte*>(samples[c].data()));
  }
  if (samples[0] != samples[1] || samples[0] != samples[2]) return std::nullopt;
  return ops::make_lookup_table(config.kernels, samples[0]);
}

// The lookup kernel writes entire vectors, so the tail goes through a temporary buffer.
void ImageWriter::write_with_table(int y, ops::Range x, const std::byte* pixels) const {
  const ops::LookupTable& table = *sample_table_;
  const auto* quantized = reinterpret_cast<const uint8_t*>(pixels);
  auto* row = reinterpret_cast<uint8_t*>(view_.get_address(y, x.begin));
  const int tail_bytes = 3 * x.size() % ops::kAlignment;
  const int vector_bytes = 3 * x.size() - tail_bytes;
  table.lookup(table, quantized, vector_bytes, row);
  uint8_t tail_buffer[ops::kAlignment];
  table.lookup(table, quantized + vector_bytes, tail_bytes, tail_buffer);
  std::memcpy(row + vector_bytes, tail_buffer, tail_bytes);
}

void ImageWriter::write(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  if (sample_table_) return write_with_table(y, x, pixels);
  const int chunk_size = bypass_ ? bypass_->get_max_chunk_size() : kMaxChunkPixels;
  for (int begin = x.begin; begin < x.end; begin += chunk_size) {
    write_chunk(item_index, y, {begin, std::min(begin + chunk_size, x.end)},
                pixels + (begin - x.begin) * converter_.get_pixel_bytes());
  }
}

void ImageWriter::write_chunk(int item_index, int y, ops::Range x, const std::byte* pixels) const {
  const int pixel_count = x.size();
  assert(pixel_count <= kMaxChunkPixels);
  PlaneStorage storage;
  Planes planes = storage.get_planes();
  converter_.from_engine(pixels, pixel_count, planes);
  PlaneStorage bypass_storage;
  if (item_index == alpha_item_) return write_model_alpha(y, x, planes, bypass_storage);
  if (is_per_channel_) {
    view_.store_channel(kernels_, y, x, item_index, planes[0]);
    if (item_index != 0 || !view_.stores_alpha() || alpha_item_ >= 0) return;
  }

  const Planes bypass_planes = bypass_ ? bypass_->resize_row(y, x, bypass_storage) : Planes{};
  if (bypass_planes[kAlphaPlane] != nullptr) {
    planes[kAlphaPlane] = bypass_planes[kAlphaPlane];
  } else if (view_.stores_alpha() && !(view_.has_alpha() && converter_.has_alpha())) {
    std::fill_n(planes[kAlphaPlane], pixel_count, view_.full_scale());
  }
  if (is_per_channel_) return view_.store_channel(kernels_, y, x, kAlphaPlane, planes[kAlphaPlane]);

  if (converter_.is_color()) {
    if (!view_.is_color()) kernels_.reduce_to_luma(planes, pixel_count);
  } else if (bypass_planes[0] != nullptr) {
    for (int c = 0; c < 3; ++c) kernels_.add_scaled(bypass_planes[c], planes[0], pixel_count, 1);
    std::copy_n(bypass_planes.begin(), 3, planes.begin());
  } else {
    planes[1] = planes[2] = planes[0];
  }
  if (alpha_item_ < 0) return view_.store(kernels_, y, x, planes);
  // Another thread may be storing the alpha of these pixels.
  for (int c = 0; c < (view_.is_color() ? 3 : 1); ++c) view_.store_channel(kernels_, y, x, c, planes[c]);
}

// A network rarely returns exact black or white, so alpha stays as it is in transparent and in opaque areas.
void ImageWriter::write_model_alpha(int y, ops::Range x, const Planes& planes, PlaneStorage& bypass_storage) const {
  if (converter_.is_color()) kernels_.reduce_to_luma(planes, x.size());
  const float* bilinear_alpha = bypass_->resize_row(y, x, bypass_storage)[kAlphaPlane];
  const float full_scale = view_.full_scale();
  float* alpha = planes[0];
  for (int i = 0; i < x.size(); ++i)
    alpha[i] = snap_alpha(std::clamp(alpha[i], 0.F, full_scale), bilinear_alpha[i], full_scale);
  view_.store_channel(kernels_, y, x, kAlphaPlane, alpha);
}

}  // namespace octavo::image
