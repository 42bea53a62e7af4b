// Row readers and writers for video frames. They convert row segments on demand, without a copy of the frame.
#pragma once

#include "ops/row_io.h"
#include "runtime/image/frame.h"
#include "runtime/image/pixel_converter.h"
#include "runtime/image/run_config.h"

namespace octavo::image {

// Bilinearly resamples a frame's chroma to another sample grid.
class ChromaResizer {
 public:
  ChromaResizer(const PixelKernels& kernels, const Frame& frame, const format::PerAxis<format::ImageScale>& scale,
                format::PerAxis<Spacing> output_spacing);

  // The maximum number of output samples per resize_row() call.
  int get_max_chunk_size() const { return horizontal_.get_max_chunk_size(); }

  // Writes (0, Cb, Cr), transformed by `matrix` unless it is null, to the non-null `planes`, which must belong to a
  // PlaneStorage. Returns pointers to the first result in each plane.
  Planes resize_row(int y, ops::Range x, const ops::pixels::ColorMatrix* matrix, Planes planes) const;

 private:
  const PixelKernels& kernels_;
  const Frame& frame_;
  Interpolation vertical_;
  Interpolation horizontal_;
};

// Supplies the Y plane to a single-channel model, and RGB to any other. Pads by edge replication.
class FrameReader final : public ops::RowReader {
 public:
  FrameReader(const RunConfig& config, const Frame& frame);
  void read(int item_index, int y, ops::Range x, std::byte* pixels) const override;

 private:
  void read_chunk(int y, ops::Range x, std::byte* pixels) const;

  const PixelKernels& kernels_;
  const Frame& frame_;
  Levels luma_levels_;
  PixelConverter converter_;
  ChromaResizer chroma_resizer_;
  ops::pixels::ColorMatrix to_rgb_;
  bool preserves_luma_;
};

// Writes a single-channel output as luma. Chroma is resized from the input for a single-channel model, and is neutral
// for any other.
class LumaFrameWriter final : public ops::RowWriter {
 public:
  LumaFrameWriter(const RunConfig& config, const Frame& frame, const Frame& input);
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;

 private:
  void write_luma(int y, ops::Range x, const std::byte* pixels) const;
  void write_chroma(int y, ops::Range x) const;

  const PixelKernels& kernels_;
  const Frame& frame_;
  PixelConverter converter_;
  float luma_gain_;
  float luma_offset_;
  bool changes_matrix_;  // if so, the input's chroma contributes to the output's luma
  ops::pixels::ColorMatrix chroma_matrix_;
  ChromaResizer luma_resizer_;
  ChromaResizer chroma_resizer_;
};

// Writes an RGB output. A subsampled chroma sample is a weighted mean of neighboring pixels, so this writer reads the
// engine's ring buffer directly, two rows at a time for 4:2:0.
class ColorFrameWriter final : public ops::RowWriter {
 public:
  // Returns the PlanRequest::output_margin that this writer requires.
  static format::Size get_margin(const Frame& frame);

  ColorFrameWriter(const RunConfig& config, const Frame& frame);
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;
  void write_from_buffer(int item_index, int y, ops::Range x, const ops::RowBuffer& ring) const override;

 private:
  void convert_pixels(const std::byte* pixels, int pixel_count, const Planes& planes) const;
  void convert_with_neighbors(const ops::RowBuffer& ring, int y, ops::Range x, const Planes& planes) const;
  void write_subsampled(const ops::RowBuffer& ring, ops::Range rows, ops::Range x) const;

  const PixelKernels& kernels_;
  const Frame& frame_;
  PixelConverter converter_;
  ops::pixels::ColorMatrix to_samples_;
};

}  // namespace octavo::image
