// Decides which values are black and white in each input and output. docs/images.md lists the rules.
#pragma once

#include <optional>

#include "converter/report.h"
#include "format/image_mapping.h"
#include "format/value_intervals.h"

namespace octavo::mapping {

// Ports of `graph` that have a range, mean or stddev keep them, and others may be assigned one. `array_interval` bounds
// the first input's values in the user's example arrays, if there are any.
format::ImageMapping decide_value_ranges(format::Graph& graph, std::optional<format::ValueInterval> array_interval,
                                         int32_t thread_count, converter::Report& report);

}  // namespace octavo::mapping
