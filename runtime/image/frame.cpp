#include "runtime/image/frame.h"

#include <algorithm>
#include <cassert>
#include <string>

#include "format/error.h"

namespace octavo::image {
namespace {

int validate_and_get_bit_depth(const octavo_frame& frame, const char* description) {
  const auto require = [&](bool condition, const char* field, int value, const char* expected) {
    if (condition) return;
    throw Error(ErrorKind::kInvalidArgument, std::string("the ") + description + " has " + field + " = " +
                                                 std::to_string(value) + "; use " + expected);
  };
  require(static_cast<unsigned>(frame.format) <= OCTAVO_NV12, "format", frame.format, "an octavo_frame_format value");
  require(static_cast<unsigned>(frame.matrix) <= OCTAVO_BT2020, "matrix", frame.matrix, "an octavo_matrix value");
  require(static_cast<unsigned>(frame.siting) <= OCTAVO_CHROMA_TOP_LEFT, "siting", frame.siting,
          "an octavo_siting value");
  require(frame.bits == 0 || (frame.bits >= 8 && frame.bits <= 16), "bits", frame.bits, "8 to 16 bits per sample");
  return std::max(frame.bits, 8);
}

format::PerAxis<Spacing> get_chroma_spacing(const octavo_frame& frame) {
  const bool is_subsampled_vertically = frame.format == OCTAVO_YUV420 || frame.format == OCTAVO_NV12;
  const bool is_subsampled_horizontally = is_subsampled_vertically || frame.format == OCTAVO_YUV422;
  return {{is_subsampled_vertically ? 2 : 1, frame.siting != OCTAVO_CHROMA_TOP_LEFT},
          {is_subsampled_horizontally ? 2 : 1, frame.siting == OCTAVO_CHROMA_CENTRE}};
}

// An interleaved CbCr plane has the same layout as a gray image with alpha.
View make_plane_view(const octavo_frame& frame, int plane_index, format::PerAxis<Spacing> spacing,
                     const char* description) {
  const bool is_nv12 = frame.format == OCTAVO_NV12;
  const bool is_16_bit = frame.bits > 8;
  const auto count_samples = [](int64_t pixel_count, Spacing axis) {
    return static_cast<int32_t>(ops::divide_round_up<int64_t>(pixel_count, axis.pitch));
  };
  const octavo_image image{frame.planes[plane_index],
                           count_samples(frame.width, spacing.x),
                           count_samples(frame.height, spacing.y),
                           is_nv12 && plane_index == 1 ? OCTAVO_GREY_ALPHA : OCTAVO_GREY,
                           is_16_bit ? OCTAVO_UINT16 : OCTAVO_UINT8,
                           frame.strides[plane_index]};
  const View view(image, description);
  return is_16_bit ? view.with_depth(frame.bits, is_nv12 ? 16 - frame.bits : 0) : view;
}

}  // namespace

Frame::Frame(const octavo_frame& frame, const char* description)
    : bit_depth_(validate_and_get_bit_depth(frame, description)),
      is_full_range_(frame.full_range != 0),
      matrix_(frame.matrix != OCTAVO_MATRIX_BY_SIZE ? frame.matrix : get_default_matrix(frame.width, frame.height)),
      spacing_(get_chroma_spacing(frame)),
      luma_(make_plane_view(frame, 0, {}, description)) {
  const int chroma_plane_count = frame.format == OCTAVO_YUV400 ? 0 : frame.format == OCTAVO_NV12 ? 1 : 2;
  for (int i = 0; i < chroma_plane_count; ++i) chroma_[i] = make_plane_view(frame, i + 1, spacing_, description);
}

Frame Frame::as_ring(ops::Region region) const {
  assert(!is_subsampled());
  Frame ring = *this;
  ring.luma_ = luma_.as_ring(region);
  for (std::optional<View>& view : ring.chroma_) {
    if (view) view = view->as_ring(region);
  }
  return ring;
}

Frame Frame::with_wrap_margin(format::Size margin) const {
  if (margin == format::Size{}) return *this;
  const format::Size size = get_size();
  if ((size.y | margin.y) % spacing_.y.pitch != 0 || (size.x | margin.x) % spacing_.x.pitch != 0) {
    throw Error(ErrorKind::kInvalidArgument, "the subsampled chroma of a " + std::to_string(size.x) + "x" +
                                                 std::to_string(size.y) +
                                                 " frame cannot wrap; use an even size or 4:4:4");
  }
  Frame result = *this;
  result.luma_ = luma_.with_wrap_margin(margin);
  for (std::optional<View>& view : result.chroma_) {
    if (view) view = view->with_wrap_margin({margin.y / spacing_.y.pitch, margin.x / spacing_.x.pitch});
  }
  return result;
}

void Frame::load_chroma(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const {
  if (chroma_[1]) {
    for (int i = 0; i < 2; ++i) chroma_[i]->load(kernels, y, x, {planes[i + 1]});
  } else if (chroma_[0]) {
    chroma_[0]->load(kernels, y, x, {planes[1], nullptr, nullptr, planes[2]});
  } else {
    for (int i = 0; i < 2; ++i) std::fill_n(planes[i + 1], x.size(), static_cast<float>(get_levels().neutral_chroma));
  }
}

void Frame::store_chroma(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const {
  if (chroma_[1]) {
    for (int i = 0; i < 2; ++i) chroma_[i]->store(kernels, y, x, {planes[i + 1]});
  } else if (chroma_[0]) {
    chroma_[0]->store(kernels, y, x, {planes[1], nullptr, nullptr, planes[2]});
  }
}

}  // namespace octavo::image
