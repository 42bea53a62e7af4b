#include "runtime/api/image_runner.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cstring>

#include "format/limits.h"
#include "format/shapes.h"
#include "runtime/api/resampling.h"
#include "runtime/image/frame_rows.h"
#include "runtime/image/rows.h"
#include "runtime/image/tiles.h"

namespace octavo::api {
namespace {

// Translates output rows from the network's coordinates to those of the cropped result.
class CroppingCallbacks final : public engine::StreamCallbacks {
 public:
  CroppingCallbacks(engine::StreamCallbacks* callbacks, int offset) : callbacks_(callbacks), offset_(offset) {}
  void read_input_until(int end_row) override { callbacks_->read_input_until(end_row); }
  void write_output_rows(ops::Range rows) override { callbacks_->write_output_rows(image::translate(rows, -offset_)); }

 private:
  engine::StreamCallbacks* callbacks_;
  int offset_;
};

// Buffers one row of tiles for a writer that needs each pixel's neighbors, which may come from another tile.
class TileRowBuffer final : public ops::RowWriter, public engine::StreamCallbacks {
 public:
  TileRowBuffer(const image::RunConfig& config, int margin_height, const ops::RowWriter& destination)
      : width_(config.size.output_size.x), destination_(destination) {
    rows_.pixel_bytes = static_cast<int>(config.get_output_pixel_bytes());
    rows_.pitch = ptrdiff_t{width_} * rows_.pixel_bytes;
    rows_.slot_count = config.size.get_tile_output_size().y + margin_height;
    rows_.height = config.size.output_size.y;
  }

  size_t get_bytes() const { return rows_.slot_count * rows_.pitch + ops::kAlignment; }
  void set_memory(std::byte* memory) { rows_.first_slot = memory; }

  void write(int /*item*/, int y, ops::Range x, const std::byte* pixels) const override {
    std::memcpy(rows_.at(y, x.begin), pixels, size_t{1} * x.size() * rows_.pixel_bytes);
  }
  void read_input_until(int /*input_row*/) override {}
  void write_output_rows(ops::Range rows) override {
    for (int y = rows.begin; y < rows.end; ++y) destination_.write_from_buffer(0, y, {0, width_}, rows_);
  }

 private:
  int width_;
  const ops::RowWriter& destination_;
  ops::RowBuffer rows_;
};

}  // namespace

void ImageRunner::set_auxiliary_inputs(std::span<const ops::RowReader* const> readers, size_t image_index) {
  assert(readers.size() == inputs_.size() && image_index < inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) inputs_[i].source = readers[i];
  image_index_ = image_index;
}

void ImageRunner::run_image(const image::RunConfig& config, ImageBuffers& buffers, const engine::Plan& plan,
                            const image::View& input, const image::View& output, engine::StreamCallbacks* callbacks) {
  const ops::Region region = buffers.result_region;
  const image::View source = input.with_wrap_margin(config.geometry.wrap_margin);
  const image::View result =
      buffers.resampler ? buffers.get_result_ring(runner_, plan) : output.with_origin(region.x.begin, region.y.begin);
  const image::ImageReader reader(config, source, result);
  const image::ImageWriter writer(config, result, source);
  if (!buffers.resampler) {
    CroppingCallbacks cropping_callbacks(callbacks, config.geometry.result_region.y.begin);
    return run_region(config, region, reader, writer, callbacks != nullptr ? &cropping_callbacks : nullptr);
  }
  const ViewResamplerIo io(config.pixel_kernels(), result, output);
  buffers.resampler->start_run(runner_.get_scratch() + buffers.resampler_offset, io);
  ResamplingCallbacks resampling_callbacks(runner_, {&*buffers.resampler, 1}, callbacks);
  run_region(config, region, reader, writer, &resampling_callbacks);
}

void ImageRunner::run_frame(const image::RunConfig& config, const image::Frame& input, const image::Frame& output,
                            engine::PlanRequest& request) {
  if (config.geometry.is_resampled() || config.geometry.wraps_borders())
    return run_resampled_frame(config, input, output, request);
  const ops::Region region = output.luma().region();
  const size_t scratch_bytes = get_tile_scratch_bytes(config, region);
  const image::FrameReader reader(config, input);
  fill_image_request(runner_, config, region, request);
  if (config.output.channel_count == 1) {
    runner_.prepare_plan(request, scratch_bytes);
    return run_region(config, region, reader, image::LumaFrameWriter(config, output, input), nullptr);
  }
  const image::ColorFrameWriter writer(config, output);
  const format::Size margin = image::ColorFrameWriter::get_margin(output);
  if (config.size.is_tiled() && margin != format::Size{}) {
    TileRowBuffer row_buffer(config, margin.y, writer);
    runner_.prepare_plan(request, scratch_bytes + row_buffer.get_bytes());
    row_buffer.set_memory(runner_.get_scratch() + scratch_bytes);
    return run_region(config, region, reader, row_buffer, &row_buffer);
  }
  request.output_margin = margin;
  runner_.prepare_plan(request, scratch_bytes);
  run_region(config, region, reader, writer, nullptr);
}

// The network writes rows without chroma subsampling, from which each plane of `output` is resampled.
void ImageRunner::run_resampled_frame(const image::RunConfig& config, const image::Frame& input,
                                      const image::Frame& output, engine::PlanRequest& request) {
  const image::PixelKernels& kernels = config.pixel_kernels();
  const ops::Region pixels = output.luma().region();
  const auto make_resampler = [&](format::PerAxis<image::Spacing> spacing, ops::Range planes) {
    return image::Resampler(kernels, make_output_filters(config, spacing),
                            {spacing.y.get_sample_range(pixels.y), spacing.x.get_sample_range(pixels.x)},
                            {.color_planes = planes, .full_scale = output.luma().full_scale()});
  };
  std::array resamplers{make_resampler({}, {0, 1}), make_resampler(output.chroma_spacing(), {1, 3})};
  const ops::Region luma_region = resamplers[0].get_source_region();
  const ops::Region chroma_region = resamplers[1].get_source_region();
  const ops::Region region{ops::compute_hull(luma_region.y, chroma_region.y),
                           ops::compute_hull(luma_region.x, chroma_region.x)};
  const ptrdiff_t plane_row_bytes = ptrdiff_t{region.x.size()} * (output.bit_depth() > 8 ? 2 : 1);
  const ptrdiff_t row_bytes = 3 * plane_row_bytes;

  fill_image_request(runner_, config, region, request);
  ops::ScratchLayout scratch;
  scratch.add_buffer(get_tile_scratch_bytes(config, region));
  const RowRings rings(config, {.result_row_bytes = static_cast<size_t>(row_bytes)}, request, scratch);
  const size_t luma_offset = scratch.add_buffer(resamplers[0].scratch_bytes());
  const size_t chroma_offset = scratch.add_buffer(resamplers[1].scratch_bytes());
  const RowRings::Ring ring = rings.get_result_ring(runner_, runner_.prepare_plan(request, scratch.size()));

  const octavo_frame rows{{ring.data, ring.data + plane_row_bytes, ring.data + 2 * plane_row_bytes},
                          {row_bytes, row_bytes, row_bytes},
                          region.x.size(),
                          ring.row_count,
                          output.has_chroma() ? OCTAVO_YUV444 : OCTAVO_YUV400,
                          output.bit_depth(),
                          output.is_full_range(),
                          output.matrix()};
  const image::Frame result = image::Frame(rows, "model's result").as_ring(region);
  const ViewResamplerIo luma_io(kernels, result.luma(), output.luma());
  const ChromaResamplerIo chroma_io(kernels, result, output);
  resamplers[0].start_run(runner_.get_scratch() + luma_offset, luma_io);
  resamplers[1].start_run(runner_.get_scratch() + chroma_offset, chroma_io);
  ResamplingCallbacks callbacks(runner_, std::span(resamplers).first(output.has_chroma() ? 2 : 1), nullptr);

  const image::Frame source = input.with_wrap_margin(config.geometry.wrap_margin);
  const image::FrameReader reader(config, source);
  if (config.output.channel_count == 1)
    return run_region(config, region, reader, image::LumaFrameWriter(config, result, source), &callbacks);
  run_region(config, region, reader, image::ColorFrameWriter(config, result), &callbacks);
}

void ImageRunner::run_region(const image::RunConfig& config, ops::Region region, const ops::RowReader& reader,
                             const ops::RowWriter& writer, engine::StreamCallbacks* callbacks) {
  inputs_[image_index_].source = &reader;
  if (config.size.is_tiled()) return run_tiles(config, region, writer, callbacks);
  CroppingCallbacks cropping_callbacks(callbacks, config.size.offset.y);
  run_network(config, {}, image::CroppingWriter(writer, config.size.offset),
              callbacks != nullptr ? &cropping_callbacks : nullptr);
}

void ImageRunner::run_tiles(const image::RunConfig& config, ops::Region region, const ops::RowWriter& writer,
                            engine::StreamCallbacks* callbacks) {
  assert(config.size.is_tiled());
  const format::ImageSizeRule& size = config.size;
  const auto& [rows, columns] = size.tiles;
  image::TileBlender blender(config, region, runner_.get_scratch(), writer);
  for (int32_t row = 0; row < rows.count; ++row) {
    const int32_t top = rows.get_origin(row);
    if (callbacks != nullptr)
      callbacks->read_input_until(
          std::min(top - size.margin.y + size.padded_size.y + get_tile_halo_height(), size.input_size.y));
    for (int32_t column = 0; column < columns.count; ++column) {
      if (!blender.start_tile({row, column})) continue;
      runner_.progress().set_subtask(int64_t{row} * columns.count + column, int64_t{rows.count} * columns.count);
      run_network(config, {top, columns.get_origin(column)}, blender, nullptr);
    }
    const image::TileSpan span = image::locate_tile(rows, size.scale.y, size.output_size.y, row);
    const ops::Range finished_rows = ops::intersect({span.leading_seam.begin, span.interior.end}, region.y);
    if (callbacks != nullptr && !finished_rows.empty()) callbacks->write_output_rows(finished_rows);
  }
}

// Runs the prepared plan on the image or tile whose first pixel is at `origin`.
void ImageRunner::run_network(const image::RunConfig& config, format::Size origin, const ops::RowWriter& writer,
                              engine::StreamCallbacks* callbacks) {
  const format::Graph& graph = runner_.graph();
  std::array<const ops::RowReader*, format::kMaxPorts> readers{};
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const format::Tensor& tensor = graph.tensors[graph.inputs[i].tensor];
    image::PaddedReader& input = inputs_[i];
    const bool is_spatial = format::is_spatial_input(graph, graph.inputs[i]);
    // The reader of the image wraps by itself.
    input.size = i == image_index_ ? config.size.input_size
                 : is_spatial      ? config.geometry.input_size
                                   : format::Size{1, 1};
    input.wrap_margin = i != image_index_ && is_spatial ? config.geometry.wrap_margin : format::Size{};
    input.origin = {origin.y - config.size.margin.y, origin.x - config.size.margin.x};
    input.pixel_bytes = tensor.channel_count * (tensor.storage == format::Storage::kQuantized ? 1 : sizeof(float));
    input.has_batch = i == image_index_;
    // The readers of images and frames pad at the right and the bottom themselves.
    readers[i] = i == image_index_ && input.origin == format::Size{} ? input.source : &input;
  }
  // The other outputs have empty regions, so their writers are never called.
  const std::array<const ops::RowWriter*, format::kMaxPorts> writers{&writer};
  runner_.run_plan(std::span(readers).first(inputs_.size()), std::span(writers).first(graph.outputs.size()), callbacks);
}

}  // namespace octavo::api
