// The command-line options that define how images map to the model's inputs and outputs.
#pragma once

#include "converter/report.h"
#include "format/image_mapping.h"
#include "format/value_intervals.h"

namespace CLI {
class App;
}

namespace octavo::converter {

struct Conventions {
  format::ImageConvention common;
  format::ImageConvention inputs;  // fields set here override `common`
  format::ImageConvention outputs;
  float source_range = 0;  // the value of white according to the source model, or 0
};

void add_image_options(CLI::App& app, Conventions& conventions);

// Determines how images map to the ports of `graph`, records the mapping on them and returns it. Whatever `conventions`
// does not specify is inferred from the quantizers and by running the graph on test images. `array_range` is the value
// range of the first input in the user's example arrays, if there are any. `thread_count` may be 0 for the default.
format::ImageMapping decide_image_mapping(const Conventions& conventions, format::Graph& graph, Report& report,
                                          int32_t thread_count, std::optional<format::ValueInterval> array_range = {});

// Records `mapping` on the final graph, together with its clipping limits, padding and tiling.
void finish_image_mapping(const format::ImageMapping& mapping, format::Graph& graph);

}  // namespace octavo::converter
