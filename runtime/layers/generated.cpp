// Layers without an input.
#include <cassert>
#include <cstring>

#include "runtime/layers/operator_layer.h"

namespace octavo::engine {
namespace {

class FixedImageLayer final : public OperatorLayer {
 public:
  FixedImageLayer(const LayerParams& params, const format::FixedImage& image)
      : OperatorLayer(params, kFloatValues), image_(image) {}

  std::string get_name() const override { return "fixed-image"; }

  void compute_block(const LayerContext& context) const override {
    const Range x = context.region.x;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      assert(y >= 0 && y < image_.size.y && x.end <= image_.size.x);
      const float* row_values = &image_.values[(size_t{1} * y * image_.size.x + x.begin) * channel_count_];
      emit_row(context, y,
               [&](std::byte* out) { std::memcpy(out, row_values, sizeof(float) * x.size() * channel_count_); });
    }
  }

 private:
  float get_operator_cost() const override { return 2 * get_vectors_per_pixel(); }

  const format::FixedImage& image_;  // the graph outlives its layers
};

class RampLayer final : public OperatorLayer {
 public:
  RampLayer(const LayerParams& params, const format::Ramp& ramp) : OperatorLayer(params, kFloatValues), ramp_(ramp) {}

  std::string get_name() const override { return "ramp"; }
  size_t get_state_bytes(int) const override { return 4 * sizeof(double) * channel_count_; }

  void initialize_state(const LayerContext& context) const override {
    const State state = get_state(context);
    for (int c = 0; c < channel_count_; ++c) {
      const format::Ramp::Plane& plane = ramp_.planes[c];
      state.offsets[c] = format::evaluate_as_double(plane.offset, context.sizes);
      state.slopes.y[c] = format::evaluate_as_double(plane.slope.y, context.sizes);
      state.slopes.x[c] = format::evaluate_as_double(plane.slope.x, context.sizes);
    }
  }

  void compute_block(const LayerContext& context) const override {
    const State state = get_state(context);
    const int channel_count = channel_count_;
    for (int y = context.region.y.begin; y < context.region.y.end; ++y) {
      for (int c = 0; c < channel_count; ++c) state.row_starts[c] = state.offsets[c] + y * state.slopes.y[c];
      emit_row(context, y, [&](std::byte* out) {
        auto* values = reinterpret_cast<float*>(out);
        for (int x = context.region.x.begin; x < context.region.x.end; ++x, values += channel_count) {
          for (int c = 0; c < channel_count; ++c)
            values[c] = static_cast<float>(state.row_starts[c] + x * state.slopes.x[c]);
        }
      });
    }
  }

 private:
  // Each has one entry per channel.
  struct State {
    double* offsets;
    format::PerAxis<double*> slopes;
    double* row_starts;
  };

  float get_operator_cost() const override { return 5 + 3 * static_cast<float>(channel_count_); }

  State get_state(const LayerContext& context) const {
    auto* storage = reinterpret_cast<double*>(context.state);
    return {storage, {storage + channel_count_, storage + 2 * channel_count_}, storage + 3 * channel_count_};
  }

  const format::Ramp& ramp_;
};

}  // namespace

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::FixedImage& image) {
  return std::make_unique<FixedImageLayer>(params, image);
}

template <>
std::unique_ptr<Layer> make_layer(const LayerParams& params, const format::Ramp& ramp) {
  return std::make_unique<RampLayer>(params, ramp);
}

}  // namespace octavo::engine
