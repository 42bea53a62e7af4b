// The open input and output files of a job.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/tools/codecs/codec.h"
#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/common/npy.h"

namespace octavo::tool {

// Reads only the header. The format is detected from the content, as downloaded files often have the wrong extension.
// A file of any other format counts as a video container, which only FFmpeg can identify.
struct Input {
  explicit Input(const std::string& input_path);

  std::string path;
  std::string name;  // for messages
  FileFormat format;
  std::unique_ptr<Decoder> decoder;  // exactly one of decoder, array and video is set
  std::optional<io::LazyArray> array;
  io::File video;
};

struct Output {
  // Standard output has the format of `stdout_extension`, or `input_format` if that is empty.
  Output(const std::string& path, const std::string& stdout_extension, FileFormat input_format);

  std::string extension;  // in lower case, without the dot
  FileFormat format;
  std::unique_ptr<io::AtomicFile> file;
};

}  // namespace octavo::tool
