#include "runtime/image/frame_rows.h"

#include <algorithm>
#include <cassert>

namespace octavo::image {
namespace {

template <class Visitor>
void for_each_chunk(ops::Range x, int chunk_size, Visitor visitor) {
  for (int begin = x.begin; begin < x.end; begin += chunk_size)
    visitor(ops::Range{begin, std::min(begin + chunk_size, x.end)});
}

// Returns the Y samples that map to the model's black and white. A single-channel model receives the plane without
// range expansion, which avoids one rounding and preserves out-of-range samples, unless it expects limited range.
Levels get_model_input_levels(const RunConfig& config, const Frame& input) {
  Levels levels = input.get_levels();
  if (config.is_single_channel() && !config.input.value_range.limited_range && !input.is_full_range()) {
    levels.black = 0;
    levels.white = 255 << (input.bit_depth() - 8);
  }
  return levels;
}

Affine make_samples_to_rgb(const Frame& frame) {
  return frame.get_levels().make_samples_to_ypbpr().compose_with(make_ypbpr_to_rgb(frame.matrix()));
}

// Composes all conversions into one matrix, since it is applied to every output pixel.
ops::pixels::ColorMatrix make_engine_to_samples(const PixelConverter& converter, const Frame& frame,
                                                bool should_clamp) {
  Affine to_rgb;
  for (int c = 0; c < 3; ++c) {
    const auto [gain, offset] = converter.get_linear_map(c);
    to_rgb.rows[c][c] = 1 / gain;
    to_rgb.rows[c][3] = -offset / gain;
  }
  ops::pixels::ColorMatrix matrix = to_rgb.compose_with(make_rgb_to_ypbpr(frame.matrix()))
                                        .compose_with(frame.get_levels().make_ypbpr_to_samples())
                                        .to_color_matrix();
  for (int c = 0; c < 3 && should_clamp; ++c) {
    const auto [gain, black] = converter.get_linear_map(c);
    matrix.low[c] = static_cast<float>(std::min(black, black + gain));
    matrix.high[c] = static_cast<float>(std::max(black, black + gain));
  }
  return matrix;
}

// Maps the chroma of `input` to the chroma of `output` (rows 1 and 2) and to its contribution to the luma (row 0).
Affine make_chroma_transform(const RunConfig& config, const Frame& input, const Frame& output) {
  Affine signals = input.get_levels().make_samples_to_ypbpr();
  signals.rows[0] = {};
  if (!config.is_single_channel()) signals.rows = {};
  if (input.matrix() != output.matrix()) {
    signals = signals.compose_with(make_ypbpr_to_rgb(input.matrix())).compose_with(make_rgb_to_ypbpr(output.matrix()));
  }
  Affine samples = signals.compose_with(output.get_levels().make_ypbpr_to_samples());
  samples.rows[0][3] -= output.get_levels().black;
  return samples;
}

}  // namespace

ChromaResizer::ChromaResizer(const PixelKernels& kernels, const Frame& frame,
                             const format::PerAxis<format::ImageScale>& scale, format::PerAxis<Spacing> output_spacing)
    : kernels_(kernels),
      frame_(frame),
      vertical_(scale.y, frame.chroma_spacing().y, output_spacing.y),
      horizontal_(scale.x, frame.chroma_spacing().x, output_spacing.x) {}

Planes ChromaResizer::resize_row(int y, ops::Range x, const ops::pixels::ColorMatrix* matrix, Planes planes) const {
  assert(x.size() <= get_max_chunk_size());
  const ops::Range columns = horizontal_.get_aligned_source_range(x);
  const int pixel_count = columns.size();
  const Interpolation::Position row = vertical_.get_position(y);
  PlaneStorage storage;
  const Planes sources = storage.get_planes();
  frame_.load_chroma(kernels_, row.index, columns, sources);
  if (row.weight != 0) {
    const Planes next_row{nullptr, sources[0], sources[3]};
    frame_.load_chroma(kernels_, row.index + 1, columns, next_row);
    for (int c = 1; c < 3; ++c) kernels_.blend_planes(sources[c], next_row[c], pixel_count, row.weight, 1);
  }
  if (matrix != nullptr) {
    std::fill_n(sources[0], pixel_count, 0.F);
    kernels_.apply_color_matrix(sources, pixel_count, *matrix);
  }
  for (int c = 0; c < 3; ++c) {
    if (planes[c] != nullptr) planes[c] = horizontal_.interpolate_row(kernels_, sources[c], x, planes[c]);
  }
  return planes;
}

FrameReader::FrameReader(const RunConfig& config, const Frame& frame)
    : kernels_(config.pixel_kernels()),
      frame_(frame),
      luma_levels_(get_model_input_levels(config, frame)),
      converter_(config.pixel_kernels(), config.input,
                 config.input.channel_count == 1 ? static_cast<float>(luma_levels_.white - luma_levels_.black) : 1),
      chroma_resizer_(config.pixel_kernels(), frame, {}, {}),
      to_rgb_(make_samples_to_rgb(frame).to_color_matrix()),
      preserves_luma_(config.input.has_input_quantizer && frame.is_subsampled()) {}

void FrameReader::read(int /*item*/, int y, ops::Range x, std::byte* pixels) const {
  for_each_chunk(x, chroma_resizer_.get_max_chunk_size(), [&](ops::Range chunk) {
    read_chunk(y, chunk, pixels + (chunk.begin - x.begin) * converter_.get_pixel_bytes());
  });
}

void FrameReader::read_chunk(int y, ops::Range x, std::byte* pixels) const {
  const int pixel_count = x.size();
  PlaneStorage storage;
  Planes planes = storage.get_planes();
  if (converter_.is_color()) {
    planes = chroma_resizer_.resize_row(y, x, nullptr, {nullptr, planes[1], planes[2], planes[kAlphaPlane]});
    planes[0] = storage.values[0];
  }
  frame_.luma().load(kernels_, y, x, planes);
  if (!converter_.is_color()) {
    kernels_.dequantize(planes[0], pixel_count, static_cast<float>(luma_levels_.black), 1, 1, 0);
    return converter_.to_engine(planes, pixel_count, pixels);
  }
  kernels_.apply_color_matrix(planes, pixel_count, to_rgb_);
  // At sharp edges, subsampled chroma yields colors outside the RGB gamut. Clamping each channel in the model's
  // quantizer would blur the luma. The tolerance exempts colors that are out of gamut only by rounding.
  const float tolerance = 0.9F / static_cast<float>(1 << frame_.bit_depth());
  if (preserves_luma_)
    kernels_.clamp_preserving_luma(planes, pixel_count, get_luma_weights(frame_.matrix()).data(), tolerance);
  if (converter_.has_alpha()) std::fill_n(planes[kAlphaPlane], pixel_count, 1.F);
  converter_.to_engine(planes, pixel_count, pixels);
}

LumaFrameWriter::LumaFrameWriter(const RunConfig& config, const Frame& frame, const Frame& input)
    : kernels_(config.pixel_kernels()),
      frame_(frame),
      converter_(config.pixel_kernels(), config.output, 1),
      changes_matrix_(config.is_single_channel() && input.has_chroma() && frame.has_chroma() &&
                      input.matrix() != frame.matrix()),
      chroma_matrix_(make_chroma_transform(config, input, frame).to_color_matrix()),
      luma_resizer_(config.pixel_kernels(), input, config.size.scale, {}),
      chroma_resizer_(config.pixel_kernels(), input, config.size.scale, frame.chroma_spacing()) {
  const Affine to_samples = get_model_input_levels(config, input)
                                .make_ypbpr_to_samples()
                                .compose_with(input.get_levels().make_samples_to_ypbpr())
                                .compose_with(frame.get_levels().make_ypbpr_to_samples());
  luma_gain_ = static_cast<float>(to_samples.rows[0][0]);
  luma_offset_ = static_cast<float>(to_samples.rows[0][3]);
}

void LumaFrameWriter::write(int /*item*/, int y, ops::Range x, const std::byte* pixels) const {
  for_each_chunk(x, changes_matrix_ ? luma_resizer_.get_max_chunk_size() : kMaxChunkPixels, [&](ops::Range chunk) {
    write_luma(y, chunk, pixels + (chunk.begin - x.begin) * converter_.get_pixel_bytes());
  });
  const format::PerAxis<Spacing> spacing = frame_.chroma_spacing();
  if (!frame_.has_chroma() || y % spacing.y.pitch != 0) return;
  for_each_chunk(spacing.x.get_sample_range(x), chroma_resizer_.get_max_chunk_size(),
                 [&](ops::Range chunk) { write_chroma(y / spacing.y.pitch, chunk); });
}

void LumaFrameWriter::write_luma(int y, ops::Range x, const std::byte* pixels) const {
  PlaneStorage storage;
  const Planes planes = storage.get_planes();
  converter_.from_engine(pixels, x.size(), planes);
  kernels_.dequantize(planes[0], x.size(), 0, 1, luma_gain_, luma_offset_);
  if (changes_matrix_)
    kernels_.add_scaled(planes[0], luma_resizer_.resize_row(y, x, &chroma_matrix_, {planes[1]})[0], x.size(), 1);
  frame_.luma().store(kernels_, y, x, planes);
}

void LumaFrameWriter::write_chroma(int y, ops::Range x) const {
  PlaneStorage storage;
  const Planes output_planes{nullptr, storage.values[1], storage.values[2]};
  frame_.store_chroma(kernels_, y, x, chroma_resizer_.resize_row(y, x, &chroma_matrix_, output_planes));
}

format::Size ColorFrameWriter::get_margin(const Frame& frame) {
  const format::PerAxis<Spacing> spacing = frame.chroma_spacing();
  const int rows_above = spacing.y.pitch == 1 ? 0 : spacing.y.is_centered ? 1 : 2;
  return {rows_above, spacing.x.pitch - 1};
}

// Clamps the output only if the model's input is quantized, and so was clamped. Other models may return any sample.
ColorFrameWriter::ColorFrameWriter(const RunConfig& config, const Frame& frame)
    : kernels_(config.pixel_kernels()),
      frame_(frame),
      converter_(config.pixel_kernels(), config.output, 1),
      to_samples_(make_engine_to_samples(converter_, frame, config.input.has_input_quantizer)) {}

void ColorFrameWriter::convert_pixels(const std::byte* pixels, int pixel_count, const Planes& planes) const {
  converter_.deinterleave_pixels(pixels, pixel_count, planes);
  kernels_.apply_color_matrix(planes, pixel_count, to_samples_);
}

void ColorFrameWriter::write(int /*item*/, int y, ops::Range x, const std::byte* pixels) const {
  PlaneStorage storage;
  const Planes planes = storage.get_planes();
  for_each_chunk(x, kMaxChunkPixels, [&](ops::Range chunk) {
    convert_pixels(pixels + (chunk.begin - x.begin) * converter_.get_pixel_bytes(), chunk.size(), planes);
    frame_.luma().store(kernels_, y, chunk, planes);
    frame_.store_chroma(kernels_, y, chunk, planes);
  });
}

void ColorFrameWriter::write_from_buffer(int item_index, int y, ops::Range x, const ops::RowBuffer& ring) const {
  if (!frame_.is_subsampled()) return write(item_index, y, x, ring.at(y, x.begin));
  const int pitch = frame_.chroma_spacing().y.pitch;
  const bool ends_chroma_row = y % pitch == pitch - 1 || y == frame_.get_size().y - 1;
  if (!ends_chroma_row) return;
  // The 64 leaves capacity for the two neighbors, and keeps half a chunk a multiple of the vector size.
  for_each_chunk(x, kMaxChunkPixels - 64, [&](ops::Range chunk) {
    write_subsampled(ring, {y - y % pitch, y + 1}, chunk);
  });
}

// Converts the pixels [x.begin - 1, x.end + 1) into `planes`, replicating the chroma at the frame's edges.
void ColorFrameWriter::convert_with_neighbors(const ops::RowBuffer& ring, int y, ops::Range x,
                                              const Planes& planes) const {
  const ops::Range clamped_range = ops::intersect({x.begin - 1, x.end + 1}, {0, frame_.get_size().x});
  convert_pixels(ring.at(y, clamped_range.begin), clamped_range.size(),
                 offset_planes(planes, clamped_range.begin - (x.begin - 1)));
  for (int c = 1; c < 3; ++c) {
    if (clamped_range.begin == x.begin) planes[c][0] = planes[c][1];
    if (clamped_range.end == x.end) planes[c][x.size() + 1] = planes[c][x.size()];
  }
}

// `rows` are the luma rows that one chroma row covers.
void ColorFrameWriter::write_subsampled(const ops::RowBuffer& ring, ops::Range rows, ops::Range x) const {
  const format::PerAxis<Spacing> spacing = frame_.chroma_spacing();
  assert(!rows.empty() && rows.size() <= spacing.y.pitch);
  PlaneStorage first_storage;
  PlaneStorage second_storage;
  const Planes first_row = first_storage.get_planes();
  const Planes second_row = second_storage.get_planes();
  convert_with_neighbors(ring, rows.begin, x, first_row);
  frame_.luma().store(kernels_, rows.begin, x, offset_planes(first_row, 1));

  // Blends the chroma of row `y` into first_row.
  const auto blend_row = [&](int y, float weight) {
    convert_with_neighbors(ring, y, x, second_row);
    for (int c = 1; c < 3; ++c) kernels_.blend_planes(first_row[c], second_row[c], x.size() + 2, weight, 1);
  };
  // Co-sited chroma uses the vertical filter (1, 2, 1) / 4, and centered chroma (1, 1) / 2.
  const bool is_cosited = spacing.y.pitch == 2 && !spacing.y.is_centered;
  const bool has_row_below = rows.size() == 2;
  if (is_cosited && rows.begin > 0) blend_row(rows.begin - 1, has_row_below ? 1 / 3.F : 0.25F);
  if (has_row_below) {
    blend_row(rows.begin + 1, is_cosited ? 0.25F : 0.5F);
    frame_.luma().store(kernels_, rows.begin + 1, x, offset_planes(second_row, 1));
  }

  static constexpr float kCositedWeights[] = {0.25F, 0.5F, 0.25F};
  static constexpr float kCenteredWeights[] = {0, 0.5F, 0.5F};
  const ops::Range samples = spacing.x.get_sample_range(x);
  if (samples.empty()) return;
  for (int c = 1; c < 3; ++c) {
    kernels_.downsample_by_2(first_row[c] + (2 * samples.begin - x.begin), samples.size(),
                             spacing.x.is_centered ? kCenteredWeights : kCositedWeights, second_row[c]);
  }
  frame_.store_chroma(kernels_, rows.begin / spacing.y.pitch, samples, second_row);
}

}  // namespace octavo::image
