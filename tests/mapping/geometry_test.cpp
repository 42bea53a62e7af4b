// Models with a fixed size or without padding return any image at their scale.
#include "converter/mapping/geometry.h"

#include "tests/api/support.h"

namespace octavo::testing {
namespace {

constexpr PixelFormat kRgba{OCTAVO_RGBA};

Model load_with_geometry(format::Graph graph, format::Size fixed_size = {}) {
  graph.inputs[0].fixed_size = fixed_size;
  mapping::record_image_geometry(graph);
  return load_model(graph);
}

TEST_CASE("an upscaler without padding gets a margin of repeated edge pixels") {
  const format::Graph graph = make_upscaler_model(3, 2, false);
  for (const ImageSize size : {ImageSize{1, 1}, {37, 22}}) {
    const Bitmap input = Bitmap::make_noise(size, {});
    Bitmap padded_input({size.width + 4, size.height + 4}, {});
    padded_input.for_each_pixel([&](int x, int y) {
      std::memcpy(padded_input.get_row(y) + 3 * x,
                  input.get_row(std::clamp(y - 2, 0, size.height - 1)) + 3 * std::clamp(x - 2, 0, size.width - 1), 3);
    });
    const std::vector<uint8_t> expected = run_image(load_model(graph), padded_input, {}).copy_bytes();
    REQUIRE(std::ssize(expected) == 3 * 4 * size.width * size.height);
    CHECK(run_image(load_with_geometry(graph), input, {}).copy_bytes() == expected);
    // Such a network has no border effects, so its tiles agree exactly.
    CHECK(run_image(load_with_geometry(graph, {12, 16}), input, {}).copy_bytes() == expected);
  }
  const octavo_shape array{4, {1, 3, 10, 10}};
  CHECK(load_with_geometry(graph).output_shapes({&array, 1})[0].dimensions[2] == 12);
}

TEST_CASE("tiled output equals untiled output if the overlap covers the receptive field") {
  for (const format::Graph& graph : {make_upscaler_model(3, 2), make_upscaler_model(1, 1), make_nearest_model(3, 3)}) {
    const Model tiled_model = load_with_geometry(graph, {16, 24});
    for (const ImageSize size : {ImageSize{24, 16}, {25, 17}, {100, 16}, {61, 83}}) {
      const Bitmap input = Bitmap::make_noise(size, kRgba);
      CHECK((run_image(tiled_model, input, kRgba).copy_bytes() ==
             run_image(load_model(graph), input, kRgba).copy_bytes()));
    }
    const Bitmap small_input = Bitmap::make_noise({5, 40}, kRgba);
    CHECK(run_image(tiled_model, small_input, kRgba).copy_bytes().size() ==
          run_image(load_model(graph), small_input, kRgba).copy_bytes().size());
  }
}

TEST_CASE("overlapping tiles are cross-faded linearly") {
  // This model multiplies by the tile's mean, which differs between the two tiles.
  Bitmap input({96, 64}, {});
  input.for_each_pixel([&](int x, int y) {
    for (int c = 0; c < 3; ++c) input.set_sample(x, y, c, x < 32 ? 0 : 255);
  });
  const Bitmap actual =
      run_image(load_with_geometry(make_global_average_model(), {64, 64}), input, {OCTAVO_RGB, OCTAVO_FLOAT32});
  for (int x = 32; x < 96; ++x) {
    const double weight = std::clamp((x + 0.5 - 40) / 16, 0.0, 1.0);
    CHECK(actual.get_sample(x, 5, 0) == doctest::Approx(std::lerp(127.5, 255.0, weight)));
  }
}

TEST_CASE("the planned memory of a tiled model does not depend on the image height") {
  const Context context(load_with_geometry(make_upscaler_model(3, 2), {64, 64}), {.threads = 1});
  CHECK(context.query_memory(1000, 100000).planned == context.query_memory(1000, 200).planned);
}

TEST_CASE("a geometry that does not fit the graph is rejected") {
  int32_t length = 0;
  for (const format::ImageAxis axis : {format::ImageAxis{3, 1}, {2, 1, 8}, {2, 1, 0, 9}, {6, 3, 0, 3}}) {
    const Model model = load_model(make_tiled(make_nearest_model(3, 2), {16, 16}, axis));
    check_status(octavo_model_output_size(model.get(), 40, 40, &length, &length), OCTAVO_INVALID_MODEL, "tile overlap");
  }
}

}  // namespace
}  // namespace octavo::testing
