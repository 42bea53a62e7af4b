// --report: one self-contained page with the scores, and the float and int8 images of the worst cases.
#pragma once

#include "converter/calibrate/calibrate.h"

namespace octavo::converter {

std::string render_html_report(const std::string& model_name, const calibrate::Calibration& calibration);

}  // namespace octavo::converter
