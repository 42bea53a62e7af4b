#include "converter/onnx/import.h"

#include <onnx/onnx_pb.h>

#include <cassert>
#include <charconv>
#include <deque>
#include <set>

#include "converter/onnx/elements.h"
#include "converter/onnx/wire.h"
#include "converter/source/arrays.h"
#include "converter/source/attributes.h"
#include "converter/source/limits.h"
#include "converter/source/normalize.h"
#include "format/text.h"

namespace octavo::converter {
namespace {

using source::Constant;
using source::DataType;
using source::quote_name;
using source::throw_malformed;
using source::throw_unsupported;

constexpr int kMaxFunctionDepth = 32;
constexpr int64_t kMaxOpset = 29;

// Numbers of protobuf fields that the oldest supported ONNX schema lacks.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

std::string get_overload(const google::protobuf::MessageLite& message, int field_number) {
  const std::vector<std::string> values = get_field_values(message, field_number);
  return values.empty() ? "" : values.back();
}

bool is_standard_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// A newer opset may change the semantics of a supported operator.
void check_opset(const onnx::OperatorSetIdProto& opset) {
  if (is_standard_domain(opset.domain()) && (opset.version() < 1 || opset.version() > kMaxOpset)) {
    throw_unsupported("the model has opset " + std::to_string(opset.version()) + ", expected 1 to " +
                      std::to_string(kMaxOpset) + "; export it with an opset in that range");
  }
  if ((opset.domain() == "com.microsoft" || opset.domain() == "octavo") && opset.version() != 1) {
    throw_unsupported("the model has version " + std::to_string(opset.version()) + " of the operators of " +
                      quote_name(opset.domain()) + ", expected version 1");
  }
}

// The PyTorch front end names its nodes "layer/Op" and stores the PyTorch operator in doc_string.
std::string describe_pytorch_node(const onnx::NodeProto& node) {
  constexpr std::string_view kOperatorPrefix = "octavo.operator=";
  if (!node.doc_string().starts_with(kOperatorPrefix)) return "";
  const size_t slash_index = node.name().rfind('/');
  const std::string location = slash_index == std::string::npos
                                   ? "the model's forward()"
                                   : "layer " + quote_name(node.name().substr(0, slash_index));
  return location + " (" + format::to_printable(node.doc_string().substr(kOperatorPrefix.size())) + ")";
}

// Domains in which toolkits define quantizers and a few activations. Their operator names do not conflict.
bool is_known_domain(const std::string& domain) {
  static const std::set<std::string_view> domains = {
      "",      "ai.onnx",       "com.microsoft",           "org.openvinotoolkit",
      "trt",   "onnx.brevitas", "qonnx.custom_op.general", "finn.custom_op.general",
      "octavo"};
  return domains.contains(domain);
}

using Attributes = std::map<std::string, const onnx::AttributeProto*>;

struct Function {
  const onnx::FunctionProto* body = nullptr;
  std::deque<onnx::AttributeProto> default_attributes;
};

// The name and attribute bindings of one call of a model-local function.
struct Scope {
  std::string prefix;
  std::map<std::string, std::string> names;  // formal input and output names to the caller's tensor names
  Attributes attributes;
  int depth = 0;

  std::string resolve_name(const std::string& name) const {
    const auto it = names.find(name);
    return it != names.end() ? it->second : name.empty() ? name : prefix + name;
  }
};

class Importer {
 public:
  enum class ConstantMode : uint8_t { kCountOnly, kRead };

  Importer(const onnx::ModelProto& model, const ExternalData& external_data, ConstantMode constant_mode)
      : model_(model), external_data_(external_data), constant_mode_(constant_mode) {}

  source::Graph import_graph() {
    const onnx::GraphProto& graph = model_.graph();
    graph_.name = graph.name();
    for (const auto& opset : model_.opset_import()) {
      check_opset(opset);
      if (is_standard_domain(opset.domain())) graph_.opset = opset.version();
    }
    for (const auto& entry : model_.metadata_props()) {
      if (entry.key() == "octavo.fixed_size") graph_.specialized_by = entry.value();
      if (entry.key() != "octavo.range") continue;
      if (entry.value() != "1" && entry.value() != "255") {
        throw_malformed("the metadata property octavo.range is " + source::quote_name(entry.value()) +
                        "; it must be 1 or 255");
      }
      graph_.image_range = entry.value() == "1" ? 1 : 255;
    }
    for (const auto& function : model_.functions()) read_function(function);
    for (const auto& tensor : graph.initializer()) graph_.constants[tensor.name()] = read_tensor(tensor);
    for (const auto& input : graph.input()) {
      if (!graph_.constants.contains(input.name())) graph_.inputs.push_back(read_input(input));
    }
    for (const auto& output : graph.output()) graph_.outputs.push_back(output.name());
    graph_.nodes.reserve(graph.node_size());
    for (const auto& node : graph.node()) read_node(node, {});
    return std::move(graph_);
  }

 private:
  void read_function(const onnx::FunctionProto& body) {
    for (const auto& opset : body.opset_import()) check_opset(opset);
    Function& function = functions_[{body.domain(), body.name()}][get_overload(body, kFunctionOverloadField)];
    if (function.body != nullptr) throw_malformed("the function " + quote_name(body.name()) + " is defined twice");
    function.body = &body;
    for (const std::string& bytes : get_field_values(body, kFunctionDefaultsField)) {
      if (!function.default_attributes.emplace_back().ParseFromString(bytes)) {
        throw_malformed("a default attribute of the function " + quote_name(body.name()) + " is corrupt");
      }
    }
  }

  const Function* find_called_function(const onnx::NodeProto& node) const {
    const auto overloads = functions_.find({node.domain(), node.op_type()});
    if (overloads == functions_.end()) return nullptr;
    const auto it = overloads->second.find(get_overload(node, kNodeOverloadField));
    if (it == overloads->second.end()) {
      throw_malformed("a node calls a missing overload of " + quote_name(node.op_type()));
    }
    return &it->second;
  }

  static source::Input read_input(const onnx::ValueInfoProto& info) {
    const auto& type = info.type().tensor_type();
    source::Input input{info.name(), static_cast<DataType>(type.elem_type()), {}};
    if (!type.has_shape()) input.shape.assign(4, source::kDynamic);
    for (const auto& dimension : type.shape().dim()) {
      input.shape.push_back(dimension.dim_value() > 0 ? dimension.dim_value() : source::kDynamic);
    }
    return input;
  }

  std::string read_external_data(const onnx::TensorProto& tensor, uint64_t length) const {
    assert(constant_mode_ == ConstantMode::kRead);
    std::string location;
    uint64_t offset = 0;
    for (const auto& entry : tensor.external_data()) {
      const std::string& value = entry.value();
      if (entry.key() == "location") location = value;
      if (entry.key() == "offset" &&
          std::from_chars(value.data(), value.data() + value.size(), offset).ec != std::errc()) {
        throw_malformed("the external data offset of the tensor " + quote_name(tensor.name()) + " is " +
                        quote_name(value) + ", expected an integer");
      }
    }
    if (!external_data_) {
      throw_unsupported("the model has external data in " + quote_name(location) +
                        "; pass the model's path instead of its contents");
    }
    return external_data_(location, offset, length);
  }

  Constant read_tensor(const onnx::TensorProto& tensor) {
    Constant constant{static_cast<DataType>(tensor.data_type()), {tensor.dims().begin(), tensor.dims().end()}, {}};
    const int64_t element_count = source::count_elements(constant.shape);
    element_count_ += element_count;
    if (element_count_ > source::kMaxConstantElements) {
      throw_unsupported("the model's constants exceed the limit of " + std::to_string(source::kMaxConstantElements) +
                        " elements");
    }
    if (constant_mode_ == ConstantMode::kCountOnly) return constant;
    const int bit_width = get_element_bit_width(constant.type);
    if (bit_width == 0) {
      throw_unsupported("the tensor " + quote_name(tensor.name()) + " has the element type " +
                        source::to_text(constant.type) + ", which is not supported; quantize to 8-bit integers");
    }
    const auto assign_values = [&](const auto& values) { constant.values.assign(values.begin(), values.end()); };
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
      constant.values = decode_elements(constant.type, read_external_data(tensor, (element_count * bit_width + 7) / 8));
    } else if (tensor.has_raw_data()) {
      constant.values = decode_elements(constant.type, tensor.raw_data());
    } else if (constant.type == DataType::kFloat32) {
      assign_values(tensor.float_data());
    } else if (constant.type == DataType::kFloat64) {
      assign_values(tensor.double_data());
    } else if (constant.type == DataType::kInt64) {
      assign_values(tensor.int64_data());
    } else if (constant.type == DataType::kUint32 || constant.type == DataType::kUint64) {
      assign_values(tensor.uint64_data());
    } else {
      // Each int32 contains the bits of one element, or of two 4-bit elements.
      std::string bytes;
      for (const int32_t word : tensor.int32_data()) {
        for (int shift = 0; shift < bit_width; shift += 8) bytes.push_back(static_cast<char>(word >> shift));
      }
      constant.values = decode_elements(constant.type, bytes);
    }
    if (bit_width == 4 && std::ssize(constant.values) == element_count + 1) constant.values.pop_back();
    if (std::ssize(constant.values) != element_count) {
      throw_malformed("the tensor " + quote_name(tensor.name()) + " has " + std::to_string(constant.values.size()) +
                      " values for the shape " + source::to_text(constant.shape));
    }
    return constant;
  }

  source::Attribute read_attribute(const onnx::AttributeProto& attribute) {
    add_expansion_cost(attribute.ints_size() + attribute.floats_size() + attribute.s().size() / 8);
    if (attribute.has_t()) return read_tensor(attribute.t());
    switch (attribute.type()) {
      case onnx::AttributeProto::INT:
        return int64_t{attribute.i()};
      case onnx::AttributeProto::FLOAT:
        return double{attribute.f()};
      case onnx::AttributeProto::STRING:
        return attribute.s();
      case onnx::AttributeProto::INTS:
        return std::vector<int64_t>(attribute.ints().begin(), attribute.ints().end());
      case onnx::AttributeProto::FLOATS:
        return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
      default:
        return {};
    }
  }

  void read_node(const onnx::NodeProto& proto, const Scope& scope) {
    assert(scope.depth <= kMaxFunctionDepth);
    source::check_node_count(++node_count_);
    if (scope.depth > 0) add_expansion_cost(proto.ByteSizeLong() / 8);
    source::Node node{is_known_domain(proto.domain()) ? proto.op_type() : proto.domain() + "." + proto.op_type(),
                      proto.name().empty() ? "" : scope.prefix + proto.name()};
    for (const std::string& name : proto.input()) node.inputs.push_back(scope.resolve_name(name));
    for (const std::string& name : proto.output()) node.outputs.push_back(scope.resolve_name(name));
    node.description = describe_pytorch_node(proto);
    Attributes attributes;
    for (const auto& attribute : proto.attribute()) {
      const auto caller_attribute = scope.attributes.find(attribute.ref_attr_name());
      if (attribute.ref_attr_name().empty()) attributes[attribute.name()] = &attribute;
      if (!attribute.ref_attr_name().empty() && caller_attribute != scope.attributes.end()) {
        attributes[attribute.name()] = caller_attribute->second;
      }
    }
    if (const Function* function = find_called_function(proto)) {
      add_expansion_cost(function->default_attributes.size());
      for (const onnx::AttributeProto& default_attribute : function->default_attributes) {
        attributes.emplace(default_attribute.name(), &default_attribute);
      }
      inline_function(*function->body, node,
                      {"call" + std::to_string(node_count_) + "/", {}, attributes, scope.depth + 1});
      return;
    }
    for (const auto& [name, attribute] : attributes) node.attributes[name] = read_attribute(*attribute);
    if (node.op == "Constant" && node.outputs.size() == 1 && node.attributes.size() == 1) {
      graph_.constants[node.outputs[0]] = source::to_constant(node.attributes.begin()->second);
    } else {
      graph_.nodes.push_back(std::move(node));
    }
  }

  void inline_function(const onnx::FunctionProto& function, const source::Node& call, Scope scope) {
    assert(scope.depth > 0);
    if (scope.depth > kMaxFunctionDepth) {
      throw_unsupported("the model's functions nest deeper than the limit of " + std::to_string(kMaxFunctionDepth));
    }
    add_expansion_cost(function.input_size() + function.output_size());
    for (int i = 0; i < function.input_size(); ++i) {
      scope.names[function.input(i)] = i < std::ssize(call.inputs) ? call.inputs[i] : "";
    }
    for (int i = 0; i < function.output_size() && i < std::ssize(call.outputs); ++i) {
      if (!call.outputs[i].empty()) scope.names[function.output(i)] = call.outputs[i];
    }
    for (const auto& node : function.node()) read_node(node, scope);
  }

  // Bounds the total size in 8-byte words, since nested function calls can expand a small file exponentially.
  void add_expansion_cost(uint64_t word_count) {
    expanded_word_count_ += word_count;
    if (expanded_word_count_ > source::kBaseElementBudget) {
      throw_unsupported("the model's attributes and inlined functions exceed the limit of " +
                        std::to_string(source::kBaseElementBudget) + " elements");
    }
  }

  const onnx::ModelProto& model_;
  const ExternalData& external_data_;
  ConstantMode constant_mode_;
  std::map<std::pair<std::string, std::string>, std::map<std::string, Function>>
      functions_;  // by (domain, name), then by overload
  source::Graph graph_;
  int64_t element_count_ = 0;
  int64_t node_count_ = 0;
  uint64_t expanded_word_count_ = 0;
};

}  // namespace

source::Graph import_onnx(std::span<const uint8_t> bytes, const ExternalData& external_data) {
  if (std::ssize(bytes) > source::kMaxFileBytes) throw_unsupported("the model exceeds the limit of 1 GiB");
  source::check_node_count(count_stored_nodes(bytes));
  onnx::ModelProto model;
  if (!model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) || !model.has_graph() ||
      model.opset_import_size() == 0) {
    throw_malformed("this is not an ONNX or TFLite model, or it is corrupt or truncated; export or copy it again");
  }
  // The constants can take gigabytes, so every limit is checked before any is read.
  Importer(model, external_data, Importer::ConstantMode::kCountOnly).import_graph();
  return Importer(model, external_data, Importer::ConstantMode::kRead).import_graph();
}

}  // namespace octavo::converter
