// Model loading, error reporting and timing for the command-line tools.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "octavo/octavo.hpp"

namespace octavo::tool {

struct EngineOptions {
  std::string model_path;
  std::string isa;
  int32_t thread_count = 0;
  uint64_t max_memory = 0;
  std::string temporary_directory;  // empty for the default
  bool no_temporary_file = false;
  bool no_onednn = false;
};

Model load_model(const EngineOptions& options);
Context create_context(const Model& model, const EngineOptions& options);

const char* get_type_name(octavo_type type);

[[noreturn]] void throw_invalid_argument(const std::string& message);
void print_error(const std::string& program_name, const std::string& message);

// Calls `function`, and returns the message of the exception that it throws, if any.
std::optional<std::string> catch_error_message(const std::function<void()>& function);

// Calls `function` and flushes stdout. If either fails, prints the error on stderr and returns false.
bool run_and_report_error(const std::string& program_name, const std::function<void()>& function);

class Stopwatch {
 public:
  double get_elapsed_ms() const {
    return std::chrono::duration<double, std::milli>(Clock::now() - start_time_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_time_ = Clock::now();
};

}  // namespace octavo::tool
