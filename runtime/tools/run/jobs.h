// Expands the paths on the command line into a list of jobs.
#pragma once

#include <string>
#include <vector>

#include "octavo/octavo.h"
#include "runtime/tools/common/file_format.h"

namespace octavo::tool {

// The path that denotes stdin or stdout.
inline constexpr const char* kStandardStream = "-";

// One file for each input and output of the model.
struct Job {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string stdout_extension;  // empty for the format of the first input
};

// Return the name of `path` for messages.
std::string get_input_name(const std::string& path);
std::string get_output_name(const std::string& path);

// Selects the format by extension. Throws an Error for an unknown extension.
FileFormat get_output_format(const std::string& path);

struct JobList {
  std::vector<Job> jobs;
  std::vector<std::string> skipped_paths;  // the entries of input directories that are not supported images
  std::vector<std::string> conflicts;      // an error message for each input whose output path an earlier job has
};

// An input directory expands to its images. If the only output is a directory, each input becomes a job whose output
// has the same file name, with `extension` unless that is empty. Throws an Error if any output would replace the model,
// an input or another output of its job.
JobList list_jobs(const Job& paths, const std::string& extension, const std::string& model_path,
                  const octavo_model_info& model_info);

std::string describe_overwrite(const std::string& output, const std::string& overwritten_description);

// Outputs are renamed atomically, so an existing one is complete. An empty file, as a shell redirection creates, counts
// as missing.
bool has_all_outputs(const Job& job);

}  // namespace octavo::tool
