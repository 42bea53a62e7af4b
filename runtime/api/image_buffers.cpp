#include "runtime/api/image_buffers.h"

#include <algorithm>

#include "format/shapes.h"
#include "octavo/octavo.hpp"
#include "runtime/image/padding.h"
#include "runtime/image/rows.h"
#include "runtime/image/tiles.h"
#include "runtime/image/transparency.h"

namespace octavo::api {

void fill_image_request(const Runner& runner, const image::RunConfig& config, ops::Region region,
                        engine::PlanRequest& request) {
  const format::Graph& graph = runner.graph();
  const format::ImageSizeRule& size = config.size;
  request.input_sizes.clear();
  for (const format::Port& input : graph.inputs) {
    request.input_sizes.push_back(format::is_spatial_input(graph, input) ? size.padded_size : format::Size{1, 1});
  }
  // All tiles share one plan.
  if (size.is_tiled()) region = {{0, size.get_tile_output_size().y}, {0, size.get_tile_output_size().x}};
  request.output_regions.assign(graph.outputs.size(), {});
  request.output_regions[0] = {image::translate(region.y, size.offset.y), image::translate(region.x, size.offset.x)};
  request.thread_count = runner.thread_count();
  request.memory_budget = runner.memory_budget();
  request.batch_size = config.get_batch_size();
  request.output_margin = {};
  request.stream.reset();
}

size_t get_tile_scratch_bytes(const image::RunConfig& config, ops::Region region) {
  return config.size.is_tiled() ? image::TileBlender::get_buffer_bytes(config, region) : 0;
}

int get_tile_halo_height() { return image::kColorFillRadius + 2; }

format::PerAxis<image::LanczosFilter> make_output_filters(const image::RunConfig& config,
                                                          format::PerAxis<image::Spacing> spacing) {
  const image::ResultGeometry& geometry = config.geometry;
  return {{geometry.result_region.y, {0, config.size.output_size.y}, geometry.output_size.y, spacing.y},
          {geometry.result_region.x, {0, config.size.output_size.x}, geometry.output_size.x, spacing.x}};
}

RowRings::RowRings(const image::RunConfig& config, const Rows& rows, engine::PlanRequest& request,
                   ops::ScratchLayout& scratch) {
  const format::ImageSizeRule& size = config.size;
  // With wrapped borders, the first result row depends on the last input row.
  if (config.geometry.wraps_borders()) {
    scratch_rings_.input_row_count = config.geometry.input_size.y;
  } else if (size.is_tiled()) {
    scratch_rings_.input_row_count = std::min(size.padded_size.y + 2 * get_tile_halo_height(), size.input_size.y);
  }
  scratch_rings_.input_offset = scratch.add_buffer(scratch_rings_.input_row_count * rows.input_row_bytes);
  if (size.is_tiled()) {
    scratch_rings_.output_row_count = size.get_tile_output_size().y;
    scratch_rings_.output_offset = scratch.add_buffer(scratch_rings_.output_row_count * rows.result_row_bytes);
  } else if (rows.input_row_bytes == 0 || config.geometry.wraps_borders()) {
    request.stream = {size.input_size.y, 0, rows.result_row_bytes, [](ops::Range, ops::Range) { return ops::Range{}; }};
  } else {
    request.stream = {size.input_size.y, rows.input_row_bytes, rows.result_row_bytes,
                      [size](ops::Range read_rows, ops::Range written_rows) {
                        return image::get_required_input_rows(size, read_rows, written_rows);
                      },
                      rows.input_halo_height};
  }
}

RowRings::Ring RowRings::get_input_ring(const Runner& runner, const engine::Plan& plan) const {
  if (scratch_rings_.input_row_count != 0)
    return {runner.get_scratch() + scratch_rings_.input_offset, scratch_rings_.input_row_count};
  return {runner.workspace() + plan.stream().input_offset, plan.stream().input_row_count};
}

RowRings::Ring RowRings::get_result_ring(const Runner& runner, const engine::Plan& plan) const {
  if (scratch_rings_.output_row_count != 0)
    return {runner.get_scratch() + scratch_rings_.output_offset, scratch_rings_.output_row_count};
  return {runner.workspace() + plan.stream().output_offset, plan.stream().output_row_count};
}

ImageBuffers::ImageBuffers(const Runner& runner, const image::RunConfig& config, ops::Region output_region,
                           PixelFormat output, std::optional<PixelFormat> stream_input, engine::PlanRequest& request)
    : output_format(output),
      result_region{image::translate(output_region.y, config.geometry.result_region.y.begin),
                    image::translate(output_region.x, config.geometry.result_region.x.begin)} {
  RowRings::Rows rows;
  if (stream_input) {
    rows.input_row_bytes = image::get_pixel_bytes(stream_input->channels, stream_input->type, "input stream") *
                           config.geometry.input_size.x;
    if (has_alpha(stream_input->channels) && has_alpha(output.channels))
      rows.input_halo_height = image::kColorFillRadius;
  }
  const size_t pixel_bytes = image::get_pixel_bytes(output.channels, output.type, "output stream");
  if (config.geometry.is_resampled()) {
    const int count = channel_count(output.channels);
    resampler.emplace(
        config.pixel_kernels(), make_output_filters(config), output_region,
        image::Resampler::SampleFormat{
            {0, count >= 3 ? 3 : 1}, count % 2 == 0, has_alpha(output.channels), image::get_full_scale(output.type)});
    result_region = resampler->get_source_region();
  }
  fill_image_request(runner, config, result_region, request);
  scratch.add_buffer(get_tile_scratch_bytes(config, result_region));
  rows.result_row_bytes = pixel_bytes * result_region.x.size();
  if (resampler || stream_input) rings.emplace(config, rows, request, scratch);
  // The resampler runs on the workers during the callbacks, so they cannot also compute the next rows.
  if (request.stream) request.stream->allows_double_buffering = !resampler;
  if (resampler) resampler_offset = scratch.add_buffer(resampler->scratch_bytes());
  if (resampler && stream_input)
    output_ring_offset = scratch.add_buffer(pixel_bytes * output_region.x.size() * image::Resampler::kMaxStepRowCount);
}

image::View ImageBuffers::get_result_ring(const Runner& runner, const engine::Plan& plan) const {
  const RowRings::Ring ring = rings->get_result_ring(runner, plan);
  const octavo_image rows{ring.data, result_region.x.size(), ring.row_count, output_format.channels,
                          output_format.type};
  return image::View(rows, "model's result").as_ring(result_region);
}

}  // namespace octavo::api
