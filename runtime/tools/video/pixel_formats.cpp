#include "runtime/tools/video/pixel_formats.h"

extern "C" {
#include <libavutil/imgutils.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

namespace octavo::video {
namespace {

constexpr int kRowAlignment = 64;

octavo_frame_format get_layout(int pixel_format) {
  const AVPixFmtDescriptor& descriptor = get_descriptor(pixel_format);
  if (is_gray(pixel_format)) return OCTAVO_YUV400;
  return descriptor.log2_chroma_w == 0 ? OCTAVO_YUV444 : descriptor.log2_chroma_h == 0 ? OCTAVO_YUV422 : OCTAVO_YUV420;
}

octavo_siting get_siting(const AVFrame& frame) {
  if (frame.chroma_location == AVCHROMA_LOC_CENTER) return OCTAVO_CHROMA_CENTRE;
  return frame.chroma_location == AVCHROMA_LOC_TOPLEFT ? OCTAVO_CHROMA_TOP_LEFT : OCTAVO_CHROMA_LEFT;
}

int get_plane_count(const AVFrame& frame) { return av_pix_fmt_count_planes(static_cast<AVPixelFormat>(frame.format)); }

bool have_same_format(const AVFrame& first, const AVFrame& second) {
  return first.width == second.width && first.height == second.height && first.format == second.format &&
         first.colorspace == second.colorspace && first.color_range == second.color_range &&
         first.chroma_location == second.chroma_location;
}

// `prefix` is "src" or "dst".
void set_scaler_options(SwsContext* scaler, const std::string& prefix, const AVFrame& frame) {
  const auto set_option = [&](const char* suffix, int value) {
    check_result(av_opt_set_int(scaler, (prefix + suffix).c_str(), value, 0), "cannot configure libswscale");
  };
  set_option("w", frame.width);
  set_option("h", frame.height);
  set_option("_format", frame.format);
  set_option("_range", frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0);
  // In 256ths of a pixel.
  const AVPixFmtDescriptor& descriptor = get_descriptor(frame.format);
  if (descriptor.log2_chroma_w == 1) set_option("_h_chr_pos", get_siting(frame) == OCTAVO_CHROMA_CENTRE ? 128 : 0);
  if (descriptor.log2_chroma_h == 1) set_option("_v_chr_pos", get_siting(frame) == OCTAVO_CHROMA_TOP_LEFT ? 0 : 128);
}

}  // namespace

const AVPixFmtDescriptor& get_descriptor(int pixel_format) {
  return *av_pix_fmt_desc_get(static_cast<AVPixelFormat>(pixel_format));
}

bool is_rgb(int pixel_format) {
  return (get_descriptor(pixel_format).flags & (AV_PIX_FMT_FLAG_RGB | AV_PIX_FMT_FLAG_PAL)) != 0 ||
         std::string_view(get_descriptor(pixel_format).name).starts_with("xyz");
}

bool is_gray(int pixel_format) { return get_descriptor(pixel_format).nb_components < 3 && !is_rgb(pixel_format); }
bool has_alpha_component(int pixel_format) { return (get_descriptor(pixel_format).flags & AV_PIX_FMT_FLAG_ALPHA) != 0; }
bool is_subsampled(int pixel_format) { return get_descriptor(pixel_format).log2_chroma_w != 0; }
bool is_jpeg_format(int pixel_format) {
  return std::string_view(get_descriptor(pixel_format).name).starts_with("yuvj");
}
int get_bit_depth(int pixel_format) { return std::clamp(get_descriptor(pixel_format).comp[0].depth, 8, 16); }

AVPixelFormat find_planar_format(int pixel_format, std::optional<octavo_frame_format> layout) {
  constexpr const char* kNames[] = {"yuv420p", "yuv422p", "yuv444p", "gray"};  // by octavo_frame_format
  const std::string name = kNames[layout.value_or(get_layout(pixel_format))];
  const int bit_depth = get_bit_depth(pixel_format);
  // A name without a byte order selects the native one.
  const AVPixelFormat format = av_get_pix_fmt((bit_depth == 8 ? name : name + std::to_string(bit_depth)).c_str());
  return format != AV_PIX_FMT_NONE ? format : av_get_pix_fmt((name + "16").c_str());
}

AVPixelFormat find_packed_rgb_format(int pixel_format) {
  // YCbCr needs the extra bits to survive the conversion to RGB and back.
  const bool is_deep = get_bit_depth(pixel_format) > 8 || !is_rgb(pixel_format);
  if (has_alpha_component(pixel_format)) return is_deep ? AV_PIX_FMT_RGBA64 : AV_PIX_FMT_RGBA;
  return is_deep ? AV_PIX_FMT_RGB48 : AV_PIX_FMT_RGB24;
}

// The coefficients of FCC and SMPTE 240M are within 0.02 of their substitutes, and the output uses the same ones.
octavo_matrix to_octavo_matrix(AVColorSpace matrix) {
  if (matrix == AVCOL_SPC_BT470BG || matrix == AVCOL_SPC_SMPTE170M || matrix == AVCOL_SPC_FCC) return OCTAVO_BT601;
  if (matrix == AVCOL_SPC_BT709 || matrix == AVCOL_SPC_SMPTE240M) return OCTAVO_BT709;
  if (matrix == AVCOL_SPC_BT2020_NCL) return OCTAVO_BT2020;
  const char* name = av_color_space_name(matrix);
  throw_error("its color matrix is " + (name != nullptr ? name : std::to_string(matrix)) +
              ", but only BT.601, BT.709 and non-constant BT.2020 are supported; convert it with FFmpeg's zscale "
              "filter, or pass --matrix if the tag is wrong");
}

AVColorSpace to_color_space(octavo_matrix matrix) {
  return matrix == OCTAVO_BT601 ? AVCOL_SPC_SMPTE170M : matrix == OCTAVO_BT709 ? AVCOL_SPC_BT709 : AVCOL_SPC_BT2020_NCL;
}

octavo_frame make_octavo_frame(const AVFrame& frame) {
  return {{frame.data[0], frame.data[1], frame.data[2]},
          {frame.linesize[0], frame.linesize[1], frame.linesize[2]},
          frame.width,
          frame.height,
          get_layout(frame.format),
          get_bit_depth(frame.format),
          frame.color_range == AVCOL_RANGE_JPEG,
          to_octavo_matrix(frame.colorspace),
          get_siting(frame)};
}

octavo_image make_octavo_image(const AVFrame& frame) {
  return {frame.data[0],
          frame.width,
          frame.height,
          has_alpha_component(frame.format) ? OCTAVO_RGBA : OCTAVO_RGB,
          get_bit_depth(frame.format) > 8 ? OCTAVO_UINT16 : OCTAVO_UINT8,
          frame.linesize[0]};
}

// Tests only the high byte of 16-bit alpha, since widening an opaque value need not set the low bits.
bool has_transparent_pixel(const AVFrame& frame) {
  if (!has_alpha_component(frame.format)) return false;
  const int pixel_bytes = get_descriptor(frame.format).comp[0].step;
  for (ptrdiff_t y = 0; y < frame.height; ++y) {
    for (ptrdiff_t x = 1; x <= frame.width; ++x) {
      if (frame.data[0][y * frame.linesize[0] + x * pixel_bytes - 1] != UINT8_MAX) return true;
    }
  }
  return false;
}

bool are_frames_equal(const AVFrame& first, const AVFrame& second) {
  if (!have_same_format(first, second)) return false;
  for (int plane = 0; plane < get_plane_count(first); ++plane) {
    const int row_bytes = av_image_get_linesize(static_cast<AVPixelFormat>(first.format), first.width, plane);
    const int row_count = AV_CEIL_RSHIFT(first.height, plane > 0 ? get_descriptor(first.format).log2_chroma_h : 0);
    for (ptrdiff_t y = 0; y < row_count; ++y) {
      if (std::memcmp(first.data[plane] + y * first.linesize[plane], second.data[plane] + y * second.linesize[plane],
                      row_bytes) != 0)
        return false;
    }
  }
  return true;
}

Frame make_prototype(const AVFrame& frame) {
  Frame prototype = make_frame();
  check_result(av_frame_copy_props(prototype.get(), &frame), "cannot copy a frame's properties");
  prototype->width = frame.width;
  prototype->height = frame.height;
  prototype->format = frame.format;
  return prototype;
}

Frame FrameAllocator::allocate_frame(const AVFrame& prototype) {
  const auto format = static_cast<AVPixelFormat>(prototype.format);
  const char* message = "the frames are too large for FFmpeg; pass a smaller --scale or --output-size";
  const int buffer_bytes =
      check_result(av_image_get_buffer_size(format, prototype.width, prototype.height, kRowAlignment), message);
  // FFmpeg's vector code may access memory past the last row.
  if (buffer_bytes != buffer_bytes_)
    pool_.reset(check_allocation(av_buffer_pool_init(buffer_bytes + AV_INPUT_BUFFER_PADDING_SIZE, nullptr)));
  buffer_bytes_ = buffer_bytes;
  Frame frame = make_prototype(prototype);
  frame->buf[0] = check_allocation(av_buffer_pool_get(pool_.get()));
  check_result(av_image_fill_arrays(frame->data, frame->linesize, frame->buf[0]->data, format, frame->width,
                                    frame->height, kRowAlignment),
               message);
  return frame;
}

void FormatConverter::ScalerDeleter::operator()(SwsContext* scaler) const { sws_freeContext(scaler); }

Frame FormatConverter::convert_frame(Frame frame, const AVFrame& prototype) {
  if (frame->format == prototype.format) return frame;
  const std::string message = std::string("cannot convert the pixel format ") + get_descriptor(frame->format).name +
                              " to " + get_descriptor(prototype.format).name;
  if (!source_prototype_ || !have_same_format(*source_prototype_, *frame)) {
    scaler_.reset(check_allocation(sws_alloc_context()));
    set_scaler_options(scaler_.get(), "src", *frame);
    set_scaler_options(scaler_.get(), "dst", prototype);
    check_result(
        av_opt_set(scaler_.get(), "sws_flags", "bicubic+accurate_rnd+full_chroma_int+full_chroma_inp+bitexact", 0),
        message);
    check_result(sws_init_context(scaler_.get(), nullptr, nullptr), message);
    const int* coefficients = sws_getCoefficients(is_rgb(frame->format) ? prototype.colorspace : frame->colorspace);
    constexpr int kUnity = 1 << 16;
    sws_setColorspaceDetails(scaler_.get(), coefficients, frame->color_range == AVCOL_RANGE_JPEG, coefficients,
                             prototype.color_range == AVCOL_RANGE_JPEG, 0, kUnity, kUnity);
    source_prototype_ = make_prototype(*frame);
  }
  Frame result = allocator_.allocate_frame(prototype);
  check_result(sws_scale(scaler_.get(), frame->data, frame->linesize, 0, frame->height, result->data, result->linesize),
               message);
  return result;
}

// The matrix maps the pixel (x, y) to (m[0] x + m[3] y, m[1] x + m[4] y).
Orientation Orientation::from_display_matrix(std::span<const uint8_t> display_matrix) {
  int32_t matrix[9];
  if (display_matrix.size() < sizeof matrix) return {};
  std::memcpy(matrix, display_matrix.data(), sizeof matrix);
  if (std::abs(int64_t{matrix[0]}) >= std::abs(int64_t{matrix[1]})) return {false, matrix[0] < 0, matrix[4] < 0};
  return {true, matrix[3] < 0, matrix[1] < 0};
}

Frame apply_orientation(const AVFrame& frame, Orientation orientation, FrameAllocator& allocator) {
  const Frame prototype = make_prototype(frame);
  if (orientation.is_transposed) {
    std::swap(prototype->width, prototype->height);
    if (frame.sample_aspect_ratio.num != 0) prototype->sample_aspect_ratio = av_inv_q(frame.sample_aspect_ratio);
  }
  Frame result = allocator.allocate_frame(*prototype);
  const int pixel_bytes = get_descriptor(frame.format).comp[0].step;
  for (int plane = 0; plane < get_plane_count(frame); ++plane) {
    ptrdiff_t x_stride = pixel_bytes;
    ptrdiff_t y_stride = frame.linesize[plane];
    if (orientation.is_transposed) std::swap(x_stride, y_stride);
    for (ptrdiff_t y = 0; y < result->height; ++y) {
      const uint8_t* source = frame.data[plane] + (orientation.flips_y ? result->height - 1 - y : y) * y_stride;
      uint8_t* destination = result->data[plane] + y * result->linesize[plane];
      for (ptrdiff_t x = 0; x < result->width; ++x)
        std::memcpy(destination + x * pixel_bytes,
                    source + (orientation.flips_x ? result->width - 1 - x : x) * x_stride, pixel_bytes);
    }
  }
  return result;
}

}  // namespace octavo::video
