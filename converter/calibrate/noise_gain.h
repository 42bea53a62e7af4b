// Estimates from the weights how much noise in each channel of each tensor is amplified on its way to the outputs.
#pragma once

#include "converter/ir/network.h"

namespace octavo::calibrate {

// For each node and channel, the squared output error caused by white noise of variance 1. It is backpropagation of
// squared derivatives that ignores correlations and the values of the activations, so it only ranks nearby channels.
std::vector<std::vector<double>> estimate_noise_gains(const ir::Network& network);

}  // namespace octavo::calibrate
