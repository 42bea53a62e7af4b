#include "converter/onnx/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <cassert>

namespace octavo::converter {
namespace {

// The low three bits of a tag. ONNX uses no other wire type.
enum WireType : uint32_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// Calls visitor(field_number, payload) for each length-delimited field. Stops at the first malformed field.
template <class Visitor>
void for_each_field(std::span<const uint8_t> message, Visitor visitor) {
  assert(message.size() <= INT32_MAX);
  google::protobuf::io::CodedInputStream stream(message.data(), static_cast<int>(message.size()));
  while (const uint32_t tag = stream.ReadTag()) {
    const uint32_t wire_type = tag & 7;
    uint64_t skipped_varint = 0;
    int length = 0;
    if (wire_type == kLengthDelimited) {
      if (!stream.ReadVarintSizeAsInt(&length) || !stream.Skip(length)) return;
      visitor(static_cast<int>(tag >> 3), message.subspan(stream.CurrentPosition() - length, length));
    } else if (wire_type == kVarint) {
      if (!stream.ReadVarint64(&skipped_varint)) return;
    } else if (wire_type == kFixed64 || wire_type == kFixed32) {
      if (!stream.Skip(wire_type == kFixed64 ? 8 : 4)) return;
    } else {
      return;
    }
  }
}

}  // namespace

int64_t count_stored_nodes(std::span<const uint8_t> bytes) {
  int64_t node_count = 0;
  const auto count_nodes = [&](std::span<const uint8_t> message, int node_field_number) {
    for_each_field(message, [&](int field_number, auto) { node_count += field_number == node_field_number ? 1 : 0; });
  };
  for_each_field(bytes, [&](int field_number, std::span<const uint8_t> payload) {
    if (field_number == onnx::ModelProto::kGraphFieldNumber) count_nodes(payload, onnx::GraphProto::kNodeFieldNumber);
    if (field_number == onnx::ModelProto::kFunctionsFieldNumber) {
      count_nodes(payload, onnx::FunctionProto::kNodeFieldNumber);
    }
  });
  return node_count;
}

std::vector<std::string> get_field_values(const google::protobuf::MessageLite& message, int requested_field_number) {
  const std::string bytes = message.SerializeAsString();
  std::vector<std::string> values;
  for_each_field({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()},
                 [&](int field_number, std::span<const uint8_t> payload) {
                   if (field_number == requested_field_number) values.emplace_back(payload.begin(), payload.end());
                 });
  return values;
}

}  // namespace octavo::converter
