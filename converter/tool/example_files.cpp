#include "converter/tool/example_files.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

#include "converter/source/attributes.h"
#include "runtime/io/path.h"
#include "runtime/tools/codecs/image_files.h"
#include "runtime/tools/common/common.h"
#include "runtime/tools/common/worker_pool.h"

namespace octavo::converter {
namespace {

namespace fs = std::filesystem;
using source::quote_name;
using Paths = std::vector<std::string>;

constexpr size_t kMaxFileCount = 1000;
constexpr int32_t kMaxDecodeThreadCount = 8;  // each has one decoded file in memory

// Returns how many files were appended.
size_t append_directory(const fs::path& directory, Paths& paths) {
  Paths files = tool::list_images(io::to_utf8(directory));
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const std::string name = io::to_utf8(entry.path().filename());
    if (is_array_file(name) && !name.starts_with('.')) files.push_back(io::to_utf8(entry.path()));
  }
  std::sort(files.begin(), files.end());
  files.erase(std::unique(files.begin(), files.end()), files.end());
  paths.insert(paths.end(), files.begin(), files.end());
  return files.size();
}

std::vector<Paths> select_file_lists(const ExampleFiles& files, size_t input_count, std::vector<std::string>& notes) {
  if (files.per_input_paths.empty()) return {files.shared_paths};
  if (!files.shared_paths.empty() && (input_count == 1 || files.per_input_paths.size() != input_count)) {
    notes.emplace_back("--calibrate ignored the numbered subdirectories, and used the files next to them");
    return {files.shared_paths};
  }
  if (files.per_input_paths.size() != input_count) {
    tool::throw_invalid_argument("the directory to calibrate on has " + std::to_string(files.per_input_paths.size()) +
                                 " numbered subdirectories, but the model has " + std::to_string(input_count) +
                                 " input(s); there must be one for each");
  }
  for (size_t input_index = 0; input_index < input_count; ++input_index) {
    if (!files.per_input_paths[input_index].empty()) continue;
    tool::throw_invalid_argument("the subdirectory " + std::to_string(input_index) +
                                 " contains no images or .npy files to calibrate on");
  }
  if (!files.shared_paths.empty()) {
    notes.emplace_back("--calibrate used the numbered subdirectories, and ignored the files next to them");
  }
  return files.per_input_paths;
}

bool is_blank(const tool::ImageBuffer& image) {
  const size_t pixel_bytes = image.header().get_pixel_bytes();
  const size_t byte_count = image.header().get_row_bytes() * image.header().size.height;
  return std::memcmp(image.get_row(0), image.get_row(0) + pixel_bytes, byte_count - pixel_bytes) == 0;
}

// A blank file is valid in one of several inputs, as an empty mask is.
std::optional<std::string> find_skip_reason(const std::string& path, bool may_be_blank) {
  return tool::catch_error_message([&] {
    if (is_array_file(path)) {
      io::read_npy(path);
    } else if (is_blank(tool::read_image(path)) && !may_be_blank) {
      tool::throw_invalid_argument(quote_name(path) + " is blank: all its pixels are equal");
    }
  });
}

}  // namespace

ExampleFiles list_examples(const std::vector<std::string>& paths) {
  ExampleFiles files;
  for (const std::string& path_text : paths) {
    const fs::path path = io::to_path(path_text);
    if (!fs::is_directory(path)) {
      io::open_for_reading(path_text);
      files.shared_paths.push_back(path_text);
      continue;
    }
    size_t file_count = append_directory(path, files.shared_paths);
    for (size_t input_index = 0; fs::is_directory(path / std::to_string(input_index)); ++input_index) {
      files.per_input_paths.resize(std::max(files.per_input_paths.size(), input_index + 1));
      file_count += append_directory(path / std::to_string(input_index), files.per_input_paths[input_index]);
    }
    if (file_count == 0) {
      tool::throw_invalid_argument(
          quote_name(path_text) +
          " contains no images or .npy files to calibrate on (subdirectories are not searched)");
    }
  }
  return files;
}

SelectedExamples select_examples(const ExampleFiles& files, size_t input_count, int32_t thread_count,
                                 std::vector<std::string>& notes) {
  if (files.shared_paths.empty() && files.per_input_paths.empty()) return {};
  const std::vector<Paths> path_lists = select_file_lists(files, input_count, notes);
  SelectedExamples selected_examples{std::vector<Paths>(path_lists.size())};
  // Lists of equal length are paired file by file, so the same indices are skipped in all of them.
  std::map<size_t, std::vector<size_t>> inputs_by_length;
  for (size_t input_index = 0; input_index < path_lists.size(); ++input_index)
    inputs_by_length[path_lists[input_index].size()].push_back(input_index);
  for (const auto& entry : inputs_by_length) {
    const size_t list_length = entry.first;
    const std::vector<size_t>& input_indices = entry.second;
    const size_t file_count = inputs_by_length.size() == 1 ? std::min(list_length, kMaxFileCount) : list_length;
    if (file_count < list_length) {
      notes.push_back("--calibrate read " + std::to_string(file_count) + " evenly spaced files of " +
                      std::to_string(list_length));
    }
    const auto get_path = [&](size_t input_index, size_t file_index) {
      return path_lists[input_index][file_index * list_length / file_count];
    };
    std::vector<std::optional<SkippedFile>> skipped_files(file_count);
    tool::parallel_for(std::min(thread_count, kMaxDecodeThreadCount), file_count, [&](size_t file_index) {
      for (const size_t input_index : input_indices) {
        const std::string path = get_path(input_index, file_index);
        if (const auto reason = find_skip_reason(path, path_lists.size() > 1))
          skipped_files[file_index] = {path, *reason};
      }
    });
    for (size_t file_index = 0; file_index < file_count; ++file_index) {
      if (skipped_files[file_index]) {
        selected_examples.skipped_files.push_back(*skipped_files[file_index]);
        continue;
      }
      for (const size_t input_index : input_indices)
        selected_examples.path_lists[input_index].push_back(get_path(input_index, file_index));
    }
    if (selected_examples.path_lists[input_indices[0]].empty()) {
      tool::throw_invalid_argument("none of the files to calibrate on is usable. The last: " +
                                   selected_examples.skipped_files.back().reason);
    }
  }
  return selected_examples;
}

}  // namespace octavo::converter
