#include "converter/tool/formats.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <vector>

#include "converter/source/attributes.h"
#include "runtime/io/path.h"

namespace octavo::converter {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr size_t kHeaderBytes = 1024;

constexpr const char* kUseOriginalRemedy = "Convert the ONNX, TFLite or PyTorch model that it was made from";
constexpr const char* kUseTensorFlowRemedy =
    "Convert it to .tflite with tf.lite.TFLiteConverter, or to .onnx with tf2onnx";
constexpr const char* kPassModelRemedy = "Pass an .onnx, .tflite, .param, .pth, .safetensors, .ckpt, .pt or .pt2 file";

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view required_substring = {};  // anywhere in the header
};

// A special offset: the match starts after any byte order mark and white space, and is case-insensitive.
constexpr size_t kStartOfText = std::string::npos;

struct KnownFormat {
  const char* description;
  const char* remedy;
  std::vector<Signature> signatures;
  std::vector<std::string_view> name_suffixes = {};
  std::optional<ModelReader> reader = {};  // the reader that accepts this signature, if any
};

// The first match is used, so a format must precede its container format.
const std::vector<KnownFormat>& get_known_formats() {
  constexpr std::string_view kZip = "PK\3\4";
  // clang-format off
  static const std::vector<KnownFormat> formats{
      {"a Git LFS pointer, not the file itself", "Run 'git lfs pull', or download the file from its raw link",
       {{kStartOfText, "version https://git-lfs"}}},
      {"an HTML page, not a model", "Download the file again, from its raw or download link",
       {{kStartOfText, "<!doctype html"}, {kStartOfText, "<html"}, {kStartOfText, "<head"}}},
      {"an .octavo file, which is converted already", "Run it with octavo-run", {{4, "OCTV"}}},
      {"a Keras model, which Octavo does not read", kUseTensorFlowRemedy, {{0, kZip, "metadata.json{\"keras_version"}},
       {".keras"}},
      {"an HDF5 file, such as a Keras model, which Octavo does not read", kUseTensorFlowRemedy, {{0, "\x89HDF\r\n"}}},
      {"a TensorFlow SavedModel, graph or checkpoint, which Octavo does not read", kUseTensorFlowRemedy, {},
       {".pb", ".pbtxt", ".meta", ".index", ".data-00000-of-00001"}},
      {"a TensorFlow.js model, which Octavo does not read", kUseOriginalRemedy, {{kStartOfText, "{", "modelTopology"}}},
      {"a Core ML model, which Octavo does not read", kUseOriginalRemedy, {}, {".mlmodel", ".mlpackage", ".mlmodelc"}},
      {"an OpenVINO IR model, which Octavo does not read", kUseOriginalRemedy, {{kStartOfText, "<", "<net "}}},
      {"a TensorRT engine, which Octavo does not read", kUseOriginalRemedy, {{0, "ptrt"}, {0, "ftrt"}},
       {".engine", ".plan", ".trt"}},
      {"a GGUF model, which Octavo does not read", kUseOriginalRemedy, {{0, "GGUF"}}},
      {"an ONNX Runtime .ort model, which Octavo does not read", kUseOriginalRemedy, {{4, "ORTM"}}},
      {"an ExecuTorch program, which Octavo does not read", kUseOriginalRemedy, {{4, "ET12"}}, {".pte"}},
      {"an MNN model, which Octavo does not read", kUseOriginalRemedy, {}, {".mnn"}},
      {"a TNN model, which Octavo does not read", kUseOriginalRemedy, {}, {".tnnproto", ".tnnmodel"}},
      {"a model compiled for an NPU, which Octavo does not read", kUseOriginalRemedy, {{0, "RKNN"}}, {".dlc", ".hef"}},
      {"a Caffe model, which Octavo does not read", "Convert it to .param and .bin with ncnn's caffe2ncnn", {},
       {".caffemodel", ".prototxt"}},
      {"an MXNet model, which Octavo does not read", "Convert it to .param and .bin with ncnn's mxnet2ncnn", {},
       {".params", "-symbol.json"}},
      {"a PaddlePaddle model, which Octavo does not read", "Convert it to .onnx with paddle2onnx", {},
       {".pdmodel", ".pdiparams", ".pdparams"}},
      {"a Torch7 model, which Octavo does not read", "Pass an ncnn or PyTorch release of the model", {}, {".t7"}},
      {"a shader, which Octavo does not read", kUseOriginalRemedy, {}, {".glsl", ".hlsl", ".hook"}},
      {"a binary ncnn graph from ncnn2mem, which Octavo does not read", "Pass the text .param file that it was made from",
       {{0, "\xDD\x85\x76\0"sv}}},
      {"pnnx's intermediate graph, which Octavo does not read", "Pass the .ncnn.param file that pnnx wrote with it",
       {{kStartOfText, "7767517", "\npnnx.Input"}}},
      {"an ncnn graph", "Rename it to NAME.param and its weights to NAME.bin", {{kStartOfText, "7767517"}}, {},
       ModelReader::kNcnn},
      {"UTF-16 text", "If it is an ncnn .param file, save it as UTF-8",
       {{0, "\xFF\xFE" "7\0"sv}, {0, "\xFE\xFF\0" "7"sv}}},
      {"a PyTorch file", "Rename it to end in .pth", {{0, kZip, "/data.pkl"}, {0, "\x80\2\x8A\n\x6C\xFC\x9C"}}, {},
       ModelReader::kPython},
      {"a safetensors file", "Rename it to end in .safetensors", {{8, "{\"", "\"data_offsets\""}}, {},
       ModelReader::kPython},
      {"a NumPy array, not a model", kPassModelRemedy, {{0, "\x93NUMPY"}, {0, kZip, "\x93NUMPY"}}, {".npz"}},
      {"a ZIP archive", "Extract it and pass the model file", {{0, kZip}}, {}, ModelReader::kPython},
      {"an archive or a compressed file", "Extract it and pass the model file",
       {{0, "\x1F\x8B\x08"}, {0, "7z\xBC\xAF"}, {0, "Rar!\x1A"}, {0, "\xFD" "7zXZ"}, {0, "\x28\xB5\x2F\xFD"},
        {4, "1AY&SY"}, {257, "ustar"}}},
      {"an image or a video, not a model", kPassModelRemedy,
       {{0, "\x89PNG"}, {0, "\xFF\xD8\xFF"}, {0, "GIF8"}, {0, "RIFF"}, {0, "II*\0"sv}, {0, "MM\0*"sv}, {4, "ftyp"},
        {0, "\x1A\x45\xDF\xA3"}, {0, "YUV4MPEG2"}}, {".bmp", ".ppm", ".pgm", ".exr", ".jxl"}},
      {"a JSON, YAML or Python file, not a model", kPassModelRemedy, {}, {".json", ".yml", ".yaml", ".py"}},
      {"not a model by itself", "If it holds a model's weights, pass the .param or .onnx file that belongs to it", {},
       {".bin", ".data"}},
  };
  // clang-format on
  return formats;
}

std::string to_lowercase(std::string text) {
  for (char& character : text) character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  return text;
}

bool matches_signature(const Signature& signature, std::string_view header) {
  if (header.find(signature.required_substring) == std::string_view::npos) return false;
  const bool is_text = signature.offset == kStartOfText;
  const size_t offset = is_text ? header.find_first_not_of(" \t\r\n\xEF\xBB\xBF") : signature.offset;
  const std::string bytes(header.substr(std::min(offset, header.size()), signature.bytes.size()));
  return (is_text ? to_lowercase(bytes) : bytes) == signature.bytes;
}

[[noreturn]] void throw_unsupported_format(const std::string& path, const KnownFormat& format) {
  source::throw_unsupported(source::quote_name(path) + " is " + format.description + ". " + format.remedy);
}

}  // namespace

std::string get_lowercase_suffix(const fs::path& path) { return to_lowercase(io::to_utf8(path.extension())); }

ModelReader select_model_reader(const fs::path& path) {
  const std::string suffix = get_lowercase_suffix(path);
  for (const char* pytorch_suffix : {".pt", ".pth", ".ckpt", ".pt2", ".safetensors"}) {
    if (suffix == pytorch_suffix) return ModelReader::kPython;
  }
  const bool is_ncnn_weights = suffix == ".bin" && fs::exists(fs::path(path).replace_extension(".param"));
  return suffix == ".param" || is_ncnn_weights ? ModelReader::kNcnn : ModelReader::kOnnxOrTflite;
}

void check_file_signature(const std::string& path, ModelReader reader) {
  if (!fs::is_regular_file(io::to_path(path))) return;  // a pipe cannot be read twice
  std::string header(kHeaderBytes, '\0');
  header.resize(std::ifstream(io::to_path(path), std::ios::binary).read(header.data(), kHeaderBytes).gcount());
  for (const KnownFormat& format : get_known_formats()) {
    const auto is_match = [&](const Signature& signature) { return matches_signature(signature, header); };
    if (std::none_of(format.signatures.begin(), format.signatures.end(), is_match)) continue;
    if (format.reader == reader) return;
    throw_unsupported_format(path, format);
  }
}

void check_file_name(const std::string& path) {
  fs::path file = io::to_path(path);
  if (!file.has_filename()) file = file.parent_path();  // a directory with a trailing separator
  if (fs::exists(file / "saved_model.pb")) file /= "saved_model.pb";
  if (get_lowercase_suffix(file) == ".bin") {
    // OpenVINO's .bin file has no signature, but the .xml file of the same name does.
    check_file_signature(io::to_utf8(fs::path(file).replace_extension(".xml")), ModelReader::kOnnxOrTflite);
  }
  const std::string name = to_lowercase(io::to_utf8(file));
  for (const KnownFormat& format : get_known_formats()) {
    const auto is_match = [&](std::string_view suffix) { return name.ends_with(suffix); };
    if (std::any_of(format.name_suffixes.begin(), format.name_suffixes.end(), is_match)) {
      throw_unsupported_format(path, format);
    }
  }
}

}  // namespace octavo::converter
