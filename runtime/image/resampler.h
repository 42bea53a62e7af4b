// Resamples a network's result to another size while its rows are produced.
//
// The filter is Lanczos with three lobes, widened by the ratio when it reduces the size, with the weights and the order
// of passes that Pillow uses: horizontal first, then vertical. The output is divided into strips of columns. Each strip
// keeps its most recent horizontally filtered rows in a ring buffer as tall as the vertical filter, so strips are
// independent of each other, and a source row is needed only once.
#pragma once

#include <cstddef>

#include "format/size.h"
#include "ops/range.h"
#include "runtime/image/interpolation.h"
#include "runtime/image/planes.h"

namespace octavo::image {

// The filter along one axis. The weights of a sample depend only on its index, so regions equal the entire result.
class LanczosFilter {
 public:
  // Maps the pixels in `source` to `output_length` pixels, sampled with `spacing`. Reads only pixels within `bounds`.
  LanczosFilter(ops::Range source, ops::Range bounds, int output_length, Spacing spacing = {});

  int get_max_tap_count() const;
  ops::Range get_taps(int sample_index) const;
  ops::Range get_source_range(ops::Range samples) const;
  // An upper bound of the size of get_source_range() for any `sample_count` consecutive samples.
  int get_max_source_length(int sample_count) const;
  // Writes one weight per tap. They sum to 1.
  void compute_weights(int sample_index, float* weights) const;

 private:
  double get_center(int sample_index) const;

  int source_origin_;
  ops::Range bounds_;  // relative to source_origin_
  double stride_;      // source pixels per sample
  double phase_;       // the position of sample 0, in samples
  double width_;       // of one lobe, in source pixels
};

// Loads the source's planes and stores the output's. All strips call concurrently.
class ResamplerIo {
 public:
  virtual ~ResamplerIo() = default;
  virtual void load(int y, ops::Range x, const Planes& planes) const = 0;
  virtual void store(int y, ops::Range x, const Planes& planes) const = 0;
};

class Resampler {
 public:
  struct SampleFormat {
    ops::Range color_planes;    // indices into Planes
    bool stores_alpha = false;  // also resamples kAlphaPlane
    bool has_alpha = false;     // weights the colors by that plane
    float full_scale = 1;       // 1 for floats, whose colors are not clamped
  };

  // Rows to process in one parallel step.
  struct Step {
    ops::Range source_rows;
    ops::Range output_rows;
  };
  static constexpr int kMaxStepRowCount = 32;  // of output_rows

  // Computes the samples in `region` of the output.
  Resampler(const PixelKernels& kernels, const format::PerAxis<LanczosFilter>& filters, ops::Region region,
            SampleFormat sample_format);

  ops::Region get_source_region() const;
  size_t scratch_bytes() const { return scratch_bytes_; }
  int get_strip_count() const;

  // Starts a run. `scratch` has scratch_bytes() bytes.
  void start_run(std::byte* scratch, const ResamplerIo& io);
  // Returns the next step within the source rows below `source_end`. Both ranges are empty once those are consumed.
  Step start_step(int source_end);
  // Must be called once for each strip, on any thread, before the next step starts.
  void run_strip(const Step& step, int strip_index) const;

 private:
  int get_plane_count() const;
  Planes make_planes(float* values, size_t plane_length) const;
  Planes get_ring_row(int strip_index, int source_y) const;
  void filter_horizontally(int strip_index, ops::Range columns, int source_y) const;
  void filter_vertically(int strip_index, ops::Range columns, int y, const float* weights) const;
  void premultiply(const Planes& planes, int pixel_count) const;
  void finish_pass(const Planes& planes, int pixel_count, bool is_last_pass) const;

  const PixelKernels& kernels_;
  format::PerAxis<LanczosFilter> filters_;
  ops::Region region_;
  SampleFormat format_;
  format::PerAxis<size_t> tap_counts_;  // the horizontal one is padded to entire vectors
  size_t source_plane_length_;          // of a strip's copy of one source row

  // Offsets in the scratch memory.
  format::PerAxis<size_t> weights_offsets_;  // the rows of one step, and all columns
  size_t first_taps_offset_;
  size_t source_rows_offset_;
  size_t rings_offset_;
  size_t scratch_bytes_;

  std::byte* scratch_ = nullptr;
  const ResamplerIo* io_ = nullptr;
  Step last_step_;
};

}  // namespace octavo::image
