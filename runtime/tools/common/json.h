// JSON output of the command-line tools.
#pragma once

#include <cstdio>
#include <nlohmann/json.hpp>

namespace octavo::tool {

using Json = nlohmann::ordered_json;

// Escapes non-ASCII characters, because names from a model file may contain arbitrary bytes.
inline void print_json(const Json& json) { std::puts(json.dump(2, ' ', true, Json::error_handler_t::replace).c_str()); }

}  // namespace octavo::tool
