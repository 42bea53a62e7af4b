#include "runtime/api/model.h"

#include <utility>
#include <variant>

#include "format/text.h"
#include "runtime/api/arguments.h"
#include "runtime/api/tensors.h"

namespace octavo::api {
namespace {

ops::Isa choose_isa(const char* name) {
  if (name == nullptr) return ops::select_best_isa();
  const std::optional<ops::Isa> isa = ops::parse_isa(name);
  if (isa && ops::is_available(*isa)) return *isa;
  std::string message = isa ? "this processor cannot run the instruction set '" : "there is no instruction set '";
  message += format::to_printable(name) + "'; leave the choice to Octavo, or use one of:";
  for (size_t i = 0; get_available_isa(i) != nullptr; ++i) message.append(i ? ", " : " ").append(get_available_isa(i));
  throw Error(isa ? ErrorKind::kUnsupported : ErrorKind::kInvalidArgument, message);
}

octavo_form get_port_form(const format::Port& port) {
  if (!port.is_reshaped()) return OCTAVO_FORM_IMAGE;
  return port.form == format::PortForm::kUnbatched ? OCTAVO_FORM_UNBATCHED : OCTAVO_FORM_BATCHED;
}

}  // namespace

// The names are string literals, so data() is null-terminated.
const char* get_available_isa(size_t index) {
  for (const ops::Isa isa : ops::get_all_isas()) {
    if (ops::is_available(isa) && index-- == 0) return ops::get_isa_name(isa).data();
  }
  return nullptr;
}

Model::Model(format::Graph graph, const octavo_model_options& options)
    : image_mapping_(format::get_image_mapping(graph)),
      image_mapping_text_(format::describe_image_mapping(graph)),
      program_(std::move(graph), choose_isa(options.isa), reinterpret_cast<const ops::Fallback*>(options.fallback)),
      isa_name_(ops::get_isa_name(program_.isa())) {
  for (size_t node_index = 0; node_index < program_.graph().nodes.size(); ++node_index) {
    kernel_names_.push_back(program_.get_kernel_name(node_index));
  }
}

octavo_model_info Model::get_info() const {
  int64_t weight_count = 0;
  for (size_t node_index = 0; node_index < graph().nodes.size(); ++node_index)
    weight_count += program_.get_weight_count(node_index);
  return {graph().name.c_str(), isa_name_.c_str(), graph().inputs.size(),      graph().outputs.size(),
          graph().nodes.size(), weight_count,      program_.get_weight_bytes()};
}

format::ImageSizeRule Model::fit_image(format::Size size, size_t input_index) const {
  require_batch_size(graph(), 1);
  image_mapping_.inputs[input_index].check_supports_images();
  image_mapping_.outputs[0].check_supports_images();
  return format::compute_image_size_rule(graph(), size);
}

octavo_port_info Model::get_port_info(const format::Port& port, bool is_input) const {
  const format::Tensor& tensor = graph().tensors[port.tensor];
  const octavo_type type = get_port_type(port);
  const bool is_float = type == OCTAVO_FLOAT32;
  const bool is_non_image_input = is_input && port.is_reshaped();
  return {port.name.c_str(),
          type,
          port.layout == format::Layout::kChannelsFirst ? OCTAVO_NCHW : OCTAVO_NHWC,
          tensor.channel_count,
          port.fixed_size.x,
          port.fixed_size.y,
          is_float ? 1 : tensor.scale,
          is_float ? 0 : tensor.zero_point - (type == OCTAVO_INT8 ? 128 : 0),
          get_port_form(port),
          is_non_image_input ? get_non_image_shape(port, 1) : octavo_shape{}};
}

octavo_layer_info Model::get_layer_info(size_t node_index) const {
  const format::Node& node = get_checked_element(graph().nodes, node_index, "layer");
  return {node.name.c_str(), get_traits(node.op).name, kernel_names_[node_index].c_str(),
          format::get_node_channel_count(graph(), node)};
}

}  // namespace octavo::api
