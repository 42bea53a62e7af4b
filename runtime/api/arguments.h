// Validates the arguments of API calls. Each function throws an Error of kind kInvalidArgument on failure.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "format/error.h"

namespace octavo::api {

[[noreturn]] inline void throw_invalid_argument(const std::string& message) {
  throw Error(ErrorKind::kInvalidArgument, message);
}

template <class T>
T& require_non_null(T* pointer, const char* name) {
  if (pointer == nullptr) throw_invalid_argument(std::string("the argument '") + name + "' is null");
  return *pointer;
}

template <class T>
const T& get_checked_element(const std::vector<T>& elements, size_t index, const char* description) {
  if (index >= elements.size()) {
    throw_invalid_argument(std::string("there is no ") + description + " " + std::to_string(index) +
                           "; the model has " + std::to_string(elements.size()));
  }
  return elements[index];
}

// Returns the caller's array as a span, after checking that it has one element per model input or output.
template <class T>
std::span<T> make_port_span(T* elements, size_t count, size_t expected_count, const char* name) {
  if (count != expected_count) {
    throw_invalid_argument(std::string("the number of ") + name + " is " + std::to_string(count) +
                           ", but the model has " + std::to_string(expected_count));
  }
  return {&require_non_null(elements, name), count};
}

}  // namespace octavo::api
