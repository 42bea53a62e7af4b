// Row readers and writers for images. They convert row segments on demand, without a copy of the image.
#pragma once

#include <optional>

#include "ops/row_io.h"
#include "runtime/image/bypass.h"
#include "runtime/image/pixel_converter.h"
#include "runtime/image/run_config.h"
#include "runtime/image/view.h"

namespace octavo::image {

// Returns the image rows that are accessed while the network reads `read_rows` and writes `written_rows`. If alpha is
// preserved, kColorFillRadius additional rows above and below are accessed.
ops::Range get_required_input_rows(const format::ImageSizeRule& size, ops::Range read_rows, ops::Range written_rows);

// Pads by edge replication.
class ImageReader final : public ops::RowReader {
 public:
  ImageReader(const PixelKernels& kernels, const format::ImagePort& port, const View& view);
  // `output` is the run's output image, whose alpha channel determines how transparent input pixels are treated.
  ImageReader(const RunConfig& config, const View& view, const View& output);
  void read(int item_index, int y, ops::Range x, std::byte* pixels) const override;

 private:
  void load_color(int y, ops::Range x, const Planes& planes) const;
  void load_alpha_as_gray(int y, ops::Range x, const Planes& planes) const;

  const PixelKernels& kernels_;
  View view_;
  PixelConverter converter_;
  bool is_per_channel_ = false;
  int alpha_item_ = -1;
  bool fills_transparent_color_ = false;
};

class ImageWriter final : public ops::RowWriter {
 public:
  ImageWriter(const PixelKernels& kernels, const format::ImagePort& port, const View& view);
  // Writes the first output, combined with the alpha and chroma of `input` that bypass the model.
  ImageWriter(const RunConfig& config, const View& view, const View& input);
  void write(int item_index, int y, ops::Range x, const std::byte* pixels) const override;

 private:
  std::optional<ops::LookupTable> make_sample_table(const RunConfig& config) const;
  void write_with_table(int y, ops::Range x, const std::byte* pixels) const;
  void write_chunk(int item_index, int y, ops::Range x, const std::byte* pixels) const;
  void write_model_alpha(int y, ops::Range x, const Planes& planes, PlaneStorage& bypass_storage) const;

  const PixelKernels& kernels_;
  View view_;
  PixelConverter converter_;
  bool is_per_channel_ = false;
  int alpha_item_ = -1;
  std::optional<Bypass> bypass_;
  std::optional<ops::LookupTable> sample_table_;  // set if each output byte depends only on its quantized value
};

}  // namespace octavo::image
