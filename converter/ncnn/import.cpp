#include "converter/ncnn/import.h"

#include <algorithm>
#include <set>

#include "converter/ncnn/translation.h"
#include "format/error.h"

namespace octavo::ncnn {
namespace {

// ncnn runs a model at any size, regardless of the size that its Input layer declares.
Blobs translate_input(Translation& translation, const Parameters& parameters) {
  const auto get_size = [&](int id) {
    const int64_t size = parameters.get_integer(id, 0);
    return size > 0 ? size : source::kDynamic;
  };
  return {translation.add_model_input({1, get_size(2), get_size(1), get_size(0)})};
}

Blobs translate_memory_data(Translation& translation, const Parameters& parameters) {
  Integers shape{1};
  for (const int id : {2, 11, 1, 0}) {
    if (const int64_t size = parameters.get_integer(id, 0); size != 0) shape.push_back(size);
  }
  const bool is_float32 = parameters.get_flag(21, true);
  return {{translation.add_constant(is_float32 ? translation.weights.read_float32(shape)
                                               : translation.weights.read_tagged_array(shape)),
           std::ssize(shape) - 1}};
}

Blobs translate_split(Translation& translation, const Parameters&) {
  return Blobs(translation.get_output_count(), translation.get_input());
}

Blobs translate_noop(Translation& translation, const Parameters&) {
  Blobs outputs;
  while (outputs.size() < translation.get_output_count()) outputs.push_back(translation.get_input(outputs.size()));
  return outputs;
}

Translators create_translators() {
  Translators translators{{"Input", translate_input},
                          {"MemoryData", translate_memory_data},
                          {"Noop", translate_noop},
                          {"Split", translate_split}};
  add_convolution_layers(translators);
  add_elementwise_layers(translators);
  add_layout_layers(translators);
  add_reduction_layers(translators);
  add_resampling_layers(translators);
  return translators;
}

// Checked first, since the weights after those of an unknown layer cannot be located.
void check_layer_types(const std::vector<Layer>& layers, const Translators& translators) {
  constexpr size_t kMaxListedTypes = 20;
  std::set<std::string_view> types;
  std::string layer_descriptions;
  bool has_pytorch_operator = false;
  for (const Layer& layer : layers) {
    if (translators.contains(layer.type) || types.size() == kMaxListedTypes) continue;
    if (types.insert(layer.type).second) {
      layer_descriptions += (layer_descriptions.empty() ? "" : ", ") + layer.describe();
    }
    has_pytorch_operator |= layer.type.find_first_of(".:") != std::string::npos;
  }
  if (layer_descriptions.empty()) return;
  source::throw_unsupported(
      layer_descriptions +
      (has_pytorch_operator ? ": pnnx left these operators untranslated and without their arguments, so ncnn cannot "
                              "run this file either"
                            : ": not among the supported ncnn layers, which docs/exporters.md lists") +
      ". Convert the original PyTorch or ONNX model instead");
}

bool is_pnnx_output(std::string_view name) {
  return name.size() > 3 && name.starts_with("out") && name.find_first_not_of("0123456789", 3) == std::string::npos;
}

// A .param file does not declare its outputs. pnnx names them out0, out1 and so on. In other files they are the
// outputs of the layers that have no consumer.
Names find_outputs(const std::vector<Layer>& layers) {
  std::set<std::string_view> consumed_blobs;
  for (const Layer& layer : layers) consumed_blobs.insert(layer.inputs.begin(), layer.inputs.end());
  Names outputs;
  for (const Layer& layer : layers) {
    const bool is_final =
        !layer.inputs.empty() && std::none_of(layer.outputs.begin(), layer.outputs.end(),
                                              [&](const auto& name) { return consumed_blobs.contains(name); });
    for (const std::string& name : layer.outputs) {
      if (is_final || (is_pnnx_output(name) && !consumed_blobs.contains(name))) outputs.push_back(name);
    }
  }
  if (std::all_of(outputs.begin(), outputs.end(), is_pnnx_output)) {
    std::sort(outputs.begin(), outputs.end(), [](const std::string& lhs, const std::string& rhs) {
      return lhs.size() != rhs.size() ? lhs.size() < rhs.size() : lhs < rhs;
    });
  }
  return outputs;
}

std::string_view to_text(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace
}  // namespace octavo::ncnn

octavo::source::Graph octavo::converter::import_ncnn(std::span<const uint8_t> param_bytes,
                                                     std::span<const uint8_t> weight_bytes) {
  using namespace ncnn;
  static const Translators translators = create_translators();
  const std::vector<Layer> layers = parse_layers(to_text(param_bytes));
  check_layer_types(layers, translators);
  Translation translation(to_text(weight_bytes));
  for (const Layer& layer : layers) {
    try {
      translation.begin_layer(layer);
      translation.end_layer(translators.at(layer.type)(translation, layer.parameters));
    } catch (const Error& error) {
      throw Error(error.kind(), layer.describe() + ": " + error.what());
    }
  }
  return translation.finish_graph(find_outputs(layers));
}
