#include "runtime/tools/codecs/tiff_file.h"

#include <cerrno>
#include <cstring>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "runtime/tools/codecs/formats.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {
namespace {

// libtiff's JPEG and fax decoders report corrupt data only with these warnings, and then substitute pixels.
constexpr const char* kCorruptionWarnings[] = {"Corrupt JPEG", "Premature", "Improper JPEG strip",
                                               "Line length mismatch"};

}  // namespace

TiffFile::TiffFile(std::FILE* file, std::string path, const char* mode)
    : file_(file), path_(std::move(path)), is_writing_(mode[0] == 'w') {
  const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                             TIFFOpenOptionsFree);
  if (!options) throw std::bad_alloc();
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), handle_error, this);
  TIFFOpenOptionsSetWarningHandlerExtR(options.get(), handle_warning, this);
  const auto skip_close = [](thandle_t) { return 0; };
  require_success(handle_seek(this, 0, SEEK_SET) == 0);
  tiff_ = TIFFClientOpenExt("TIFF", mode, this, handle_read, handle_write, handle_seek, skip_close, handle_size,
                            nullptr, nullptr, options.get());
  require_success(tiff_ != nullptr);
}

TiffFile::~TiffFile() { TIFFClose(tiff_); }

void TiffFile::require_success(bool succeeded) const {
  if (succeeded && system_error_ == 0) return;
  if (system_error_ != 0) {
    errno = system_error_;
    io::throw_file_error(is_writing_ ? "write" : "read", path_);
  }
  const std::string cause = has_error() ? error_message_ : "unspecified libtiff error";
  if (is_writing_) throw_write_error(path_, cause);
  throw_read_error(path_, is_truncated_ ? kTruncatedFileMessage
                                        : cause + "; copy the file again, or save it again from an image editor");
}

void TiffFile::clear_errors() {
  error_message_[0] = '\0';
  is_truncated_ = false;
}

tmsize_t TiffFile::handle_read(thandle_t client_data, void* bytes, tmsize_t size) {
  auto& file = *static_cast<TiffFile*>(client_data);
  const auto byte_count = static_cast<tmsize_t>(std::fread(bytes, 1, size, file.file_));
  if (std::ferror(file.file_)) file.system_error_ = errno;
  if (byte_count < size) file.is_truncated_ = true;
  return byte_count;
}

tmsize_t TiffFile::handle_write(thandle_t client_data, void* bytes, tmsize_t size) {
  auto& file = *static_cast<TiffFile*>(client_data);
  const auto byte_count = static_cast<tmsize_t>(std::fwrite(bytes, 1, size, file.file_));
  if (byte_count < size) file.system_error_ = errno;
  return byte_count;
}

toff_t TiffFile::handle_seek(thandle_t client_data, toff_t offset, int origin) {
  auto& file = *static_cast<TiffFile*>(client_data);
  if (io::seek_file(file.file_, static_cast<int64_t>(offset), origin)) return io::get_file_offset(file.file_);
  if (file.is_writing_) file.system_error_ = errno;  // seeking flushes the stream's buffer
  return static_cast<toff_t>(-1);
}

toff_t TiffFile::handle_size(thandle_t client_data) {
  const toff_t position = handle_seek(client_data, 0, SEEK_CUR);
  const toff_t end = handle_seek(client_data, 0, SEEK_END);
  handle_seek(client_data, position, SEEK_SET);
  return end;
}

int TiffFile::handle_error(TIFF*, void* client_data, const char* /*module*/, const char* format, va_list arguments) {
  auto& file = *static_cast<TiffFile*>(client_data);
  if (!file.has_error()) std::vsnprintf(file.error_message_, sizeof file.error_message_, format, arguments);
  return 1;
}

int TiffFile::handle_warning(TIFF*, void* client_data, const char* /*module*/, const char* format, va_list arguments) {
  auto& file = *static_cast<TiffFile*>(client_data);
  char message[sizeof file.error_message_];
  std::vsnprintf(message, sizeof message, format, arguments);
  if (std::strstr(message, "as ExtraSamples") != nullptr) file.lacks_extra_samples_tag_ = true;
  for (const char* warning_text : kCorruptionWarnings) {
    if (!file.has_error() && std::strstr(message, warning_text) != nullptr) std::strcpy(file.error_message_, message);
  }
  return 1;
}

io::File open_temporary_file(const std::string& path) {
  io::File file(std::tmpfile());
  if (!file) io::throw_file_error("create a temporary file for", path);
  return file;
}

bool copy_remaining_bytes(std::FILE* source, std::FILE* destination) {
  std::vector<char> block(size_t{1} << 16);
  while (const size_t byte_count = std::fread(block.data(), 1, block.size(), source)) {
    if (std::fwrite(block.data(), 1, byte_count, destination) != byte_count) return false;
  }
  return !std::ferror(source) && std::fflush(destination) == 0;
}

}  // namespace octavo::tool
