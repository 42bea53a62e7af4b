// Files of formats 1 and 2 store only the part of the image mapping that the user stated. Their readers inferred the
// rest from the quantizers on each load, by the rules in migration.cpp. Those rules are frozen: a change would alter
// the images of shipped models. The converter starts from the same result, and corrects it by running the model.
#pragma once

#include "format/image_mapping.h"

namespace octavo::format {

// A port with a range, mean or stddev counts as stated. A graph does not record whether the source model's quantized
// type was signed; pass `has_unsigned_quantization` if it is known to be unsigned.
ImageMapping infer_mapping_from_quantizers(const Graph& graph, bool has_unsigned_quantization = false);

// The value for `mapping.runs_per_channel`: as stated on the image input, or else inferred from the graph.
bool should_run_per_channel(const Graph& graph, const ImageMapping& mapping);

// Adds the image mapping to a validated graph of format 1 or 2.
void migrate_image_mapping(Graph& graph);

}  // namespace octavo::format
