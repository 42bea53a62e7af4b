// Lays out what an image run buffers besides the network's tensors: tile seams, rows of a stream and resampler state.
#pragma once

#include <cstddef>
#include <optional>

#include "runtime/api/runner.h"
#include "runtime/image/resampler.h"
#include "runtime/image/run_config.h"
#include "runtime/image/view.h"

namespace octavo::api {

// Fills `request` with the part of the first output that `region` of the result requires. Other outputs are skipped.
void fill_image_request(const Runner& runner, const image::RunConfig& config, ops::Region region,
                        engine::PlanRequest& request);

// Returns the size of the seam buffers of a tiled image, which are at the start of the runner's scratch memory.
size_t get_tile_scratch_bytes(const image::RunConfig& config, ops::Region region);

// The rows above and below a tile that the transparent color fill and the alpha interpolation read.
int get_tile_halo_height();

// Returns the filters from the network's result to a plane of the output.
format::PerAxis<image::LanczosFilter> make_output_filters(const image::RunConfig& config,
                                                          format::PerAxis<image::Spacing> spacing = {});

// The ring buffers of a run that produces the result's rows from top to bottom. The planner lays them out if their
// heights depend on the plan. The others are in the runner's scratch memory.
class RowRings {
 public:
  struct Rows {
    size_t input_row_bytes = 0;  // 0 if the entire input is in the caller's memory
    size_t result_row_bytes = 0;
    int input_halo_height = 0;
  };
  struct Ring {
    std::byte* data;
    int row_count;
  };

  // Adds the rings to `request` or `scratch`.
  RowRings(const image::RunConfig& config, const Rows& rows, engine::PlanRequest& request, ops::ScratchLayout& scratch);

  // `plan` is the runner's prepared plan.
  Ring get_input_ring(const Runner& runner, const engine::Plan& plan) const;
  Ring get_result_ring(const Runner& runner, const engine::Plan& plan) const;

 private:
  engine::StreamLayout scratch_rings_;  // a row count of 0 marks a ring that the planner lays out
};

struct PixelFormat {
  octavo_channels channels;
  octavo_type type;
};

// The buffers of an image, region or stream run.
struct ImageBuffers {
  // Also fills `request`. `output_region` is in the output's coordinates. Only a stream has a `stream_input`.
  ImageBuffers(const Runner& runner, const image::RunConfig& config, ops::Region output_region, PixelFormat output,
               std::optional<PixelFormat> stream_input, engine::PlanRequest& request);

  // Returns the ring buffer that receives `result_region`.
  image::View get_result_ring(const Runner& runner, const engine::Plan& plan) const;

  PixelFormat output_format;
  ops::Region result_region;  // what the network computes
  ops::ScratchLayout scratch;
  std::optional<RowRings> rings;  // unset if the network writes directly to the caller's image
  std::optional<image::Resampler> resampler;
  size_t resampler_offset = 0;
  size_t output_ring_offset = 0;  // of the resampled rows of a stream
};

}  // namespace octavo::api
