// The quantization parameters and integer weights of one convolution, and the rewrite that installs them in a network.
#pragma once

#include "converter/calibrate/channel_split.h"

namespace octavo::calibrate {

// Residual quantization: a second 8-bit tensor holds the first one's rounding error, at a scale this much smaller.
inline constexpr int32_t kResidualScaleRatio = 8;

// Channel c is rounded to an integer multiple of scales[c], its level, and stored as the level plus zero_points[c].
struct Quantizer {
  std::vector<double> scales;
  std::vector<int32_t> zero_points;
  bool has_residual = false;
  bool is_trained = false;  // the tensor already has these parameters
  ChannelSplit split;       // empty if has_residual or is_trained is set
};

// output[o] = scale[o] * sum(weights * levels) + bias[o]
struct Layer {
  ir::Id id = 0;
  std::vector<Quantizer> inputs;
  std::vector<float> weights;  // integers in the order of ir::Conv; for a split channel, the sum over its copies
  std::vector<double> scale;
  std::vector<double> bias;

  // Whether any input has a residual or a split channel.
  bool has_extended_precision() const;
  std::vector<double> concatenate_input_scales() const;
};

// The scale of the convolution's first quantized input. The runtime requires it of all the convolution's inputs.
std::optional<float> find_trained_scale(const ir::Network& network, ir::Id id);
bool has_trained_scale(const ir::Network& network, ir::Id id, ir::Id input);
bool has_int8_inputs(const ir::Network& network, ir::Id id);

// For each input channel, the sum of its squared dequantized weights, each multiplied by output_factors[its output].
std::vector<double> sum_squared_weights(const ir::Conv& conv, const std::vector<double>& output_factors);

// Adds the node function(input, constant). `constant` has one value, or one for each channel.
ir::Id add_constant_operation(ir::Network& network, ir::Function function, ir::Id input, std::vector<double> constant);

// Adds nodes that round `input` as `quantizer` does, and return to real values. It has no residual and no split.
ir::Id add_quantize_and_dequantize(ir::Network& network, ir::Id input, const Quantizer& quantizer);

// Replaces the weights of the convolution `id` and adds its input quantizers. Layers are installed in execution order.
// passes::optimize_network() then fuses the new nodes and merges duplicates.
void install_layer(const Layer& layer, ir::Network& network, ir::Id id);

}  // namespace octavo::calibrate
