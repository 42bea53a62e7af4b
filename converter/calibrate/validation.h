// Compares the int8 network with the float one on images that calibration has not seen.
#pragma once

#include "converter/calibrate/dataset.h"
#include "converter/calibrate/evaluator.h"
#include "converter/calibrate/outputs.h"
#include "converter/calibrate/score.h"

namespace octavo::calibrate {

// Excludes the generated images on which the float network is implausible.
Score score_case(const ValidationCase& validation_case, const Examples& examples, const OutputMetric& metric,
                 const Evaluator::Runner& float_network, const Evaluator::Runner& int8_network);

}  // namespace octavo::calibrate
