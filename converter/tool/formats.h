// Selects the reader for a model file, and identifies unsupported formats for error messages.
#pragma once

#include <filesystem>
#include <string>

namespace octavo::converter {

enum class ModelReader { kOnnxOrTflite, kNcnn, kPython };

std::string get_lowercase_suffix(const std::filesystem::path& path);

ModelReader select_model_reader(const std::filesystem::path& path);

// Throws if the file's first bytes identify a format that `reader` does not read. The Error names it and the remedy.
void check_file_signature(const std::string& path, ModelReader reader);

// Identifies formats without a signature by file name. That is less reliable, so call it only after an import failed.
void check_file_name(const std::string& path);

}  // namespace octavo::converter
