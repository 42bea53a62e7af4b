// Progress reports of the calibration stages.
#pragma once

#include <functional>

namespace octavo::calibrate {

// Receives the completed fraction of the work, from any thread.
using ProgressCallback = std::function<void(double)>;

}  // namespace octavo::calibrate
