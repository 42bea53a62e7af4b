// octavo._inspection: modified copies of a converted model, which verification and releases compare with it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <string_view>
#include <vector>

#include "converter/tool/perturbation.h"
#include "format/file.h"
#include "format/image_mapping.h"

namespace nb = nanobind;

namespace octavo {
namespace {

// Names come from the model file, which need not be valid UTF-8.
nb::object decode_utf8(std::string_view bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "backslashreplace"));
}

format::Graph read_graph(const nb::bytes& model_bytes) {
  return format::deserialize({static_cast<const uint8_t*>(model_bytes.data()), model_bytes.size()});
}

nb::bytes write_graph(const format::Graph& graph) {
  const std::vector<uint8_t> bytes = format::serialize(graph);
  return nb::bytes(bytes.data(), bytes.size());
}

// The index, name and scale of each quantized tensor, and the name of the node that stores it.
nb::list list_quantized_tensors(const nb::bytes& model_bytes) {
  const format::Graph graph = read_graph(model_bytes);
  nb::list tensors;
  for (const format::Node& node : graph.nodes) {
    for (const format::Instruction& instruction : node.epilogue) {
      if (instruction.kind != format::Instruction::Kind::kStore) continue;
      const format::Tensor& tensor = graph.tensors[instruction.tensor];
      if (tensor.storage != format::Storage::kQuantized) continue;
      tensors.append(
          nb::make_tuple(instruction.tensor, decode_utf8(tensor.name), tensor.scale, decode_utf8(node.name)));
    }
  }
  return tensors;
}

// The same model with the intermediate tensors `tensor_ids` as additional outputs.
nb::bytes append_outputs(const nb::bytes& model_bytes, const std::vector<format::TensorId>& tensor_ids) {
  format::Graph graph = read_graph(model_bytes);
  for (const format::TensorId tensor_id : tensor_ids) graph.outputs.push_back({.tensor = tensor_id});
  return write_graph(graph);
}

// A float model has no input quantizer to infer its value range from, so it gets the quantized model's image mapping.
nb::bytes copy_image_mapping(const nb::bytes& model_bytes, const nb::bytes& quantized_model_bytes) {
  format::Graph graph = read_graph(model_bytes);
  format::record_image_mapping(format::get_image_mapping(read_graph(quantized_model_bytes)), graph);
  return write_graph(graph);
}

}  // namespace
}  // namespace octavo

NB_MODULE(_inspection, module) {  // NOLINT(performance-unnecessary-value-param): the macro's own signature
  using namespace octavo;
  module.attr("SENSITIVITY_MARGIN") = converter::kSensitivityMargin;
  module.def("list_quantized_tensors", list_quantized_tensors);
  module.def("append_outputs", append_outputs);
  module.def("copy_image_mapping", copy_image_mapping);
  module.def("perturb_scales", [](const nb::bytes& model_bytes) {
    return write_graph(converter::perturb_scales(read_graph(model_bytes)));
  });
}
