#include "runtime/tools/video/frame_stages.h"

#include <algorithm>
#include <utility>

namespace octavo::video {

bool runs_as_image(int pixel_format) { return is_rgb(pixel_format) || has_alpha_component(pixel_format); }

bool has_known_matrix(const AVFrame& frame, const tool::VideoOptions& options) {
  const bool is_tagged = frame.colorspace != AVCOL_SPC_UNSPECIFIED && frame.colorspace != AVCOL_SPC_RESERVED &&
                         frame.colorspace != AVCOL_SPC_RGB;
  return options.matrix != OCTAVO_MATRIX_BY_SIZE || (is_tagged && !is_rgb(frame.format));
}

void resolve_color_tags(AVFrame& frame, const tool::VideoOptions& options) {
  if (!has_known_matrix(frame, options))
    frame.colorspace = to_color_space(octavo_default_matrix(frame.width, frame.height));
  if (options.matrix != OCTAVO_MATRIX_BY_SIZE) frame.colorspace = to_color_space(options.matrix);
  const bool is_jpeg = is_jpeg_format(frame.format);
  const bool is_full_range = frame.color_range == AVCOL_RANGE_JPEG || is_jpeg ||
                             (frame.color_range == AVCOL_RANGE_UNSPECIFIED && is_gray(frame.format));
  frame.color_range =
      is_rgb(frame.format) || options.full_range.value_or(is_full_range) ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  if (frame.chroma_location == AVCHROMA_LOC_UNSPECIFIED) frame.chroma_location = AVCHROMA_LOC_LEFT;
}

Frame InputStage::prepare_frame(Frame frame) {
  resolve_color_tags(*frame, options_);
  const Frame prototype = make_prototype(*frame);
  if (is_image_) {
    prototype->format = find_packed_rgb_format(frame->format);
    prototype->color_range = AVCOL_RANGE_JPEG;
  } else {
    // A rotation would change the chroma siting, and turn 4:2:2 into 4:4:0.
    const bool upsamples_chroma = !orientation_.is_identity() && is_subsampled(frame->format);
    prototype->format =
        find_planar_format(frame->format, upsamples_chroma ? std::optional(OCTAVO_YUV444) : std::nullopt);
  }
  frame = converter_.convert_frame(std::move(frame), *prototype);
  return orientation_.is_identity() ? std::move(frame) : apply_orientation(*frame, orientation_, allocator_);
}

ModelStage::ModelStage(tool::FrameProcessor& processor, int input_format, const AVFrame& preferred,
                       const AVFrame& encoded)
    : processor_(processor), prototype_(make_prototype(encoded)), drops_alpha_(!has_alpha_component(encoded.format)) {
  if (runs_as_image(input_format)) {
    prototype_->format = input_format;
    prototype_->color_range = AVCOL_RANGE_JPEG;
  } else if (is_rgb(encoded.format)) {
    prototype_->format = AV_PIX_FMT_YUV444P16;
    prototype_->colorspace = preferred.colorspace;
  } else {
    prototype_->format = find_planar_format(encoded.format);
  }
  // The stream has the side data. Encoders would repeat it in the bitstream, where a rotation then applies twice.
  while (prototype_->nb_side_data > 0) av_frame_remove_side_data(prototype_.get(), prototype_->side_data[0]->type);
}

Frame ModelStage::run_model(Frame input, float progress) {
  const bool is_duplicate = previous_input_ && are_frames_equal(*previous_input_, *input);
  if (!is_duplicate) {
    previous_output_ = allocator_.allocate_frame(*prototype_);
    if (!runs_as_image(input->format)) {
      processor_.run_frame(make_octavo_frame(*input), make_octavo_frame(*previous_output_));
    } else if (drops_alpha_ && has_transparent_pixel(*input)) {
      throw_error(
          "it has transparent pixels, which the output's pixel format cannot store; write a .webm file, or pass "
          "--video-codec ffv1 for a .mkv file or --video-codec prores_ks for a .mov file");
    } else {
      processor_.run_image(make_octavo_image(*input), make_octavo_image(*previous_output_));
    }
  }
  Frame output(check_allocation(av_frame_clone(previous_output_.get())));
  output->pts = input->pts;
  get_duration(*output) = get_duration(*input);
  if (const AVFrameSideData* captions = av_frame_get_side_data(input.get(), AV_FRAME_DATA_A53_CC))
    std::copy_n(captions->data, captions->size,
                check_allocation(av_frame_new_side_data(output.get(), AV_FRAME_DATA_A53_CC, captions->size))->data);
  previous_input_ = std::move(input);
  processor_.count_frame(progress, is_duplicate);
  return output;
}

}  // namespace octavo::video
