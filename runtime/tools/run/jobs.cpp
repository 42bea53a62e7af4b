#include "runtime/tools/run/jobs.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/io/path.h"
#include "runtime/tools/codecs/image_files.h"
#include "runtime/tools/common/atomic_file.h"
#include "runtime/tools/common/common.h"

namespace octavo::tool {
namespace {

namespace fs = std::filesystem;

bool is_directory_path(const std::string& path) {
  if (path.empty() || path == kStandardStream) return false;
  std::error_code error;
  return fs::is_directory(io::to_path(path), error) || !io::to_path(path).has_filename();
}

// A directory input requires a directory output, so the output path then needs no trailing slash.
bool has_directory_output(const Job& paths) {
  if (paths.outputs.size() != 1 || paths.outputs[0] == kStandardStream) return false;
  if (is_directory_path(paths.outputs[0])) return true;
  return std::any_of(paths.inputs.begin(), paths.inputs.end(), is_directory_path) &&
         !detect_format_by_extension(paths.outputs[0]);
}

std::vector<std::string> expand_input(const std::string& input, std::vector<std::string>& skipped_paths) {
  if (input == kStandardStream)
    throw_invalid_argument("standard input has no name to use in an output directory; pass a file path to -o");
  if (!is_directory_path(input)) return {input};
  DirectoryListing listing = list_directory(input);
  if (listing.image_paths.empty()) {
    throw_invalid_argument("the directory '" + input +
                           "' has no PNG, JPEG, TIFF or WebP file; pass its subdirectories or other files instead");
  }
  skipped_paths.insert(skipped_paths.end(), listing.other_paths.begin(), listing.other_paths.end());
  return std::move(listing.image_paths);
}

JobList list_directory_jobs(const Job& paths, const std::string& extension, const octavo_model_info& model_info) {
  if (model_info.inputs != 1 || model_info.outputs != 1) {
    throw_invalid_argument("an output directory requires a model with 1 input and 1 output, but this one has " +
                           std::to_string(model_info.inputs) + " and " + std::to_string(model_info.outputs) +
                           "; pass a separate -o for each output");
  }
  JobList job_list;
  for (const std::string& input : paths.inputs) {
    for (const std::string& file : expand_input(input, job_list.skipped_paths)) {
      fs::path name = io::to_path(file).filename();
      if (!extension.empty()) name.replace_extension(extension);
      job_list.jobs.push_back({{file}, {io::to_utf8(io::to_path(paths.outputs[0]) / name)}});
    }
  }
  std::erase_if(job_list.skipped_paths,
                [&](const std::string& path) { return io::is_same_file(path, paths.outputs[0]); });
  return job_list;
}

void require_one_file_per_port(const Job& paths, const octavo_model_info& model_info) {
  for (const std::string& input : paths.inputs) {
    if (is_directory_path(input))
      throw_invalid_argument("'" + input + "' is a directory, so the output must be one too; pass -o DIRECTORY/");
  }
  if (std::count(paths.inputs.begin(), paths.inputs.end(), kStandardStream) > 1) {
    throw_invalid_argument("standard input (-) can supply only one input; pass the others as file paths");
  }
  if (paths.inputs.size() != model_info.inputs) {
    throw_invalid_argument("the input file count (" + std::to_string(paths.inputs.size()) +
                           ") must equal the model's input count (" + std::to_string(model_info.inputs) +
                           (model_info.inputs == 1 ? "); to process several files, pass -o DIRECTORY/"
                                                   : "); pass them in the order of --info"));
  }
  if (paths.outputs.size() != model_info.outputs) {
    throw_invalid_argument("the output file count (" + std::to_string(paths.outputs.size()) +
                           ") must equal the model's output count (" + std::to_string(model_info.outputs) +
                           "); pass one -o for each, in the order of --info");
  }
}

void require_sources_preserved(const std::vector<Job>& jobs, const std::string& model_path) {
  std::map<io::FileIdentity, std::string> sources{{io::get_file_identity(model_path), "the model"}};
  for (const Job& job : jobs) {
    for (const std::string& input : job.inputs) {
      sources[io::get_file_identity(input == kStandardStream ? "/dev/stdin" : input)] = "the input '" + input + "'";
    }
  }
  for (const Job& job : jobs) {
    for (const std::string& output : job.outputs) {
      const auto source = output == kStandardStream ? sources.end() : sources.find(io::get_file_identity(output));
      if (source != sources.end()) throw_invalid_argument(describe_overwrite(output, source->second));
    }
  }
}

// Of the jobs that share an output path, only the first runs.
void remove_conflicting_jobs(JobList& job_list) {
  std::map<io::FileIdentity, std::string> inputs_by_output;
  std::vector<Job> accepted_jobs;
  for (Job& job : job_list.jobs) {
    const bool is_accepted = std::all_of(job.outputs.begin(), job.outputs.end(), [&](const std::string& output) {
      const auto [entry, is_new] = inputs_by_output.emplace(io::get_file_identity(output), job.inputs[0]);
      if (!is_new) {
        job_list.conflicts.push_back("'" + job.inputs[0] +
                                     "': " + describe_overwrite(output, "a result of '" + entry->second + "'"));
      }
      return is_new;
    });
    if (is_accepted) accepted_jobs.push_back(std::move(job));
  }
  job_list.jobs = std::move(accepted_jobs);
}

Job make_single_job(Job paths, const std::string& extension, const octavo_model_info& model_info) {
  require_one_file_per_port(paths, model_info);
  if (extension.empty()) return paths;
  if (std::find(paths.outputs.begin(), paths.outputs.end(), kStandardStream) == paths.outputs.end()) {
    throw_invalid_argument(
        "--format applies only to -o DIRECTORY/ and -o -; select a file's format with its extension");
  }
  paths.stdout_extension = extension;
  return paths;
}

}  // namespace

std::string get_input_name(const std::string& path) { return path == kStandardStream ? "standard input" : path; }
std::string get_output_name(const std::string& path) { return path == kStandardStream ? "standard output" : path; }

FileFormat get_output_format(const std::string& path) {
  if (const std::optional<FileFormat> format = detect_format_by_extension(path)) return *format;
  throw_invalid_argument(
      "cannot determine the format of the output '" + path +
      "'; end its name in .png, .jpg, .tif, .webp, .mkv, .mp4, .y4m or .npy, or in / for a directory");
}

std::string describe_overwrite(const std::string& output, const std::string& overwritten_description) {
  return "the output '" + output + "' would overwrite " + overwritten_description + "; choose another name";
}

JobList list_jobs(const Job& paths, const std::string& extension, const std::string& model_path,
                  const octavo_model_info& model_info) {
  if (paths.inputs.empty() || paths.outputs.empty())
    throw_invalid_argument("pass an INPUT and -o OUTPUT, or --info; see --help");
  const bool is_directory_output = has_directory_output(paths);
  JobList job_list = is_directory_output ? list_directory_jobs(paths, extension, model_info)
                                         : JobList{{make_single_job(paths, extension, model_info)}};
  require_sources_preserved(job_list.jobs, model_path);
  remove_conflicting_jobs(job_list);
  std::error_code error;
  if (is_directory_output) fs::create_directories(io::to_path(paths.outputs[0]), error);
  if (error) throw_invalid_argument("cannot create the directory '" + paths.outputs[0] + "': " + error.message());
  return job_list;
}

bool has_all_outputs(const Job& job) {
  return std::all_of(job.outputs.begin(), job.outputs.end(), [](const std::string& path) {
    std::error_code error;
    return path != kStandardStream && fs::file_size(io::to_path(path), error) > 0 && !error;
  });
}

}  // namespace octavo::tool
