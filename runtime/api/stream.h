// The implementation of octavo_run_stream and octavo_describe_stream_plan.
#pragma once

#include <string>

#include "octavo/octavo.h"
#include "runtime/api/context.h"

namespace octavo::api {

// Runs an image whose rows are read from stream.read_row and written to stream.write_row.
void run_stream(Context& context, const octavo_stream& stream);
std::string describe_stream(const Context& context, const octavo_stream& stream);

}  // namespace octavo::api
