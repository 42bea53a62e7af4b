// Resamples each output chunk of the network on the context's threads.
#pragma once

#include <span>

#include "runtime/api/runner.h"
#include "runtime/image/frame.h"
#include "runtime/image/resampler.h"
#include "runtime/image/view.h"

namespace octavo::api {

// Resamples all channels of an image, or a frame's luma.
class ViewResamplerIo final : public image::ResamplerIo {
 public:
  ViewResamplerIo(const image::PixelKernels& kernels, const image::View& source, const image::View& output)
      : kernels_(kernels), source_(source), output_(output) {}
  void load(int y, ops::Range x, const image::Planes& planes) const override { source_.load(kernels_, y, x, planes); }
  void store(int y, ops::Range x, const image::Planes& planes) const override { output_.store(kernels_, y, x, planes); }

 private:
  const image::PixelKernels& kernels_;
  const image::View& source_;
  const image::View& output_;
};

class ChromaResamplerIo final : public image::ResamplerIo {
 public:
  ChromaResamplerIo(const image::PixelKernels& kernels, const image::Frame& source, const image::Frame& output)
      : kernels_(kernels), source_(source), output_(output) {}
  void load(int y, ops::Range x, const image::Planes& planes) const override {
    source_.load_chroma(kernels_, y, x, planes);
  }
  void store(int y, ops::Range x, const image::Planes& planes) const override {
    output_.store_chroma(kernels_, y, x, planes);
  }

 private:
  const image::PixelKernels& kernels_;
  const image::Frame& source_;
  const image::Frame& output_;
};

// Passes the network's rows to the started `resamplers`. A stream's `host_callbacks` receive the resampled rows.
class ResamplingCallbacks final : public engine::StreamCallbacks {
 public:
  ResamplingCallbacks(Runner& runner, std::span<image::Resampler> resamplers, engine::StreamCallbacks* host_callbacks)
      : runner_(runner), resamplers_(resamplers), host_callbacks_(host_callbacks) {}

  void read_input_until(int end_row) override;
  void write_output_rows(ops::Range rows) override;

 private:
  void run_step(const image::Resampler& resampler, const image::Resampler::Step& step);

  Runner& runner_;
  std::span<image::Resampler> resamplers_;
  engine::StreamCallbacks* host_callbacks_;
};

}  // namespace octavo::api
