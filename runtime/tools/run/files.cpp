#include "runtime/tools/run/files.h"

#include <utility>

#include "runtime/tools/common/common.h"
#include "runtime/tools/common/system.h"
#include "runtime/tools/run/jobs.h"

namespace octavo::tool {
namespace {

io::File open_standard_stream(std::FILE* stream, const std::string& name) {
  if (io::is_terminal(stream))
    throw_invalid_argument(name + " is a terminal; use a pipe, or pass a file path instead of -");
  io::File file = io::reopen_standard_stream(stream);
  if (!file) io::throw_file_error("open", name);
  return file;
}

}  // namespace

Input::Input(const std::string& input_path) : path(input_path), name(get_input_name(input_path)) {
  io::File file = path == kStandardStream ? open_standard_stream(stdin, name) : io::open_for_reading(path);
  const int first_byte = io::peek_byte(file.get(), name);
  if (first_byte == EOF) throw_invalid_argument("'" + name + "' is empty");
  // The first byte of a container may be that of an image format, as with AVI and WebP.
  format = detect_format_by_extension(path) == FileFormat::kContainer
               ? FileFormat::kContainer
               : detect_format_by_first_byte(first_byte).value_or(FileFormat::kContainer);
  if (is_image_format(format)) {
    decoder = make_decoder(format, std::move(file), name);
  } else if (format == FileFormat::kNpy) {
    array = io::open_npy(std::move(file), name);
  } else {
    video = std::move(file);
  }
}

Output::Output(const std::string& path, const std::string& stdout_extension, FileFormat input_format)
    : extension(path == kStandardStream ? stdout_extension : get_lowercase_extension(path)), format(input_format) {
  if (path != kStandardStream || !extension.empty())
    format = get_output_format(path == kStandardStream ? "stdout." + extension : path);
  if (extension.empty()) extension = format == FileFormat::kContainer ? "mkv" : "y4m";
  const std::string name = get_output_name(path);
  file = path == kStandardStream ? std::make_unique<io::AtomicFile>(open_standard_stream(stdout, name), name)
                                 : std::make_unique<io::AtomicFile>(path);
}

}  // namespace octavo::tool
