// The converter's last stage: lowers the real-valued IR to the file's operators with fused epilogues.
#pragma once

#include "converter/ir/network.h"
#include "converter/report.h"

namespace octavo::emit {

// `network` must have passed through passes::optimize_network(). Adds the convolutions to report.layers.
format::Graph emit_graph(const ir::Network& network, converter::Report& report);

}  // namespace octavo::emit
