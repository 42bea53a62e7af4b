// Checks that throw kInvalidModel with the name of the graph element being validated. Internal to format/.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "format/size.h"

namespace octavo::format {

class Checker {
 public:
  // Sets the element that error messages name. `subject_kind` is "node", "tensor" and so on.
  void set_subject(const char* subject_kind, std::string_view name, size_t index) {
    subject_kind_ = subject_kind;
    subject_name_ = name;
    subject_index_ = index;
    operator_name_ = nullptr;
  }
  // Adds the operator to the messages about the current subject.
  void set_operator_name(const char* operator_name) { operator_name_ = operator_name; }

  [[noreturn]] void throw_invalid_model(const std::string& message) const;
  void check_condition(bool condition, const char* message) const {
    if (!condition) throw_invalid_model(message);
  }
  template <class T>
  void check_in_range(const char* field_name, T value, int64_t min_value, int64_t max_value) const {
    check_int64_range(field_name, static_cast<int64_t>(value), min_value, max_value);
  }
  void check_in_range(const char* field_name, Size value, int64_t min_value, int64_t max_value) const {
    check_int64_range(field_name, value.y, min_value, max_value);
    check_int64_range(field_name, value.x, min_value, max_value);
  }
  void check_count(const char* field_name, size_t count, int64_t expected) const {
    check_in_range(field_name, count, expected, expected);
  }
  template <class Enum>
  void check_enum(const char* field_name, Enum value, Enum last_enumerator) const {
    check_in_range(field_name, value, 0, static_cast<int64_t>(last_enumerator));
  }
  // Checks that `divisor` is positive and divides `dividend`.
  void check_divides(const char* divisor_name, int64_t divisor, const char* dividend_name, int64_t dividend) const;
  // Checks a float field. `requirement` states `condition` in words, such as "positive".
  void check_float(const char* field_name, double value, bool condition, const char* requirement) const;

 protected:
  size_t get_subject_index() const { return subject_index_; }

 private:
  void check_int64_range(const char* field_name, int64_t value, int64_t min_value, int64_t max_value) const;

  const char* subject_kind_ = "";
  std::string_view subject_name_;
  size_t subject_index_ = 0;
  const char* operator_name_ = nullptr;
};

bool are_all_finite(std::span<const float> values);

}  // namespace octavo::format
