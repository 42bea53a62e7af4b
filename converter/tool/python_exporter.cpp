#include "converter/tool/python_exporter.h"

#include <algorithm>
#include <atomic>
#include <cassert>
#include <csignal>
#include <cstdlib>
#include <map>
#include <random>

#include "converter/source/attributes.h"
#include "converter/source/limits.h"
#include "format/text.h"
#include "runtime/io/input_file.h"
#include "runtime/io/path.h"
#include "runtime/tools/common/signals.h"

#ifdef _WIN32
#include <process.h>
#else
#include <spawn.h>
#include <sys/wait.h>
extern char** environ;  // NOLINT(readability-redundant-declaration): only glibc declares it
#endif

namespace octavo::converter {
namespace {

namespace fs = std::filesystem;
using source::quote_name;

std::string create_private_directory() {
  std::random_device random_device;
  fs::path path;
  do {
    path = fs::temp_directory_path() / ("octavo-convert-" + std::to_string(random_device()));
  } while (!fs::create_directory(path));
  fs::permissions(path, fs::perms::owner_all);
  return io::to_utf8(path);
}

std::string get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

#ifdef _WIN32
constexpr const char* kDefaultPython = "python";
[[maybe_unused]] constexpr const char* kPathSeparator = ";";

void set_environment_variable(const char* name, const std::string& value) { _putenv_s(name, value.c_str()); }

// Windows delivers a console's Ctrl-C to the exporter too.
struct DeferredTermination {};

// Returns the exit code, or -1 if the program could not be started. Windows concatenates the arguments, so each is
// quoted; a path cannot contain a quotation mark.
int run_program(const std::vector<std::string>& arguments) {
  std::vector<std::wstring> quoted_arguments;
  for (const std::string& argument : arguments) {
    quoted_arguments.push_back(L'"' + io::to_path(argument).wstring() + L'"');
  }
  std::vector<const wchar_t*> argument_pointers;
  for (const std::wstring& argument : quoted_arguments) argument_pointers.push_back(argument.c_str());
  argument_pointers.push_back(nullptr);
  return static_cast<int>(_wspawnvp(_P_WAIT, io::to_path(arguments[0]).c_str(), argument_pointers.data()));
}
#else
constexpr const char* kDefaultPython = "python3";
[[maybe_unused]] constexpr const char* kPathSeparator = ":";

void set_environment_variable(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

std::atomic<int> received_signal = 0;
std::atomic<pid_t> child_process_group = 0;

void kill_child_processes() {
  if (const pid_t group = child_process_group; group != 0) kill(-group, SIGKILL);
}

// While this exists, a termination signal only kills the child processes. The destructor raises it again, so that
// their temporary files can be removed first, which a signal handler cannot do.
class DeferredTermination {
 public:
  DeferredTermination() {
    struct sigaction action {};
    action.sa_flags = SA_RESTART;
    action.sa_handler = [](int signal_number) {
      received_signal = signal_number;
      kill_child_processes();
    };
    for (const int signal_number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) {
      sigaction(signal_number, nullptr, &previous_actions_[signal_number]);
      if (previous_actions_[signal_number].sa_handler != SIG_IGN) sigaction(signal_number, &action, nullptr);
    }
  }
  ~DeferredTermination() {
    for (const auto& [signal_number, action] : previous_actions_) sigaction(signal_number, &action, nullptr);
    if (received_signal != 0) std::raise(received_signal);
  }
  DeferredTermination(const DeferredTermination&) = delete;
  DeferredTermination& operator=(const DeferredTermination&) = delete;

 private:
  std::map<int, struct sigaction> previous_actions_;
};

// Returns the exit code, or -1 if the program could not be started. The child gets its own process group, since
// OCTAVO_PYTHON may be a wrapper script that spawns the interpreter.
int run_program(std::vector<std::string> arguments) {
  assert(!arguments.empty() && child_process_group == 0);
  std::vector<char*> argument_pointers(arguments.size() + 1);
  std::transform(arguments.begin(), arguments.end(), argument_pointers.begin(),
                 [](std::string& text) { return text.data(); });
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  // Outside the terminal's foreground group, `stty tostop` would otherwise suspend it at its first message.
  const auto previous_handler = std::signal(SIGTTOU, SIG_IGN);
  pid_t child_pid = 0;
  const int spawn_error =
      posix_spawnp(&child_pid, argument_pointers[0], nullptr, &attributes, argument_pointers.data(), environ);
  std::signal(SIGTTOU, previous_handler);
  posix_spawnattr_destroy(&attributes);
  if (spawn_error != 0) return -1;
  child_process_group = child_pid;
  if (received_signal != 0) kill_child_processes();
  int status = 0;
  const bool has_exited = waitpid(child_pid, &status, 0) == child_pid;
  child_process_group = 0;
  if (!has_exited) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
#endif

// A temporary directory for the exported model, which is also the TMPDIR of the child processes.
class ExportDirectory {
 public:
  ExportDirectory()
      : directory_(create_private_directory()), model_path_(io::to_utf8(directory_.path() / "model.onnx")) {
    set_environment_variable("TMPDIR", io::to_utf8(directory_.path()));
  }
  ~ExportDirectory() {
    set_environment_variable("TMPDIR", io::to_utf8(directory_.path().parent_path()));
    std::error_code ignored_error;
    fs::remove_all(directory_.path(), ignored_error);
  }

  std::string get_model_path() const { return io::to_utf8(model_path_.path()); }

 private:
  io::TemporaryPath directory_;
  io::TemporaryPath model_path_;
};

}  // namespace

std::vector<uint8_t> export_with_python(const std::string& path, format::Size size) {
  io::open_for_reading(path);
#ifdef OCTAVO_PYTHON_SOURCES
  if (fs::exists(io::to_path(OCTAVO_PYTHON_SOURCES))) {
    const std::string existing_path = get_environment_variable("PYTHONPATH");
    set_environment_variable("PYTHONPATH",
                             OCTAVO_PYTHON_SOURCES + (existing_path.empty() ? "" : kPathSeparator + existing_path));
  }
#endif
  set_environment_variable("PYTHONSAFEPATH",
                           "1");  // never import from the working directory, which may contain untrusted downloads
  const std::string python =
      get_environment_variable("OCTAVO_PYTHON").empty() ? kDefaultPython : get_environment_variable("OCTAVO_PYTHON");
  [[maybe_unused]] const DeferredTermination deferred_termination;
  const ExportDirectory directory;
  const std::string exported_path = directory.get_model_path();
  std::vector<std::string> command{python, "-m", "octavo.export", io::to_utf8(fs::absolute(io::to_path(path))),
                                   exported_path};
  if (size != format::Size{}) command.insert(command.end(), {"--size", format::format_size(size)});
  const int exit_code = run_program(command);
  if (exit_code < 0) {
    source::throw_unsupported("PyTorch files are read by Python, and " + quote_name(python) +
                              " could not be started; set OCTAVO_PYTHON to a Python that has torch, onnx and octavo");
  }
  if (exit_code != 0) {
    source::throw_unsupported(quote_name(python) +
                              " could not export the model, for the reason above (OCTAVO_PYTHON chooses the Python)");
  }
  return io::read_file(exported_path, source::kMaxFileBytes);
}

}  // namespace octavo::converter
