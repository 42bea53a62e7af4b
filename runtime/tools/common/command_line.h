// Command-line parsing shared by the tools. CLI11 is slow to compile, so only their main files include this.
#pragma once

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/tools/common/common.h"
#include "runtime/tools/common/signals.h"
#include "runtime/tools/common/system.h"

namespace octavo::tool {

// CLI11 alone would wrap a negative size, saturate a huge one and parse 010 as octal; the library treats 0 as no limit.
// Returns an error message, or "" if `text` is valid.
inline std::string validate_memory_size(const std::string& text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number > 0 && text[0] != '0' ? "" : "expected a positive size, such as 64M";
}

inline void add_engine_options(CLI::App& app, EngineOptions& options) {
  app.set_version_flag("--version", octavo_version());
  app.add_option("MODEL", options.model_path, "A model written by octavo-convert")->required();
  app.add_option("--threads", options.thread_count, "Threads to use (default: all that are allowed)");
  app.add_option("--isa", options.isa, "Instruction set, such as portable or avx2 (default: the best available)");
  app.add_option("--max-memory", options.max_memory, "Hard limit on working memory, such as 64M")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->transform(CLI::Validator(validate_memory_size, ""))  // transforms run last to first
      ->type_name("SIZE");
  auto* directory_option =
      app.add_option("--temp-directory", options.temporary_directory,
                     "For tensors that do not fit in memory (default: $TMPDIR or /var/tmp; %TEMP% on Windows)")
          ->type_name("DIRECTORY");
  app.add_flag("--no-temp-file", options.no_temporary_file, "Recompute those tensors instead, however slow that is")
      ->excludes(directory_option);
  app.add_flag("--no-onednn", options.no_onednn, "Use Octavo's own kernels for every layer");
}

// Every tool calls this first. Returns an exit code if the program should exit.
inline std::optional<int> parse_command_line(CLI::App& app, int argc, char** argv) {
  io::reserve_standard_streams();
  io::install_cleanup_signal_handlers();
  std::vector<std::string> arguments = io::get_utf8_arguments(argc, argv);
  std::reverse(arguments.begin(), arguments.end());
  app.allow_windows_style_options(false);  // a Windows path may start with a slash too
  try {
    app.parse(arguments);
    return std::nullopt;
  } catch (const CLI::Success& help_or_version) {
    return run_and_report_error(app.get_name(), [&] { app.exit(help_or_version); }) ? 0 : 1;
  } catch (const CLI::ParseError& error) {
    print_error(app.get_name(), std::string(error.what()) + "; see --help");
    return 2;
  }
}

}  // namespace octavo::tool
