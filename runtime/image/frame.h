// A validated view of the caller's video frame, with per-plane access that is independent of its memory layout.
#pragma once

#include <optional>

#include "format/size.h"
#include "octavo/octavo.h"
#include "runtime/image/interpolation.h"
#include "runtime/image/view.h"
#include "runtime/image/ycbcr.h"

namespace octavo::image {

// Its planes are indexed Y, Cb, Cr.
class Frame {
 public:
  // Throws an Error if `frame` is invalid. `description` names the frame in the message.
  Frame(const octavo_frame& frame, const char* description);

  // Return views of the same memory, like the functions of View. A ring buffer must not have subsampled chroma.
  Frame as_ring(ops::Region region) const;
  Frame with_wrap_margin(format::Size margin) const;

  format::Size get_size() const { return {luma_.region().y.size(), luma_.region().x.size()}; }
  int bit_depth() const { return bit_depth_; }
  bool is_full_range() const { return is_full_range_; }
  Levels get_levels() const { return {bit_depth_, is_full_range_}; }
  octavo_matrix matrix() const { return matrix_; }
  bool has_chroma() const { return chroma_[0].has_value(); }
  format::PerAxis<Spacing> chroma_spacing() const { return spacing_; }
  bool is_subsampled() const { return spacing_.x.pitch > 1; }

  const View& luma() const { return luma_; }
  // Both use planes[1] and planes[2]; `y` and `x` are in chroma samples. A frame without chroma loads neutral chroma.
  void load_chroma(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const;
  void store_chroma(const PixelKernels& kernels, int y, ops::Range x, const Planes& planes) const;

  template <class Visitor>
  void for_each_view(Visitor visitor) const {
    visitor(luma_);
    for (const std::optional<View>& view : chroma_) {
      if (view) visitor(*view);
    }
  }

 private:
  int bit_depth_;
  bool is_full_range_;
  octavo_matrix matrix_;
  format::PerAxis<Spacing> spacing_;
  View luma_;
  std::optional<View> chroma_[2];  // only chroma_[0] is set if Cb and Cr are interleaved
};

}  // namespace octavo::image
