#include "converter/tool/files.h"

#include <algorithm>
#include <fstream>

#include "converter/aimet.h"
#include "converter/convert.h"
#include "converter/ncnn/import.h"
#include "converter/source/attributes.h"
#include "converter/source/limits.h"
#include "converter/tool/formats.h"
#include "converter/tool/python_exporter.h"
#include "format/error.h"
#include "runtime/io/input_file.h"
#include "runtime/io/path.h"

namespace octavo::converter {
namespace {

namespace fs = std::filesystem;
using source::quote_name;
using source::throw_malformed;

// Canonicalizes the path first, so that neither a symbolic link nor ".." can escape the model's directory.
fs::path resolve_external_data_path(const fs::path& model_path, const std::string& location) {
  const fs::path directory = fs::canonical(fs::absolute(model_path).parent_path());
  std::error_code error;
  const fs::path file = fs::weakly_canonical(directory / io::to_path(location), error);
  if (error || location.find('\0') != std::string::npos ||
      std::mismatch(directory.begin(), directory.end(), file.begin(), file.end()).first != directory.end()) {
    throw_malformed("the model's external data " + quote_name(location) +
                    " is outside its directory; copy both files into one directory");
  }
  if (!fs::is_regular_file(file)) {
    throw Error(ErrorKind::kIo, "the model has external data in " + quote_name(location) +
                                    ", which is missing; copy it into the model's directory");
  }
  return file;
}

std::string read_file_range(const fs::path& file, uint64_t offset, uint64_t length) {
  const uint64_t size = fs::file_size(file);
  if (offset > size || length > size - offset) {
    throw_malformed(quote_name(io::to_utf8(file)) +
                    " is truncated or belongs to another model; export or copy it again");
  }
  std::string bytes(length, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(static_cast<std::streamoff>(offset)).read(bytes.data(), static_cast<std::streamsize>(length))) {
    io::throw_file_error("read", io::to_utf8(file));
  }
  return bytes;
}

LoadedModel load_ncnn(const fs::path& model_path) {
  const auto get_path = [&](const char* suffix) {
    return io::to_utf8(get_lowercase_suffix(model_path) == suffix ? model_path
                                                                  : fs::path(model_path).replace_extension(suffix));
  };
  const std::string param_path = get_path(".param");
  const std::string weights_path = get_path(".bin");
  check_file_signature(param_path, ModelReader::kNcnn);
  const std::vector<uint8_t> param_bytes = io::read_file(param_path, kMaxNcnnParamBytes);
  if (!fs::exists(io::to_path(weights_path))) {
    throw Error(ErrorKind::kIo,
                "an ncnn model has its weights in " + quote_name(weights_path) +
                    ", which is missing; copy the .bin file into the .param file's directory, with the same base name");
  }
  check_file_signature(weights_path, ModelReader::kNcnn);
  return {import_ncnn(param_bytes, io::read_file(weights_path, source::kMaxFileBytes)), {param_path, weights_path}};
}

LoadedModel load_onnx_or_tflite(const std::string& path) {
  LoadedModel loaded_model{{}, {path}};
  const ExternalData external_data = [&](const std::string& location, uint64_t offset, uint64_t length) {
    const fs::path file = resolve_external_data_path(io::to_path(path), location);
    if (loaded_model.files.back() != io::to_utf8(file)) loaded_model.files.push_back(io::to_utf8(file));
    return read_file_range(file, offset, length);
  };
  std::vector<uint8_t> bytes;
  try {
    bytes = io::read_file(path, source::kMaxFileBytes);
    loaded_model.graph = import_model(bytes, external_data);
  } catch (const Error& error) {
    if (is_tflite(bytes)) throw;  // the file signature takes precedence over the file name
    if (error.kind() != ErrorKind::kIo || fs::is_directory(io::to_path(path))) check_file_name(path);
    throw;
  }
  return loaded_model;
}

LoadedModel load_model(const std::string& path, format::Size size) {
  const ModelReader reader = select_model_reader(io::to_path(path));
  if (reader == ModelReader::kNcnn) return load_ncnn(io::to_path(path));
  check_file_signature(path, reader);
  if (reader == ModelReader::kPython) return {import_model(export_with_python(path, size)), {path}};
  return load_onnx_or_tflite(path);
}

}  // namespace

LoadedModel load_model_files(const std::string& path, const std::string& encodings_path, format::Size size,
                             Report& report) {
  LoadedModel loaded_model = load_model(path, size);

  // AIMET also writes an encodings file for its Q/DQ exports, where it is redundant.
  const auto& nodes = loaded_model.graph.nodes;
  const bool is_quantized =
      std::any_of(nodes.begin(), nodes.end(), [](const auto& node) { return node.op == "QuantizeLinear"; });
  const fs::path default_encodings_path = io::to_path(path).replace_extension(".encodings");
  if (!encodings_path.empty() || (!is_quantized && fs::exists(default_encodings_path))) {
    loaded_model.files.push_back(encodings_path.empty() ? io::to_utf8(default_encodings_path) : encodings_path);
    const std::vector<uint8_t> json = io::read_file(loaded_model.files.back(), source::kMaxFileBytes / 4);
    apply_encodings(loaded_model.graph, {reinterpret_cast<const char*>(json.data()), json.size()}, report);
    report.notes.push_back("the quantization parameters were read from " + quote_name(loaded_model.files.back()));
  }
  return loaded_model;
}

}  // namespace octavo::converter
