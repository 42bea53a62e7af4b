// Checks the kind and message of an expected Error.
#pragma once

#include <doctest/doctest.h>

#include <string>

#include "format/error.h"

namespace octavo::format {

template <class Action>
void check_throws_error(ErrorKind kind, const std::string& expected_message, Action action) {
  try {
    action();
    FAIL_CHECK("no error was thrown; expected: ", expected_message);
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.kind() == kind);
    CHECK_MESSAGE(message.find(expected_message) != std::string::npos, expected_message);
  }
}

}  // namespace octavo::format
