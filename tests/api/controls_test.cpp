// Resampling, alpha through the model and wrapped borders. tests/tools compares the resampling with Pillow's.
#include <utility>

#include "tests/api/support.h"

namespace octavo::testing {
namespace {

using Configure = std::function<void(Context&)>;

Bitmap run_configured(const Model& model, const Bitmap& input, PixelFormat format, const Configure& configure,
                      const octavo_context_options& options = {.threads = 2}) {
  Context context(model, options);
  configure(context);
  Bitmap output(context.output_size(input.image().width, input.image().height), format);
  context.run(input.image(), output.image());
  return output;
}

Bitmap run_as_stream(Context& context, const Bitmap& input, PixelFormat format) {
  const octavo_image& image = input.image();
  Bitmap output(context.output_size(image.width, image.height), format);
  using Bitmaps = std::pair<const Bitmap*, const Bitmap*>;
  Bitmaps bitmaps{&input, &output};
  const auto read_row = [](void* user, int32_t y, void* pixels) {
    const Bitmap& source = *static_cast<Bitmaps*>(user)->first;
    std::memcpy(pixels, source.get_row(y), source.row_bytes());
    return 1;
  };
  const auto write_row = [](void* user, int32_t y, const void* pixels) {
    const Bitmap& destination = *static_cast<Bitmaps*>(user)->second;
    std::memcpy(destination.get_row(y), pixels, destination.row_bytes());
    return 1;
  };
  context.run(octavo_stream{image.width, image.height, image.channels, image.type, format.channels, format.type,
                            read_row, write_row, &bitmaps});
  return output;
}

// Noise with a transparent and an opaque band.
Bitmap make_sprite(ImageSize size, octavo_channels channels) {
  Bitmap sprite = Bitmap::make_noise(size, {channels});
  sprite.for_each_pixel([&](int x, int y) {
    if (x < 4 || x >= size.width - 4) sprite.set_sample(x, y, 3, x < 4 ? 0 : 255);
  });
  return sprite;
}

Bitmap repeat_3x3(const Bitmap& input) {
  const octavo_image& image = input.image();
  Bitmap tiling({3 * image.width, 3 * image.height}, {image.channels});
  for (int y = 0; y < 3 * image.height; ++y) {
    for (size_t i = 0; i < 3; ++i)
      std::memcpy(tiling.get_row(y) + i * input.row_bytes(), input.get_row(y % image.height), input.row_bytes());
  }
  return tiling;
}

double compare_with_region(const Bitmap& actual, const Bitmap& expected, int left, int top) {
  return compute_max_error(actual, [&](int x, int y, int c) { return expected.get_sample(x + left, y + top, c); });
}

std::vector<format::Graph> make_local_models() {
  return {make_upscaler_model(3, 2), make_upscaler_model(1, 3), make_upscaler_model(1, 1), make_autoencoder_model(true),
          make_tiled(make_upscaler_model(3, 2), {32, 32}, {2, 1, 0, 8})};
}

TEST_CASE("wrapped borders give the middle of a 3x3 tiling") {
  for (const format::Graph& graph : make_local_models()) {
    const Model model = load_model(graph);
    const Bitmap input = make_sprite({38, 22}, OCTAVO_RGBA);
    for (const double scale : {0.0, 1.5}) {
      const Bitmap expected =
          run_configured(model, repeat_3x3(input), {OCTAVO_RGBA}, [&](Context& context) { context.set_scale(scale); });
      const Bitmap actual = run_configured(model, input, {OCTAVO_RGBA}, [&](Context& context) {
        context.set_scale(scale);
        context.set_border(OCTAVO_BORDER_WRAP);
      });
      CHECK(compare_with_region(actual, expected, actual.image().width, actual.image().height) == 0);
    }
  }
}

TEST_CASE("a model's other inputs wrap with the image") {
  const Model model = load_model(add_strength(make_upscaler_model(3, 1), true));
  const auto run_with_mask = [&](const Bitmap& image, octavo_border border) {
    return run_configured(model, image, {}, [&](Context& context) {
      const octavo_buffer inputs[] = {{}, {nullptr, &image.image()}};
      context.bind_inputs(inputs);
      context.set_border(border);
    });
  };
  const Bitmap input = Bitmap::make_noise({9, 7}, {});
  CHECK(compare_with_region(run_with_mask(input, OCTAVO_BORDER_WRAP),
                            run_with_mask(repeat_3x3(input), OCTAVO_BORDER_DEFAULT), 9, 7) == 0);
}

TEST_CASE("the controls give the same bytes for images, regions, streams and budgets") {
  std::vector<format::Graph> graphs = make_local_models();
  graphs.push_back(make_global_average_model());
  std::minstd_rand random(5);
  for (const format::Graph& graph : graphs) {
    const Model model = load_model(graph);
    for (int combination = 1; combination < 8; ++combination) {
      INFO(graph.name, ", combination ", combination);
      const ImageSize size{20 + static_cast<int>(random() % 280), 5 + static_cast<int>(random() % 150)};
      const Configure configure = [&](Context& context) {
        if ((combination & 1) != 0) context.set_output_size(size);
        if ((combination & 2) != 0) context.set_border(OCTAVO_BORDER_WRAP);
        if ((combination & 4) != 0) context.set_alpha(OCTAVO_ALPHA_MODEL);
      };
      const PixelFormat format{combination == 5 ? OCTAVO_GREY_ALPHA : OCTAVO_BGRA,
                               combination == 3 ? OCTAVO_FLOAT32 : OCTAVO_UINT8};
      const Bitmap input = make_sprite({41, 53}, OCTAVO_RGBA);
      const Bitmap expected = run_configured(model, input, format, configure);

      Context context(model, {.threads = 3});
      configure(context);
      CHECK(compare_with_region(run_as_stream(context, input, format), expected, 0, 0) == 0);
      const int left = expected.image().width / 3;
      const int top = expected.image().height / 2;
      const Bitmap region({expected.image().width - left, 2}, format);
      context.run_region(input.image(), region.image(), left, top);
      CHECK(compare_with_region(region, expected, left, top) == 0);
      const octavo_context_options min_budget{.threads = 1, .memory_budget = context.query_memory(41, 53).minimum};
      CHECK(compare_with_region(run_configured(model, input, format, configure, min_budget), expected, 0, 0) == 0);
    }
  }
}

TEST_CASE("alpha through the model is the model's result for a gray image, except in flat areas") {
  const Model model = load_model(make_upscaler_model(3, 2));
  const Bitmap input = make_sprite({24, 9}, OCTAVO_RGBA);
  Bitmap mask({24, 9}, {OCTAVO_GREY});
  mask.for_each_pixel([&](int x, int y) { mask.set_sample(x, y, 0, static_cast<int>(input.get_sample(x, y, 3))); });
  const Bitmap upscaled_mask = run_image(model, mask, {OCTAVO_GREY});
  const Bitmap bilinear = run_image(model, input, {OCTAVO_RGBA});
  const Bitmap actual =
      run_configured(model, input, {OCTAVO_RGBA}, [](Context& context) { context.set_alpha(OCTAVO_ALPHA_MODEL); });
  CHECK(compute_max_error(actual, [&](int x, int y, int c) {
          const bool is_flat = x < 7 || x > 40;
          return c < 3 || is_flat ? bilinear.get_sample(x, y, c) : upscaled_mask.get_sample(x, y, 0);
        }) == 0);
}

TEST_CASE("a resampled or wrapped frame agrees with the same image") {
  for (const int channel_count : {1, 3}) {
    const Model model = load_model(make_nearest_model(channel_count, 2));
    Context context(model, {.threads = 2});
    context.set_output_size({150, 40});
    context.set_border(channel_count == 1 ? OCTAVO_BORDER_WRAP : OCTAVO_BORDER_DEFAULT);
    const Bitmap luma = Bitmap::make_noise({50, 30}, {OCTAVO_GREY});
    const Bitmap expected({150, 40}, {OCTAVO_GREY});
    context.run(luma.image(), expected.image());

    std::vector<uint8_t> chroma(size_t{25} * 15, 128);
    std::vector<uint8_t> actual_chroma(size_t{150} * 20);
    const Bitmap actual({150, 40}, {OCTAVO_GREY});
    context.run_frame({{luma.image().data, chroma.data(), chroma.data()}, {}, 50, 30, OCTAVO_YUV420, 8, 1},
                      {{actual.image().data, actual_chroma.data()}, {}, 150, 40, OCTAVO_NV12, 8, 1});
    CHECK(compare_with_region(actual, expected, 0, 0) == 0);
    CHECK(actual_chroma == std::vector<uint8_t>(actual_chroma.size(), 128));
  }
}

TEST_CASE("the output size follows the last setting, and invalid settings are rejected") {
  Context context(load_model(make_nearest_model(3, 4)));
  const auto get_size = [&] {
    const ImageSize size = context.output_size(10, 7);
    return std::pair(size.width, size.height);
  };
  context.set_scale(1.5);
  CHECK(get_size() == std::pair(15, 11));
  context.set_output_size({0, 14});
  CHECK(get_size() == std::pair(20, 14));
  context.set_scale(0);
  CHECK(get_size() == std::pair(40, 28));
  check_invalid(octavo_context_set_scale(context.get(), -1), "the scale is -1");
  check_invalid(octavo_context_set_scale(context.get(), std::nan("")), "use a positive factor");
  check_invalid(octavo_context_set_output_size(context.get(), -2, 3), "the output size is -2x3");
  context.set_scale(1e9);
  ImageSize size;
  check_invalid(octavo_context_output_size(context.get(), 10, 7, &size.width, &size.height), "past the limit");

  Context cropping_context(load_model(make_upscaler_model(3, 2, false)));
  cropping_context.set_border(OCTAVO_BORDER_WRAP);
  check_invalid(octavo_context_output_size(cropping_context.get(), 10, 7, &size.width, &size.height), "cannot wrap");
}

}  // namespace
}  // namespace octavo::testing
