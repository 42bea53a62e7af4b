// Runs one image through a model to its first output: the code shared by image, region, stream and frame runs.
#pragma once

#include <span>
#include <vector>

#include "runtime/api/image_buffers.h"
#include "runtime/api/runner.h"
#include "runtime/image/frame.h"
#include "runtime/image/padding.h"
#include "runtime/image/run_config.h"
#include "runtime/image/view.h"

namespace octavo::api {

// Stores the per-run readers, so that a repeated call allocates nothing.
class ImageRunner {
 public:
  explicit ImageRunner(Runner& runner) : runner_(runner), inputs_(runner.graph().inputs.size()) {}

  // `readers` has one element per input. The one at `image_index` is ignored; the others are used by subsequent runs.
  void set_auxiliary_inputs(std::span<const ops::RowReader* const> readers, size_t image_index);

  // `plan` is prepared for `buffers`. The views are in the caller's coordinates. A stream passes `callbacks`, and as
  // `output` the ring buffer that they read.
  void run_image(const image::RunConfig& config, ImageBuffers& buffers, const engine::Plan& plan,
                 const image::View& input, const image::View& output, engine::StreamCallbacks* callbacks = nullptr);
  // Fills `request` and prepares the plan itself.
  void run_frame(const image::RunConfig& config, const image::Frame& input, const image::Frame& output,
                 engine::PlanRequest& request);

 private:
  void run_resampled_frame(const image::RunConfig& config, const image::Frame& input, const image::Frame& output,
                           engine::PlanRequest& request);
  void run_region(const image::RunConfig& config, ops::Region region, const ops::RowReader& reader,
                  const ops::RowWriter& writer, engine::StreamCallbacks* callbacks);
  void run_tiles(const image::RunConfig& config, ops::Region region, const ops::RowWriter& writer,
                 engine::StreamCallbacks* callbacks);
  void run_network(const image::RunConfig& config, format::Size origin, const ops::RowWriter& writer,
                   engine::StreamCallbacks* callbacks);

  Runner& runner_;
  std::vector<image::PaddedReader> inputs_;
  size_t image_index_ = 0;
};

}  // namespace octavo::api
