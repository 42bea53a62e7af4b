// Computes the integer weights, scales and biases of a layer.
#pragma once

#include "converter/calibrate/image.h"
#include "converter/calibrate/layer.h"

namespace octavo::calibrate {

// Which output pixels a layer is fitted on.
struct Sampling {
  size_t max_count = 0;
  std::vector<double> crop_weights;  // the relative sample count of each crop
};

// The value for Sampling::max_count that bounds the time for a large network.
size_t compute_max_sample_count(const ir::Network& network, const std::vector<Layer>& layers);

// For a convolution whose weights were quantized in training.
void copy_trained_weights(const ir::Conv& conv, Layer& layer);

// `inputs` come from the preceding int8 layers, and `expected` is the float network's output. So each layer compensates
// for the linear part of the preceding layers' error.
void fit_weights(const ir::Conv& conv, const std::vector<Batch>& inputs, const Batch& expected,
                 const Sampling& sampling, int32_t thread_count, Layer& layer);

}  // namespace octavo::calibrate
