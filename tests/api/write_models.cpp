// Writes the models that the tests of the tools and packages use into the current directory.
// --slow adds a large one.
#include <string>

#include "format/file.h"
#include "runtime/tools/common/atomic_file.h"
#include "tests/api/models.h"

int main(int argc, char** argv) {
  using namespace octavo;
  const auto write_model = [](const std::string& name, const format::Graph& graph) {
    const std::vector<uint8_t> bytes = format::serialize(graph);
    io::write_file(name + ".octavo", bytes.data(), bytes.size());
  };
  write_model("nearest", testing::make_nearest_model(3, 2));
  write_model("luma", testing::make_nearest_model(1, 2));
  write_model("bytes", testing::make_nearest_model(3, 2, format::ElementType::kUint8));
  write_model("identity", testing::make_nearest_model(3, 1));
  write_model("identity_bytes", testing::make_nearest_model(3, 1, format::ElementType::kUint8));
  write_model("denoiser", testing::make_upscaler_model(1, 1));
  format::Graph permuted_graph = testing::make_nearest_model(3, 1);
  std::get<format::Rearrange>(permuted_graph.nodes[0].op).source_channels = {1, 2, 0};
  write_model("rotated", permuted_graph);
  write_model("upscaler", testing::make_upscaler_model(3, 2));
  write_model("unpadded", testing::make_upscaler_model(3, 2, false));
  write_model("unet", testing::make_autoencoder_model(true));
  write_model("strength", testing::add_strength(testing::make_autoencoder_model(true)));
  write_model("gated", testing::make_attention_model(12));
  write_model("two_outputs", testing::make_two_output_model());
  if (argc > 1 && std::string(argv[1]) == "--slow") write_model("slow", testing::make_slow_model());
  format::Graph escaped_name_graph = testing::make_nearest_model(3, 2);
  escaped_name_graph.name = escaped_name_graph.nodes[0].name = escaped_name_graph.inputs[0].name = "a\"b\x1b[2J\n\xff";
  write_model("named", escaped_name_graph);
}
