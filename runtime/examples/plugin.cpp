// A filter plug-in that links Octavo statically. It runs on the host's threads and exports no Octavo symbol, so other
// plug-ins may embed other versions.
#include "plugin.h"

#include <octavo/octavo.hpp>

#ifdef _WIN32
#define PLUGIN_EXPORT extern "C" __declspec(dllexport)
#else
#define PLUGIN_EXPORT extern "C" __attribute__((visibility("default")))
#endif

namespace {

octavo_image to_octavo_image(const host_bitmap& bitmap) {
  return {bitmap.bgra, bitmap.width, bitmap.height, OCTAVO_BGRA, OCTAVO_UINT8, bitmap.stride, 0};
}

}  // namespace

PLUGIN_EXPORT int apply_filter(const host_services* host, const char* model_path, host_bitmap input,
                               host_bitmap* result) {
  try {
    const auto model = octavo::Model::from_file(model_path);
    octavo::Context context(model, {.memory_budget = size_t{64} << 20, .parallel_for = host->parallel_for});
    context.set_progress([&](float completed_fraction) { return host->progress(nullptr, completed_fraction) != 0; });
    const auto [width, height] = model.output_size(input.width, input.height);
    *result = host->new_bitmap(width, height);
    context.run(to_octavo_image(input), to_octavo_image(*result));
    return 1;
  } catch (const std::exception& error) {
    host->show_error(error.what());
    return 0;
  }
}
