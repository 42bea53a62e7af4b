// The stages between the decoder and the encoder: preparing a frame for the model, and running the model.
//
// YCbCr and gray video runs through octavo_run_frame. RGB video and video with alpha run through octavo_run_image.
#pragma once

#include "runtime/tools/video/module.h"
#include "runtime/tools/video/pixel_formats.h"

namespace octavo::video {

bool runs_as_image(int pixel_format);

// Whether the frame's matrix comes from its tag or from the options, instead of from its size.
bool has_known_matrix(const AVFrame& frame, const tool::VideoOptions& options);

// Specifies the matrix, range and chroma siting, from the options, the frame's tags or what players assume.
void resolve_color_tags(AVFrame& frame, const tool::VideoOptions& options);

class InputStage {
 public:
  // Applies `orientation` to the pixels.
  InputStage(const tool::VideoOptions& options, bool is_image, Orientation orientation)
      : options_(options), is_image_(is_image), orientation_(orientation) {}

  // Returns `frame` in a format that the model takes, with resolved color tags.
  Frame prepare_frame(Frame frame);

 private:
  const tool::VideoOptions& options_;
  bool is_image_;
  Orientation orientation_;
  FormatConverter converter_;
  FrameAllocator allocator_;
};

class ModelStage {
 public:
  // `preferred` and `encoded` are the output's prototypes before and after the encoder chose its pixel format.
  ModelStage(tool::FrameProcessor& processor, int input_format, const AVFrame& preferred, const AVFrame& encoded);

  // `input` is from InputStage. Returns the result with the input's timestamp.
  Frame run_model(Frame input, float progress);

 private:
  tool::FrameProcessor& processor_;
  Frame prototype_;
  bool drops_alpha_;
  FrameAllocator allocator_;
  Frame previous_input_;
  Frame previous_output_;
};

}  // namespace octavo::video
