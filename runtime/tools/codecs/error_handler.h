// Converts the fatal errors of libpng and libjpeg to exceptions.
#pragma once

#include <csetjmp>
#include <cstdio>
#include <string>
#include <utility>

#include "format/error.h"
#include "runtime/io/input_file.h"

namespace octavo::tool {

// Both libraries require an error callback that never returns, and exceptions cannot safely unwind C frames. The
// callback therefore calls raise_error(), which longjmps to run_guarded(), which throws.
class SetjmpErrorHandler {
 public:
  // `action` is "read" or "write". `file` is null if the library operates on memory.
  SetjmpErrorHandler(const char* action, std::string path, std::FILE* file)
      : action_(action), path_(std::move(path)), file_(file) {}

  // longjmp skips destructors, so `function` must have no live object with a destructor during a library call.
  template <class Function>
  void run_guarded(Function function) {
    if (setjmp(jump_buffer_) != 0) throw_error();
    function();
  }

  [[noreturn]] void raise_error(const char* message, const char* remedy = "") {
    std::snprintf(message_, sizeof message_, "%s%s", message, remedy);
    std::longjmp(jump_buffer_, 1);
  }

  const std::string& path() const { return path_; }
  std::FILE* file() const { return file_; }

 private:
  [[noreturn]] void throw_error() const {
    if (file_ != nullptr && std::ferror(file_)) io::throw_file_error(action_, path_);
    throw Error(ErrorKind::kIo, std::string("cannot ") + action_ + " '" + path_ + "': " + message_);
  }

  const char* action_;
  std::string path_;
  std::FILE* file_;
  std::jmp_buf jump_buffer_{};
  char message_[400]{};
};

}  // namespace octavo::tool
