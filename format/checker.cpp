#include "format/checker.h"

#include <cmath>
#include <cstdio>
#include <limits>

#include "format/error.h"
#include "format/text.h"

namespace octavo::format {

void Checker::throw_invalid_model(const std::string& message) const {
  const std::string prefix = operator_name_ != nullptr ? std::string(operator_name_) + " " : "";
  throw Error(ErrorKind::kInvalidModel,
              "invalid model: " + prefix + format_label(subject_kind_, subject_name_, subject_index_) + ": " + message);
}

void Checker::check_int64_range(const char* field_name, int64_t value, int64_t min_value, int64_t max_value) const {
  if (value >= min_value && value <= max_value) return;
  throw_invalid_model(std::string(field_name) + " is " + std::to_string(value) +
                      (min_value == max_value ? ", but must be " + std::to_string(min_value)
                                              : ", outside the limits of " + std::to_string(min_value) + " to " +
                                                    std::to_string(max_value)));
}

void Checker::check_divides(const char* divisor_name, int64_t divisor, const char* dividend_name,
                            int64_t dividend) const {
  if (divisor > 0 && dividend % divisor == 0) return;
  throw_invalid_model(std::string(divisor_name) + " (" + std::to_string(divisor) + ") must divide " + dividend_name +
                      " (" + std::to_string(dividend) + ")");
}

void Checker::check_float(const char* field_name, double value, bool condition, const char* requirement) const {
  if (condition) return;
  char text[32];
  std::snprintf(text, sizeof text, "%g", value);
  throw_invalid_model(std::string(field_name) + " is " + text + ", but must be " + requirement);
}

// The loop has no early exit, so that it vectorizes.
bool are_all_finite(std::span<const float> values) {
  int is_finite = 1;
  for (const float value : values) is_finite &= static_cast<int>(std::abs(value) <= std::numeric_limits<float>::max());
  return is_finite != 0;
}

}  // namespace octavo::format
