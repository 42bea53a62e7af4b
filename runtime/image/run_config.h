// The parameters that the readers and writers of one image run share.
#pragma once

#include "format/image_port.h"
#include "format/image_size.h"
#include "ops/kernels.h"
#include "ops/range.h"
#include "runtime/image/planes.h"

namespace octavo::image {

// Relates the caller's input and output to the image that the network runs on, and to the network's result.
struct ResultGeometry {
  format::Size input_size;
  format::Size wrap_margin;   // the input is extended periodically by this many pixels at each edge
  ops::Region result_region;  // the part of the result that corresponds to the input without that margin
  format::Size output_size;   // to which result_region is resampled

  bool wraps_borders() const { return wrap_margin != format::Size{}; }
  bool is_resampled() const { return output_size != format::Size{result_region.y.size(), result_region.x.size()}; }
  ops::Region get_output_region() const { return {{0, output_size.y}, {0, output_size.x}}; }
};

// Describes how one image enters a model and leaves through its first output.
struct RunConfig {
  const ops::Kernels& kernels;
  const format::ImagePort& input;
  const format::ImagePort& output;
  format::ImageSizeRule size;  // of the input with its wrap margin
  ResultGeometry geometry;
  bool is_per_channel = false;  // R, G and B run as a batch of three
  bool runs_alpha = false;      // alpha runs as a gray image, in one more batch item

  const PixelKernels& pixel_kernels() const { return *kernels.pixel_kernels; }
  bool is_single_channel() const { return input.channel_count == 1 && output.channel_count == 1; }
  int get_batch_size() const { return (is_per_channel ? 3 : 1) + (runs_alpha ? 1 : 0); }
  // Returns -1 if alpha does not run through the network.
  int get_alpha_item() const { return runs_alpha ? get_batch_size() - 1 : -1; }
  size_t get_output_pixel_bytes() const {
    return output.channel_count * (output.has_quantized_storage ? 1 : sizeof(float));
  }
};

}  // namespace octavo::image
