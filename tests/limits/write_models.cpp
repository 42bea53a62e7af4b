// Writes a model that exceeds each limit into past/, and valid models whose tensors exceed a limit on a large image.
#include <filesystem>

#include "format/file.h"
#include "runtime/tools/common/atomic_file.h"
#include "tests/format/limit_violations.h"

namespace {

using namespace octavo::format;

void write_model(const std::string& name, const Graph& graph) {
  const std::vector<uint8_t> bytes = serialize_unchecked(graph);
  octavo::io::write_file(name + ".octavo", bytes.data(), bytes.size());
}

void write_gray_model(const std::string& name, const std::vector<Operator>& operators) {
  Graph graph = make_input_graph(Storage::kQuantized, 1);
  graph.outputs[0].type = ElementType::kUint8;
  for (const Operator& op : operators) append_node(graph, name, op);
  write_model(name, graph);
}

}  // namespace

int main() {
  std::filesystem::create_directory("past");
  for (const LimitViolation& test_case : make_limit_violations()) {
    write_model("past/" + test_case.name, test_case.graph);
  }
  write_gray_model("copy", {Pointwise{}});
  write_gray_model("upscale", {Rearrange{{kMaxBlockSize, kMaxBlockSize},
                                         std::vector<int32_t>(size_t{kMaxBlockSize} * kMaxBlockSize)}});
  write_gray_model("widen", {make_uniform_conv(1, 4096, {1}), make_uniform_conv(4096, 1, {1})});
  write_gray_model("pool", {GlobalPool{}});
}
