// A temporary file for the materialized tensors that do not fit in memory.
#pragma once

#include <string>

#include "octavo/octavo.hpp"

namespace octavo::tool {

// The file is created at the first write, in `directory` or, if that is empty, in the system's directory for large
// temporary files. The system deletes it when the context is freed or the process ends.
void set_temporary_storage(Context& context, const std::string& directory);

}  // namespace octavo::tool
