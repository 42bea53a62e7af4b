#include "runtime/tools/common/system.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>
#include <random>

#ifdef _WIN32
#include <io.h>
#include <windows.h>
// Needs windows.h first.
#include <shellapi.h>

#include "runtime/io/path.h"
#else
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace octavo::io {

void flush_standard_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) throw_file_error("write", "standard output");
}

int peek_byte(std::FILE* file, const std::string& path) {
  const int byte = std::ungetc(std::fgetc(file), file);
  if (std::ferror(file)) throw_file_error("read", path);
  return byte;
}

#ifdef _WIN32

std::vector<std::string> get_utf8_arguments(int /*argc*/, char** /*argv*/) {
  SetConsoleOutputCP(CP_UTF8);
  int argument_count = 0;
  wchar_t** wide_arguments = CommandLineToArgvW(GetCommandLineW(), &argument_count);
  std::vector<std::string> arguments;
  for (int i = 1; i < argument_count; ++i) arguments.push_back(to_utf8(wide_arguments[i]));
  LocalFree(wide_arguments);
  return arguments;
}

// The Windows C library reserves descriptors 0 to 2 itself.
void reserve_standard_streams() {}

File reopen_standard_stream(std::FILE* stream) {
  const int descriptor = _dup(_fileno(stream));
  if (descriptor < 0) return nullptr;
  _setmode(descriptor, _O_BINARY);
  return File(_fdopen(descriptor, stream == stdin ? "rb" : "wb"));
}

bool is_terminal(std::FILE* stream) { return _isatty(_fileno(stream)) != 0; }

bool is_writable(const std::string& path) { return _waccess(to_path(path).c_str(), 2) == 0; }

std::optional<FileId> get_file_id(const std::string& path) {
  // FILE_FLAG_BACKUP_SEMANTICS is required to open a directory.
  HANDLE handle = CreateFileW(to_path(path).c_str(), 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, nullptr,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  if (handle == INVALID_HANDLE_VALUE) return std::nullopt;
  BY_HANDLE_FILE_INFORMATION information{};
  const bool succeeded = GetFileInformationByHandle(handle, &information) != 0;
  CloseHandle(handle);
  const uint64_t index = uint64_t{information.nFileIndexHigh} << 32 | information.nFileIndexLow;
  if (!succeeded || index == 0) return std::nullopt;
  return FileId(information.dwVolumeSerialNumber, index);
}

// On Windows, _ftelli64() and _fseeki64() do not fail on a pipe.
int64_t get_file_offset(std::FILE* file) {
  const auto handle = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file)));
  return GetFileType(handle) == FILE_TYPE_DISK ? _ftelli64(file) : -1;
}

bool seek_file(std::FILE* file, int64_t offset, int origin) {
  return get_file_offset(file) >= 0 && _fseeki64(file, offset, origin) == 0;
}

bool sync_to_disk(std::FILE* file) { return _commit(_fileno(file)) == 0; }

#else

std::vector<std::string> get_utf8_arguments(int argc, char** argv) { return {argv + (argc > 0 ? 1 : 0), argv + argc}; }

// Each descriptor is opened with the opposite access mode, so I/O on it still fails.
void reserve_standard_streams() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

File reopen_standard_stream(std::FILE* stream) {
  const int descriptor = dup(fileno(stream));
  return File(descriptor < 0 ? nullptr : fdopen(descriptor, stream == stdin ? "rb" : "wb"));
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

bool is_writable(const std::string& path) { return access(path.c_str(), W_OK) == 0; }

std::optional<FileId> get_file_id(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || status.st_ino == 0) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

int64_t get_file_offset(std::FILE* file) { return ftello(file); }

bool seek_file(std::FILE* file, int64_t offset, int origin) { return fseeko(file, offset, origin) == 0; }

// Some network file systems cannot sync.
bool sync_to_disk(std::FILE* file) { return fsync(fileno(file)) == 0 || errno == EINVAL || errno == ENOTSUP; }

#endif

void* load_module_function(const char* module_name, const char* symbol, std::string& error_message) {
#ifdef _WIN32
  const HMODULE module = LoadLibraryA(module_name);
  void* function = module != nullptr ? reinterpret_cast<void*>(GetProcAddress(module, symbol)) : nullptr;
  if (function == nullptr) error_message = std::string(module_name) + ": error " + std::to_string(GetLastError());
#else
  void* module = dlopen(module_name, RTLD_LAZY | RTLD_LOCAL);
  void* function = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (function == nullptr) error_message = dlerror();
#endif
  return function;
}

std::string get_large_file_temporary_directory() {
#ifdef _WIN32
  std::error_code ignored_error;
  return to_utf8(std::filesystem::temp_directory_path(ignored_error));
#else
  const char* directory = std::getenv("TMPDIR");
  return directory != nullptr && *directory != '\0' ? directory : "/var/tmp";
#endif
}

File create_anonymous_file(const std::string& directory) {
#ifdef _WIN32
  std::random_device random_device;
  const std::string name = "/octavo-" + std::to_string(random_device()) + std::to_string(random_device());
  File file = open_file(directory + name, "w+bD");  // D deletes the file when it is closed
#else
  std::string path = directory + "/octavo-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) return nullptr;
  unlink(path.c_str());
  File file(fdopen(descriptor, "w+b"));
  if (!file) close(descriptor);
#endif
  if (file) std::setvbuf(file.get(), nullptr, _IONBF, 0);
  return file;
}

void raise_heap_trim_threshold() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 16 << 20);
#endif
}

void start_writeback([[maybe_unused]] std::FILE* file) {
#ifdef __linux__
  sync_file_range(fileno(file), 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
}

}  // namespace octavo::io
