// Queries on protobuf's wire format that the generated ONNX classes do not offer.
#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace octavo::converter {

// Counts the nodes of the graph and its functions without parsing, which allocates about 100 bytes per 2-byte node.
int64_t count_stored_nodes(std::span<const uint8_t> bytes);

// Returns all values of a string or message field, even of one that the installed ONNX schema lacks.
std::vector<std::string> get_field_values(const google::protobuf::MessageLite& message, int requested_field_number);

}  // namespace octavo::converter
