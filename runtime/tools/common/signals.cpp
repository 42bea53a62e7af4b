#include "runtime/tools/common/signals.h"

#include <fcntl.h>

#include <atomic>
#include <csignal>
#include <cstdint>

#include "runtime/io/path.h"

#ifdef _WIN32
#include <io.h>
#include <sys/stat.h>
#include <windows.h>
#else
#include <pthread.h>
#include <unistd.h>
#endif

namespace octavo::io {
namespace {

using PathList = std::list<std::filesystem::path>;

// A signal handler may run on any thread and cannot lock a mutex, so a spin lock guards the list. Its owner blocks
// signals and does not allocate, so the handler cannot deadlock. The handler never unlocks, so no file is created
// later.
PathList temporary_paths;
std::atomic_flag path_list_lock_flag;

void lock_path_list() {
  while (path_list_lock_flag.test_and_set()) continue;
}

#ifdef _WIN32

constexpr int kTerminationSignals[] = {SIGINT, SIGTERM, SIGBREAK};

// Windows runs the handler on a separate thread, so nothing has to be blocked.
struct ScopedSignalBlock {};

void remove_path(const std::filesystem::path& path) {
  if (!DeleteFileW(path.c_str())) RemoveDirectoryW(path.c_str());
}

// _wopen() sets errno if creation fails, but lacks FILE_SHARE_DELETE, which the handler needs to delete an open file.
int create_descriptor(const std::filesystem::path& path) {
  const int descriptor = _wopen(path.c_str(), _O_CREAT | _O_EXCL | _O_WRONLY, _S_IWRITE);
  if (descriptor < 0) return descriptor;
  _close(descriptor);
  const HANDLE handle = CreateFileW(path.c_str(), GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_DELETE, nullptr,
                                    OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, nullptr);
  return _open_osfhandle(reinterpret_cast<intptr_t>(handle), _O_WRONLY | _O_BINARY);
}

std::FILE* open_descriptor_stream(int descriptor) { return _fdopen(descriptor, "wb"); }

#else

constexpr int kTerminationSignals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU};

sigset_t make_termination_signal_set() {
  sigset_t signal_set;
  sigemptyset(&signal_set);
  for (const int signal_number : kTerminationSignals) sigaddset(&signal_set, signal_number);
  return signal_set;
}

class ScopedSignalBlock {
 public:
  ScopedSignalBlock() {
    const sigset_t termination_signals = make_termination_signal_set();
    pthread_sigmask(SIG_BLOCK, &termination_signals, &previous_mask_);
  }
  ~ScopedSignalBlock() { pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr); }

 private:
  sigset_t previous_mask_;
};

void remove_path(const std::filesystem::path& path) {
  if (unlink(path.c_str()) != 0) rmdir(path.c_str());
}

int create_descriptor(const std::filesystem::path& path) {
  return open(path.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
}

std::FILE* open_descriptor_stream(int descriptor) { return fdopen(descriptor, "wb"); }

#endif

class PathListLock : ScopedSignalBlock {
 public:
  PathListLock() { lock_path_list(); }
  ~PathListLock() { path_list_lock_flag.clear(); }
  PathListLock(const PathListLock&) = delete;
  PathListLock& operator=(const PathListLock&) = delete;
};

void handle_termination_signal(int signal_number) {
  lock_path_list();
  for (const std::filesystem::path& path : temporary_paths) remove_path(path);
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
#ifndef _WIN32
  sigset_t signal_set;
  sigemptyset(&signal_set);
  sigaddset(&signal_set, signal_number);
  pthread_sigmask(SIG_UNBLOCK, &signal_set, nullptr);
  _exit(128 + signal_number);  // PID 1, as in a container, ignores signals that have the default action
#endif
}

}  // namespace

void install_cleanup_signal_handlers() {
#ifdef _WIN32
  for (const int signal_number : kTerminationSignals) std::signal(signal_number, handle_termination_signal);
#else
  for (const int signal_number : kTerminationSignals) {
    struct sigaction action {};
    sigaction(signal_number, nullptr, &action);
    // nohup ignores SIGHUP, and a shell ignores SIGINT for background jobs.
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_handler = handle_termination_signal;
    action.sa_mask = make_termination_signal_set();
    sigaction(signal_number, &action, nullptr);
  }
  std::signal(SIGXFSZ, SIG_IGN);  // write() then fails with EFBIG at the file size limit
#endif
}

TemporaryPath::TemporaryPath(const std::string& path) {
  PathList node{to_path(path)};
  entry_ = node.begin();
  const PathListLock lock;
  temporary_paths.splice(temporary_paths.begin(), node);
}

TemporaryPath::~TemporaryPath() {
  remove_path(*entry_);
  PathList node;
  const PathListLock lock;
  node.splice(node.begin(), temporary_paths, entry_);
}

File TemporaryPath::create_file() const {
  const int descriptor = [&] {
    const PathListLock lock;
    return create_descriptor(*entry_);
  }();
  return File(descriptor < 0 ? nullptr : open_descriptor_stream(descriptor));
}

}  // namespace octavo::io
