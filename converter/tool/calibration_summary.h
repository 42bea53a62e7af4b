// The part of octavo-convert's summary that describes calibration.
#pragma once

#include "converter/tool/calibration.h"
#include "runtime/tools/common/json.h"

namespace octavo::converter {

// Without `verbose`, the number of lines does not depend on the model or the examples.
void print_calibration(const CalibrationResult& result, bool verbose);
tool::Json describe_calibration(const CalibrationResult& result);

}  // namespace octavo::converter
