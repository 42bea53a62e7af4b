// The graph representation that all importers produce. Operators, attributes and data types have ONNX's semantics.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace octavo::source {

// The values are those of ONNX's TensorProto.DataType, so Cast's attribute `to` converts directly.
enum class DataType : int32_t {
  kUnknown = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBfloat16 = 16,
  kUint4 = 21,
  kInt4 = 22,
};

// Values are in row-major order. A double represents every weight, scale and practical index exactly.
struct Constant {
  DataType type = DataType::kFloat32;
  std::vector<int64_t> shape;
  std::vector<double> values;
  bool operator==(const Constant&) const = default;
};

// std::monostate represents an attribute type that no supported operator uses, such as a subgraph.
struct Attribute
    : std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>, Constant> {
  using variant::variant;
  // Set by the getters of attributes.h. The lifter rejects a node if its handler leaves an attribute unread.
  mutable bool was_read = false;
};

struct Node {
  std::string op;                   // "Conv", "QuantizeLinear", ...; an unknown one is reported under this name
  std::string name;                 // for messages; may be empty
  std::vector<std::string> inputs;  // "" for an omitted optional input
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  std::string description;  // overrides name and op in messages: "layer 'body.3' (cumsum)"
};

inline constexpr int64_t kDynamic = -1;

struct Input {
  std::string name;
  DataType type = DataType::kFloat32;
  // Batch first, kDynamic where unknown. The layout (NCHW or NHWC) is inferred from the input's consumers.
  std::vector<int64_t> shape;
};

// Nodes may come in any order. The converter checks every name, shape and attribute.
struct Graph {
  std::string name;
  int64_t opset = 17;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Constant> constants;
  std::vector<Node> nodes;
  std::string specialized_by;  // the reason for a fixed input size, if only the exporter can detect it
  float image_range = 0;       // the value of white in inputs and outputs, where the source states it
};

}  // namespace octavo::source
