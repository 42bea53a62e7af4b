// Converts between FFmpeg's frames and the frames and images of Octavo's API.
#pragma once

#include <memory>
#include <optional>

#include "octavo/octavo.h"
#include "runtime/tools/video/ffmpeg.h"

struct SwsContext;

namespace octavo::video {

const AVPixFmtDescriptor& get_descriptor(int pixel_format);
bool is_rgb(int pixel_format);
bool is_gray(int pixel_format);
bool has_alpha_component(int pixel_format);
bool is_subsampled(int pixel_format);
// FFmpeg's yuvj formats imply the full range.
bool is_jpeg_format(int pixel_format);
int get_bit_depth(int pixel_format);

// Return the formats that make_octavo_frame() and make_octavo_image() take. They lose nothing of `pixel_format`.
AVPixelFormat find_planar_format(int pixel_format, std::optional<octavo_frame_format> layout = std::nullopt);
AVPixelFormat find_packed_rgb_format(int pixel_format);

// Throws an Error for a matrix that Octavo cannot apply.
octavo_matrix to_octavo_matrix(AVColorSpace matrix);
AVColorSpace to_color_space(octavo_matrix matrix);

// The frame's matrix and range must be specified.
octavo_frame make_octavo_frame(const AVFrame& frame);
octavo_image make_octavo_image(const AVFrame& frame);

// For a frame in a packed RGB format.
bool has_transparent_pixel(const AVFrame& frame);
// Compares the pixels and their interpretation. The formats must be planar or packed RGB.
bool are_frames_equal(const AVFrame& first, const AVFrame& second);

// Allocates frames from a pool, since fresh memory for each would cost a page fault per page.
class FrameAllocator {
 public:
  // Returns a frame with the size, format and properties of `prototype`.
  Frame allocate_frame(const AVFrame& prototype);

 private:
  std::unique_ptr<AVBufferPool, FreeByAddress<av_buffer_pool_uninit>> pool_;
  int buffer_bytes_ = 0;
};

// Returns a frame without pixels that has the size, format and properties of `frame`.
Frame make_prototype(const AVFrame& frame);

// Changes the pixel format. YCbCr keeps its matrix and range, so only a conversion from or to RGB applies them.
class FormatConverter {
 public:
  // Returns a frame like `prototype`, or `frame` itself if it has that format.
  Frame convert_frame(Frame frame, const AVFrame& prototype);

 private:
  struct ScalerDeleter {
    void operator()(SwsContext* scaler) const;
  };
  std::unique_ptr<SwsContext, ScalerDeleter> scaler_;
  Frame source_prototype_;  // of the frames that scaler_ is configured for
  FrameAllocator allocator_;
};

// A rotation by a multiple of 90 degrees, or a reflection: the transposition comes first.
struct Orientation {
  // `display_matrix` is FFmpeg's side data, and may be empty.
  static Orientation from_display_matrix(std::span<const uint8_t> display_matrix);
  bool is_identity() const { return !is_transposed && !flips_x && !flips_y; }

  bool is_transposed = false;
  bool flips_x = false;
  bool flips_y = false;
};

// `frame` is planar without subsampling, or packed RGB.
Frame apply_orientation(const AVFrame& frame, Orientation orientation, FrameAllocator& allocator);

}  // namespace octavo::video
