// Temporary files that are removed when a signal terminates the process.
#pragma once

#include <filesystem>
#include <list>
#include <string>

#include "runtime/io/input_file.h"

namespace octavo::io {

// Makes termination signals remove every TemporaryPath. The handler then raises the signal again, because a shell
// aborts its loop only if the child was terminated by the signal.
void install_cleanup_signal_handlers();

// Removes a file or an empty directory on destruction or on a termination signal. Paths are removed in reverse order of
// construction, so register a directory before the files in it.
class TemporaryPath {
 public:
  explicit TemporaryPath(const std::string& path);
  ~TemporaryPath();
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;

  const std::filesystem::path& path() const { return *entry_; }

  // Opens the file for writing. Returns null and sets errno if the path exists or cannot be created.
  File create_file() const;

 private:
  std::list<std::filesystem::path>::iterator entry_;
};

}  // namespace octavo::io
