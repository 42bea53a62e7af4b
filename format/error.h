// The exception type of the library, the converter and the tools.
#pragma once

#include <stdexcept>
#include <string>

namespace octavo {

enum class ErrorKind {
  kInvalidArgument,  // an invalid size, channel count or pointer
  kInvalidModel,     // not a model, corrupt, or exceeds a limit
  kUnsupported,      // valid, but unsupported by this version or processor
  kOutOfMemory,      // the memory budget is too small, or an allocation failed
  kIo,
  kCancelled,
};

// The only exception that Octavo throws internally. The message names the cause and the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace octavo
