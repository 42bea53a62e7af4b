// Chooses the scales and zero points for each input of each convolution.
#pragma once

#include "converter/calibrate/layer.h"
#include "converter/calibrate/precision.h"

namespace octavo::calibrate {

// The returned layers have no weights yet. Without synthetic crops, the ranges get headroom instead.
std::vector<Layer> choose_quantizers(const ir::Network& network, const NetworkStatistics& statistics,
                                     const PrecisionPlan& plan, bool has_synthetic_crops);

}  // namespace octavo::calibrate
