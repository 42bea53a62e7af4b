// Finds the images and arrays that --calibrate names, and skips those that cannot be used.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace octavo::converter {

struct ExampleFiles {
  std::vector<std::string> shared_paths;                  // for all inputs
  std::vector<std::vector<std::string>> per_input_paths;  // from the subdirectories 0, 1, ...
};

// Each path is a file or a directory. Opens no file in a directory.
ExampleFiles list_examples(const std::vector<std::string>& paths);

struct SkippedFile {
  std::string path;
  std::string reason;  // names the path
};

struct SelectedExamples {
  std::vector<std::vector<std::string>> path_lists;  // one for all inputs, one for each, or none without any files
  std::vector<SkippedFile> skipped_files;
};

// Decodes each file once. Appends to `notes` which of `files` do not apply to a model with `input_count` inputs.
SelectedExamples select_examples(const ExampleFiles& files, size_t input_count, int32_t thread_count,
                                 std::vector<std::string>& notes);

inline bool is_array_file(const std::string& path) { return path.ends_with(".npy"); }

}  // namespace octavo::converter
