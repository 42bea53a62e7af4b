// Sensitivity analysis: how much the quantization of each layer's input changes the outputs.
#pragma once

#include "converter/calibrate/statistics.h"

namespace octavo::calibrate {

// Sets channel_errors in statistics.candidates. `crops` has one batch for each input.
void measure_sensitivities(const ir::Network& network, const std::vector<Batch>& crops, const Workload& workload,
                           int32_t thread_count, const ProgressCallback& progress, NetworkStatistics& statistics);

}  // namespace octavo::calibrate
