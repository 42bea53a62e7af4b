// Runs one model 10,000 times over 1,000 sizes and prints the resident memory after each pass over them.
//   octavo-soak MODEL.octavo [onednn]
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "octavo/octavo.hpp"
#ifdef OCTAVO_SOAK_ONEDNN
#include "octavo/onednn.h"
#endif

namespace {

double read_resident_mebibytes() {
  double total_pages = 0;
  double resident_pages = 0;
  std::ifstream("/proc/self/statm") >> total_pages >> resident_pages;
  return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

void run_soak_test(const octavo::Model& model) {
  octavo::Context context(model, {.threads = 2});
  const octavo_shape max_shape = octavo::shape_of(model.input(), 176, 116);
  std::vector<float> input(octavo::element_count(max_shape));
  std::vector<std::vector<float>> storage;
  for (const octavo_shape& shape : model.output_shapes({&max_shape, 1}))
    storage.emplace_back(octavo::element_count(shape));

  std::printf("runs resident_mib\n0 %.2f\n", read_resident_mebibytes());
  for (int run_index = 1; run_index <= 10'000; ++run_index) {
    const int size_index = run_index * 337 % 1000;
    const octavo_shape shape = octavo::shape_of(model.input(), 20 + size_index % 40 * 4, 20 + size_index / 40 * 4);
    const octavo_tensor tensor{input.data(), model.input().type, shape};
    std::vector<octavo_tensor> outputs;
    for (const octavo_shape& output : model.output_shapes({&shape, 1})) {
      outputs.push_back({storage[outputs.size()].data(), model.output(outputs.size()).type, output});
    }
    context.run({&tensor, 1}, outputs);
    if (run_index % 1000 == 0) std::printf("%d %.2f\n", run_index, read_resident_mebibytes());
  }
}

}  // namespace

int main(int argc, char** argv) {
  octavo_model_options options{};
#ifdef OCTAVO_SOAK_ONEDNN
  if (argc == 3 && std::string(argv[2]) == "onednn") options.fallback = octavo_onednn_fallback();
#endif
  try {
    if (argc != (options.fallback == nullptr ? 2 : 3)) {
      throw std::runtime_error("usage: octavo-soak MODEL.octavo [onednn, in a build that has it]");
    }
    run_soak_test(octavo::Model::from_file(argv[1], options));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
