#include <algorithm>
#include <cmath>
#include <functional>

#include "tests/api/support.h"
#include "tests/reference/interpreter.h"

namespace octavo::testing {
namespace {

constexpr PixelFormat kRgb8{};
constexpr PixelFormat kRgba8{OCTAVO_RGBA};
constexpr PixelFormat kPlanarFloat{OCTAVO_RGB, OCTAVO_FLOAT32, true};

// In 8-bit levels.
constexpr double kFloatTolerance = 1e-3;
constexpr double kByteTolerance = 0.5 + kFloatTolerance;

double compute_luma(const Bitmap& bitmap, int x, int y) {
  return 0.299 * bitmap.get_sample(x, y, 0) + 0.587 * bitmap.get_sample(x, y, 1) + 0.114 * bitmap.get_sample(x, y, 2);
}

// Samples `get_value` at the input position that corresponds to the center of output pixel (x, y).
double interpolate_bilinear(const Bitmap& bitmap, double ratio, int x, int y,
                            const std::function<double(int x, int y)>& get_value) {
  const double source_x = std::clamp((x + 0.5) / ratio - 0.5, 0.0, bitmap.image().width - 1.0);
  const double source_y = std::clamp((y + 0.5) / ratio - 0.5, 0.0, bitmap.image().height - 1.0);
  const auto interpolate_row = [&](double row) {
    const auto get_column_value = [&](double column) {
      return get_value(static_cast<int>(column), static_cast<int>(row));
    };
    return std::lerp(get_column_value(std::floor(source_x)), get_column_value(std::ceil(source_x)),
                     source_x - std::floor(source_x));
  };
  return std::lerp(interpolate_row(std::floor(source_y)), interpolate_row(std::ceil(source_y)),
                   source_y - std::floor(source_y));
}

double compute_resized_alpha(const Bitmap& bitmap, double ratio, int x, int y) {
  return interpolate_bilinear(bitmap, ratio, x, y,
                              [&](int column, int row) { return bitmap.get_sample(column, row, 3); });
}

std::vector<PixelFormat> list_pixel_formats() {
  std::vector<PixelFormat> formats;
  for (const auto channels :
       {OCTAVO_GREY, OCTAVO_GREY_ALPHA, OCTAVO_RGB, OCTAVO_BGR, OCTAVO_RGBA, OCTAVO_BGRA, OCTAVO_BGRX}) {
    for (const auto type : {OCTAVO_UINT8, OCTAVO_UINT16, OCTAVO_FLOAT32}) {
      for (const bool is_planar : {false, true}) {
        const int format_index = static_cast<int>(formats.size());
        formats.push_back({channels, type, is_planar, format_index % 5, format_index % 7 < 3});
      }
    }
  }
  return formats;
}

TEST_CASE("every pixel format converts to every other") {
  const Model model = load_model(make_nearest_model(3, 2));
  for (const PixelFormat& input_format : list_pixel_formats()) {
    const Bitmap input = Bitmap::make_noise({19, 3}, input_format);
    for (const PixelFormat& output_format : list_pixel_formats()) {
      INFO(input_format.channels, " ", input_format.type, " ", input_format.is_planar, " to ", output_format.channels,
           " ", output_format.type, " ", output_format.is_planar);
      const Bitmap output = run_image(model, input, output_format, {.threads = 1});
      const auto get_expected = [&](int x, int y, int c) {
        if (c == 3) return has_alpha(output_format.channels) ? compute_resized_alpha(input, 2, x, y) : 255;
        return channel_count(output_format.channels) < 3 ? compute_luma(input, x / 2, y / 2)
                                                         : input.get_sample(x / 2, y / 2, c);
      };
      const double quantization_scale = output_format.type == OCTAVO_UINT8    ? 1
                                        : output_format.type == OCTAVO_UINT16 ? 1 / 257.0
                                                                              : 0;
      CHECK(compute_max_error(output, get_expected) <= quantization_scale / 2 + kFloatTolerance);
      CHECK(output.is_padding_intact());
    }
  }
}

TEST_CASE("an X channel is ignored on input and written as opaque") {
  const Bitmap input({1, 1}, {OCTAVO_RGBX});
  std::memcpy(input.get_row(0), "\1\2\3", 4);
  for (const int32_t channel_count : {1, 3, 4}) {
    CHECK(run_image(load_model(make_nearest_model(channel_count, 1)), input, {OCTAVO_BGRX}).copy_bytes() ==
          std::vector<uint8_t>{3, 2, 1, 255});
  }
}

TEST_CASE("an image run equals the reference interpreter on pixels / 255") {
  const format::Graph graph = make_upscaler_model(3, 3);
  const Bitmap planar_input = Bitmap::make_noise({301, 9}, kPlanarFloat);
  const std::vector<reference::Array> inputs{{{9, 301}, planar_input.copy_bytes()}};
  const std::vector<uint8_t> expected = reference::run_graph(graph, inputs)[0].bytes;
  for (const PixelFormat& input_format :
       {kPlanarFloat, kRgb8, PixelFormat{OCTAVO_BGRA, OCTAVO_UINT16, false, 3, true}}) {
    CHECK(run_image(load_model(graph), Bitmap::make_noise({301, 9}, input_format), kPlanarFloat).copy_bytes() ==
          expected);
  }
}

TEST_CASE("integer samples are clamped, and NaN is black") {
  const Bitmap input({5, 1}, {OCTAVO_GREY, OCTAVO_FLOAT32});
  const float values[] = {-3, 1e30F, NAN, INFINITY, 0.25F};
  std::memcpy(input.get_row(0), values, sizeof values);
  CHECK(run_image(load_model(make_nearest_model(1, 1)), input, {OCTAVO_GREY}).copy_bytes() ==
        std::vector<uint8_t>{0, 255, 0, 255, 64});
}

TEST_CASE("a model with integer ports receives the 8-bit samples unchanged") {
  const Bitmap input = Bitmap::make_noise({600, 2}, kRgb8);
  for (const auto type : {format::ElementType::kUint8, format::ElementType::kInt8}) {
    const Model model = load_model(make_nearest_model(3, 1, type));
    CHECK(run_image(model, input, kRgb8).copy_bytes() == input.copy_bytes());
    std::vector<uint8_t> elements(input.copy_bytes().size());
    const octavo_tensor tensor{elements.data(), model.output().type, shape_of(model.output(), 600, 2)};
    Context(model).run(std::vector<octavo_buffer>{{nullptr, &input.image()}}, std::vector<octavo_buffer>{{&tensor}});
    for (uint8_t& element : elements) element ^= type == format::ElementType::kInt8 ? 0x80 : 0;
    CHECK(elements == input.copy_bytes());
  }
}

TEST_CASE("the stored range, mean, std and channel order apply to the input and the output") {
  format::Graph graph = make_nearest_model(3, 1);
  const format::ImageConvention convention{2, {0.5F, 1, 1.5F}, {0.25F, 2, -1}, true};
  graph.inputs[0].image = convention;
  const Bitmap input = Bitmap::make_noise({7, 2}, kRgb8);
  const auto get_normalized = [&](int x, int y, int c) {
    return c == 3 ? 255 : 255 * (input.get_sample(x, y, 2 - c) / 255 * 2 - convention.mean[c]) / convention.stddev[c];
  };
  CHECK(compute_max_error(run_image(load_model(graph), input, kPlanarFloat), get_normalized) < kFloatTolerance);
  graph.outputs[0].image = convention;
  CHECK(run_image(load_model(graph), input, kRgb8).copy_bytes() == input.copy_bytes());
}

TEST_CASE("alpha is resized bilinearly at any ratio") {
  const Bitmap input = Bitmap::make_noise({600, 8}, kRgba8);
  for (const double ratio : {1.0, 2.0, 3.0, 4.0, 5.0, 8.0, 9.0, 1.5, 0.5, 0.125}) {
    CAPTURE(ratio);
    const Bitmap output = run_image(load_model(make_resize_model(ratio)), input, kRgba8);
    const auto get_expected = [&](int x, int y, int c) {
      return c == 3 ? compute_resized_alpha(input, ratio, x, y) : output.get_sample(x, y, c);
    };
    CHECK(compute_max_error(output, get_expected) <= kByteTolerance);
  }
}

TEST_CASE("alpha stays aligned with the color when the network crops the edges") {
  const Bitmap input = Bitmap::make_noise({20, 12}, kRgba8);
  const Bitmap output = run_image(load_model(make_upscaler_model(3, 2, false)), input, kRgba8);
  REQUIRE(output.image().width == 32);
  const auto get_expected = [&](int x, int y, int c) {
    return c == 3 ? compute_resized_alpha(input, 2, x + 4, y + 4) : output.get_sample(x, y, c);
  };
  CHECK(compute_max_error(output, get_expected) <= kByteTolerance);
}

TEST_CASE("a four-channel model computes the output alpha") {
  const Model model = load_model(make_nearest_model(4, 2));
  for (const PixelFormat& input_format : {kRgba8, kRgb8}) {
    const Bitmap input = Bitmap::make_noise({9, 4}, input_format);
    const auto get_expected = [&](int x, int y, int c) { return input.get_sample(x / 2, y / 2, c); };
    CHECK(compute_max_error(run_image(model, input, {OCTAVO_BGRA}), get_expected) == 0);
  }
}

TEST_CASE("a model with four input and three output channels requires an input with alpha") {
  const Model model = load_model(make_four_to_three_model());
  const Bitmap input = Bitmap::make_noise({9, 4}, kRgba8);
  CHECK(run_image(model, input, kRgba8).copy_bytes() == input.copy_bytes());
  CHECK_THROWS(run_image(model, Bitmap::make_noise({9, 4}, kRgb8), kRgb8));
}

TEST_CASE("a luma model preserves the chroma of the image") {
  const Bitmap input = Bitmap::make_noise({290, 5}, kRgba8);
  const auto get_expected = [&](int x, int y, int c) {
    if (c == 3) return compute_resized_alpha(input, 3, x, y);
    const auto get_chroma = [&](int column, int row) {
      return input.get_sample(column, row, c) - compute_luma(input, column, row);
    };
    return std::clamp(compute_luma(input, x / 3, y / 3) + interpolate_bilinear(input, 3, x, y, get_chroma), 0.0, 255.0);
  };
  CHECK(compute_max_error(run_image(load_model(make_nearest_model(1, 3)), input, kRgba8), get_expected) <=
        kByteTolerance);
  CHECK(run_image(load_model(make_nearest_model(1, 1)), input, kRgba8).copy_bytes() == input.copy_bytes());
}

// Noise in an annulus and a few isolated pixels. All other pixels have alpha 0 and the color `transparent_value`.
Bitmap make_masked_noise(ImageSize size, PixelFormat format, int transparent_value) {
  Bitmap bitmap = Bitmap::make_noise(size, format);
  bitmap.for_each_pixel([&](int x, int y) {
    const double radius = std::hypot(x - size.width / 2, y - size.height / 2);
    if ((radius > 8 && radius < 16) || (x % 47 == 0 && y % 53 == 2)) return;
    for (int c = 0; c < 4; ++c) bitmap.set_sample(x, y, c, c == 3 ? 0 : transparent_value);
  });
  return bitmap;
}

TEST_CASE("the color of transparent pixels does not affect the output") {
  for (const format::Graph& graph :
       {make_upscaler_model(3, 2), make_upscaler_model(1, 3), make_upscaler_model(1, 1), make_upscaler_model(4, 2),
        make_autoencoder_model(true), make_global_average_model()}) {
    const Model model = load_model(graph);
    for (const PixelFormat& format : {kRgba8, PixelFormat{OCTAVO_GREY_ALPHA, OCTAVO_FLOAT32, true}}) {
      const Bitmap black_background = make_masked_noise({130, 41}, format, 0);
      const Bitmap white_background = make_masked_noise({130, 41}, format, 255);
      if (format.type == OCTAVO_FLOAT32)
        std::memset(white_background.get_row(0), 0xFF, white_background.row_bytes());  // NaN
      CHECK(run_image(model, black_background, format).copy_bytes() ==
            run_image(model, white_background, format).copy_bytes());
    }
  }
}

TEST_CASE("a solid-color shape on a transparent background has no fringe") {
  const auto fill_solid_color = [](Bitmap& bitmap, bool includes_transparent) {
    bitmap.for_each_pixel([&](int x, int y) {
      for (int c = 0; c < 3 && (includes_transparent || bitmap.get_sample(x, y, 3) > 0); ++c)
        bitmap.set_sample(x, y, c, 240 - 90 * c);
    });
  };
  Bitmap shape = make_masked_noise({70, 70}, kRgba8, 0);
  Bitmap solid_image({70, 70}, kRgb8);
  fill_solid_color(shape, false);
  fill_solid_color(solid_image, true);
  for (const format::Graph& graph :
       {make_upscaler_model(3, 2), make_upscaler_model(1, 3), make_autoencoder_model(false)}) {
    const Bitmap output = run_image(load_model(graph), shape, kRgba8);
    const Bitmap expected = run_image(load_model(graph), solid_image, kRgb8);
    const auto get_expected_if_visible = [&](int x, int y, int c) {
      return (c == 3 || output.get_sample(x, y, 3) == 0 ? output : expected).get_sample(x, y, c);
    };
    CHECK(compute_max_error(output, get_expected_if_visible) == 0);
  }
}

TEST_CASE("a single-channel model that preserves the size runs per channel") {
  format::Graph graph = make_upscaler_model(1, 1);
  const Model model = load_model(graph);
  const Bitmap input = Bitmap::make_noise({530, 4}, kRgba8);
  std::vector<Bitmap> channel_outputs;
  for (int c = 0; c < 3; ++c) {
    Bitmap plane({530, 4}, {OCTAVO_GREY});
    plane.for_each_pixel([&](int x, int y) { plane.set_sample(x, y, 0, static_cast<int>(input.get_sample(x, y, c))); });
    channel_outputs.push_back(run_image(model, plane, {OCTAVO_GREY}));
  }
  for (const PixelFormat& output_format : list_pixel_formats()) {
    if (channel_count(output_format.channels) < 3) continue;
    const auto get_expected = [&](int x, int y, int c) {
      return c < 3                               ? channel_outputs[c].get_sample(x, y, 0)
             : has_alpha(output_format.channels) ? input.get_sample(x, y, 3)
                                                 : 255;
    };
    const Bitmap output = run_image(model, input, output_format);
    CHECK(compute_max_error(output, get_expected) <= kFloatTolerance);
    CHECK(output.is_padding_intact());
  }

  const auto run_with_color_mode = [&](const format::Graph& source_graph, octavo_colour color_mode) {
    Context context(load_model(source_graph));
    context.set_colour(color_mode);
    const Bitmap output(load_model(source_graph).output_size(530, 4), kRgb8);
    context.run(input.image(), output.image());
    return output.copy_bytes();
  };
  const std::vector<uint8_t> luma_output = run_with_color_mode(graph, OCTAVO_COLOUR_LUMA);
  const std::vector<uint8_t> per_channel_output = run_with_color_mode(graph, OCTAVO_COLOUR_DEFAULT);
  CHECK(luma_output != per_channel_output);
  graph.inputs[0].image.color = format::ImageConvention::Color::kLuma;
  CHECK(run_with_color_mode(graph, OCTAVO_COLOUR_DEFAULT) == luma_output);
  CHECK(run_with_color_mode(graph, OCTAVO_COLOUR_EACH_CHANNEL) == per_channel_output);
  CHECK(run_with_color_mode(make_nearest_model(1, 2), OCTAVO_COLOUR_EACH_CHANNEL) ==
        run_with_color_mode(make_nearest_model(3, 2), OCTAVO_COLOUR_EACH_CHANNEL));
}

TEST_CASE("unsupported input sizes are padded by edge replication and the output is cropped") {
  for (const bool has_skip_connection : {true, false}) {
    const Model model = load_model(make_autoencoder_model(has_skip_connection));
    for (const ImageSize size : {ImageSize{1, 1}, {13, 8}, {16, 10}, {515, 7}}) {
      const Bitmap input = Bitmap::make_noise(size, kRgba8);
      Bitmap padded_input({(size.width + 3) / 4 * 4, (size.height + 3) / 4 * 4}, kRgba8);
      padded_input.for_each_pixel([&](int x, int y) {
        const uint8_t* pixel = input.get_row(std::min(y, size.height - 1)) + 4 * std::min(x, size.width - 1);
        std::memcpy(padded_input.get_row(y) + 4 * x, pixel, 4);
      });
      const Bitmap full_output = run_image(model, padded_input, kRgba8);
      const Bitmap output = run_image(model, input, kRgba8);
      CHECK(output.image().width == size.width);
      CHECK(output.image().height == size.height);
      CHECK(compute_max_error(output, [&](int x, int y, int c) { return full_output.get_sample(x, y, c); }) == 0);
    }
  }
}

std::vector<format::Graph> make_test_graphs() {
  format::Graph margin_graph = make_upscaler_model(3, 2, false);
  margin_graph.image_geometry = {{2, 1, 3}, {2, 1, 3}};
  return {margin_graph,
          make_tiled(make_upscaler_model(3, 2), {24, 40}, {2, 1, 0, 8}),
          make_tiled(make_upscaler_model(1, 1, false), {24, 40}, {1, 1, 2, 5}),
          make_tiled(make_resize_model(1.5), {20, 16}, {3, 2, 0, 6}),
          make_upscaler_model(3, 2),
          make_upscaler_model(1, 3),
          make_upscaler_model(3, 4, false),
          make_autoencoder_model(true),
          make_global_average_model(),
          make_resize_model(1.5),
          make_resize_model(0.25),
          make_two_output_model(),
          make_upscaler_model(1, 1)};
}

TEST_CASE("the portable pixel kernels produce the same bytes as the native ones") {
  for (const format::Graph& graph : make_test_graphs()) {
    const Model native_model = load_model(graph);
    const Model portable_model = load_model(graph, "portable");
    for (const PixelFormat& format : list_pixel_formats()) {
      const Bitmap input =
          has_alpha(format.channels) ? make_masked_noise({45, 5}, format, 9) : Bitmap::make_noise({45, 5}, format);
      CHECK(run_image(portable_model, input, format).copy_bytes() ==
            run_image(native_model, input, format).copy_bytes());
    }
  }
}

TEST_CASE("a region run equals the same region of the full output") {
  std::minstd_rand random(5);
  const auto get_random_below = [&](int limit) { return static_cast<int>(random() % limit); };
  const PixelFormat format{OCTAVO_BGRA, OCTAVO_FLOAT32, false, 4, true};
  const Bitmap input = make_masked_noise({150, 37}, kRgba8, 9);
  for (const format::Graph& graph : make_test_graphs()) {
    CAPTURE(graph.name);
    const Model model = load_model(graph);
    const Bitmap full_output = run_image(model, input, format);
    Context context(model, {.threads = 3});
    for (int i = 0; i < 10; ++i) {
      const int left = get_random_below(full_output.image().width);
      const int top = get_random_below(full_output.image().height);
      const Bitmap region_output({1 + get_random_below(full_output.image().width - left),
                                  1 + get_random_below(full_output.image().height - top)},
                                 format);
      context.run_region(input.image(), region_output.image(), left, top);
      CHECK(compute_max_error(region_output,
                              [&](int x, int y, int c) { return full_output.get_sample(left + x, top + y, c); }) == 0);
    }
  }
}

struct TestStream {
  const Bitmap& input;
  Bitmap output;
  int read_row_count = 0;
  int written_row_count = 0;
  int read_count_at_first_write = 0;
  int failing_row = -1;

  octavo_status run(const Context& context) {
    read_row_count = written_row_count = 0;
    const auto read_row = [](void* user, int32_t y, void* pixels) -> int {
      TestStream& test_stream = *static_cast<TestStream*>(user);
      std::memcpy(pixels, test_stream.input.get_row(y), test_stream.input.row_bytes());
      return y == test_stream.read_row_count++;
    };
    const auto write_row = [](void* user, int32_t y, const void* pixels) -> int {
      TestStream& test_stream = *static_cast<TestStream*>(user);
      if (y == 0) test_stream.read_count_at_first_write = test_stream.read_row_count;
      std::memcpy(test_stream.output.get_row(y), pixels, test_stream.output.row_bytes());
      return y == test_stream.written_row_count++ && y != test_stream.failing_row;
    };
    const octavo_image& input_image = input.image();
    const octavo_stream stream{input_image.width,
                               input_image.height,
                               input_image.channels,
                               input_image.type,
                               output.image().channels,
                               output.image().type,
                               read_row,
                               write_row,
                               this};
    return octavo_run_stream(context.get(), &stream);
  }
};

TEST_CASE("a stream equals an image run under every sufficient memory budget") {
  const PixelFormat format{OCTAVO_RGBA, OCTAVO_UINT16};
  const Bitmap input = make_masked_noise({61, 203}, kRgba8, 9);
  for (const format::Graph& graph : make_test_graphs()) {
    CAPTURE(graph.name);
    const Model model = load_model(graph);
    const std::vector<uint8_t> expected = run_image(model, input, format).copy_bytes();
    const auto make_stream = [&] { return TestStream{input, {model.output_size(61, 203), format}}; };

    const std::string expected_text = "the smallest that works is ";
    check_status(make_stream().run(Context(model, {2, 1})), OCTAVO_OUT_OF_MEMORY, expected_text);
    const std::string message = octavo_last_error();
    const size_t min_budget = std::stoull(message.substr(message.find(expected_text) + expected_text.size()));
    CHECK(make_stream().run(Context(model, {2, min_budget - 1})) == OCTAVO_OUT_OF_MEMORY);

    for (const size_t budget : {min_budget, 3 * min_budget, size_t{0}}) {
      TestStream test_stream = make_stream();
      const Context context(model, {2, budget});
      REQUIRE(test_stream.run(context) == OCTAVO_OK);
      CHECK(test_stream.output.copy_bytes() == expected);
      CHECK(test_stream.read_row_count == 203);
      if (budget != 0) CHECK(context.run_stats().working_bytes <= budget);
      if (budget == min_budget && graph.name != "global") CHECK(test_stream.read_count_at_first_write < 50);
    }
  }
}

TEST_CASE("an RGBA stream does not reuse the plan of an RGBX stream with the same row size") {
  // Large enough for several output chunks.
  const Bitmap input = make_masked_noise({700, 420}, kRgba8, 9);
  const Model model = load_model(make_nearest_model(3, 2));
  const Context context(model, {.threads = 2});
  const Bitmap opaque_input = Bitmap::make_noise({700, 420}, {OCTAVO_RGBX});
  TestStream opaque_stream{opaque_input, {{1400, 840}, {OCTAVO_RGBX, OCTAVO_FLOAT32}}};
  REQUIRE(opaque_stream.run(context) == OCTAVO_OK);
  const PixelFormat format{OCTAVO_RGBA, OCTAVO_FLOAT32};
  TestStream alpha_stream{input, {{1400, 840}, format}};
  REQUIRE(alpha_stream.run(context) == OCTAVO_OK);
  CHECK((alpha_stream.output.copy_bytes() == run_image(model, input, format).copy_bytes()));
}

TEST_CASE("a stream that buffers its entire input does not buffer its entire output") {
  const Bitmap input({2300, 2300}, kRgba8);
  TestStream test_stream{input, {{2300, 2300}, {OCTAVO_RGBA, OCTAVO_FLOAT32}}};
  const Context context(load_model(make_global_average_model()), {.threads = 2});
  REQUIRE(test_stream.run(context) == OCTAVO_OK);
  CHECK(context.run_stats().working_bytes < size_t{32} << 20);
  CHECK(context.run_stats().threads == 2);
}

TEST_CASE("bound inputs are padded and tiled with the image in image and stream runs") {
  const ImageSize size{45, 203};
  const Bitmap input = make_masked_noise(size, kRgba8, 9);
  const PixelFormat format{OCTAVO_RGBA, OCTAVO_UINT16};
  for (const format::Graph& graph :
       {make_autoencoder_model(true), make_tiled(make_autoencoder_model(true), {16, 16}, {1, 1, 0, 4})}) {
    const Bitmap unscaled_output = run_image(load_model(graph), input, format);
    for (const bool is_spatial : {false, true}) {
      CAPTURE(is_spatial);
      const Model model =
          load_model(make_tiled(add_strength(graph, is_spatial), graph.inputs[0].fixed_size, graph.image_geometry.y));
      const auto get_factor = [&](int x, int y) { return is_spatial && (x + y) % 3 == 0 ? 0.25F : 0.5F; };
      const ImageSize extent = is_spatial ? size : ImageSize{1, 1};
      std::vector<float> factors(size_t{3} * extent.width * extent.height);
      for (int i = 0; i < std::ssize(factors); ++i) factors[i] = get_factor(i / 3 % size.width, i / 3 / size.width);
      const octavo_tensor strength{factors.data(), OCTAVO_FLOAT32,
                                   shape_of(model.input(1), extent.width, extent.height)};

      Context context(model, {2, size_t{1} << 20});
      const Bitmap actual(size, format);
      check_invalid(octavo_run_image(context.get(), &input.image(), &actual.image()), "octavo_context_bind_inputs");
      context.bind_inputs(std::vector<octavo_buffer>{{}, {&strength}});
      context.run(input.image(), actual.image());
      // Without the strength the result is quantized, so each of its two blends rounds.
      const double tolerance = graph.image_geometry.y.tile_overlap != 0 ? 0.51 : 0.01;
      CHECK(compute_max_error(actual, [&](int x, int y, int c) {
              return unscaled_output.get_sample(x, y, c) * (c < 3 ? get_factor(x, y) : 1);
            }) < tolerance);
      TestStream test_stream{input, {size, format}};
      REQUIRE(test_stream.run(context) == OCTAVO_OK);
      CHECK((test_stream.output.copy_bytes() == actual.copy_bytes()));
    }
  }
}

TEST_CASE("a scalar input does not make a stream buffer its entire image") {
  const Bitmap input({2000, 3000}, kRgb8);
  const Model model = load_model(add_strength(make_nearest_model(3, 1)));
  float factors[3] = {1, 1, 1};
  const octavo_tensor strength{factors, OCTAVO_FLOAT32, shape_of(model.input(1), 1, 1)};
  Context context(model, {2, size_t{4} << 20});
  context.bind_inputs(std::vector<octavo_buffer>{{}, {&strength}});
  CHECK(TestStream{input, {{2000, 3000}, kRgb8}}.run(context) == OCTAVO_OK);
}

TEST_CASE("a mixed run preserves alpha") {
  const Model model = load_model(make_nearest_model(3, 2));
  const Bitmap input = make_masked_noise({45, 20}, kRgba8, 9);
  const Bitmap actual({90, 40}, kRgba8);
  Context(model).run(std::vector<octavo_buffer>{{nullptr, &input.image()}},
                     std::vector<octavo_buffer>{{nullptr, &actual.image()}});
  CHECK(actual.copy_bytes() == run_image(model, input, kRgba8).copy_bytes());
}

TEST_CASE("a float image above white is rejected unless the model can represent it") {
  const PixelFormat format{OCTAVO_RGB, OCTAVO_FLOAT32};
  Bitmap input = Bitmap::make_noise({9, 9}, format);
  input.set_sample(4, 7, 1, 3 * 255);
  CHECK(run_image(load_model(make_nearest_model(3, 2)), input, format).get_sample(8, 14, 1) == 3 * 255);
  const Context context(load_model(make_upscaler_model(3, 2)));
  TestStream test_stream{input, {{18, 18}, format}};
  check_invalid(octavo_run_image(context.get(), &input.image(), &test_stream.output.image()), "sample 3 at (4, 7)");
  check_invalid(test_stream.run(context), "sample 3 at (4, 7)");
}

TEST_CASE("a row callback can cancel a stream") {
  const Bitmap input = Bitmap::make_noise({8, 8}, kRgb8);
  TestStream test_stream{input, {{16, 16}, kRgb8}};
  const Context context(load_model(make_nearest_model(3, 2)));
  test_stream.failing_row = 5;
  CHECK(test_stream.run(context) == OCTAVO_CANCELLED);
  CHECK(test_stream.written_row_count == 6);
  test_stream.failing_row = -1;
  CHECK(test_stream.run(context) == OCTAVO_OK);
}

TEST_CASE("invalid images are rejected") {
  const Context context(load_model(make_nearest_model(3, 2)));
  const Bitmap input = Bitmap::make_noise({8, 4}, kRgb8);
  const Bitmap output({16, 8}, kRgb8);
  const auto check_rejected = [&](const std::string& expected_text, const std::function<void(octavo_image&)>& corrupt) {
    octavo_image corrupted = output.image();
    corrupt(corrupted);
    check_invalid(octavo_run_image(context.get(), &input.image(), &corrupted), expected_text);
  };
  check_rejected("null data", [](octavo_image& image) { image.data = nullptr; });
  check_rejected("gives 16x8", [](octavo_image& image) { image.height = 7; });
  check_rejected("width and height must be", [](octavo_image& image) { image.width = -1; });
  check_rejected("not pixels", [](octavo_image& image) { image.row_stride = 16; });
  check_rejected("exceeds the address space", [](octavo_image& image) { image.row_stride = PTRDIFF_MIN; });
  check_rejected("planes that overlap", [](octavo_image& image) { image.plane_stride = 8; });
  check_rejected("type = 1", [](octavo_image& image) { image.type = OCTAVO_INT8; });
  check_rejected("overlaps an input", [&](octavo_image& image) { image.data = input.get_row(3); });
  check_invalid(octavo_run_region(context.get(), &input.image(), &output.image(), 1, 0), "not inside");
  check_invalid(octavo_run_region(context.get(), &input.image(), &output.image(), 0, INT32_MAX), "not inside");

  ImageSize size;
  check_invalid(octavo_model_output_size(load_model(make_nearest_model(5, 2)).get(), 8, 8, &size.width, &size.height),
                "5 channels");
  check_invalid(
      octavo_model_output_size(load_model(make_upscaler_model(3, 2, false)).get(), 4, 9, &size.width, &size.height),
      "too small");
}

TEST_CASE("input and output may be the left and right halves of one buffer") {
  const Context context(load_model(make_nearest_model(3, 1)));
  const Bitmap canvas = Bitmap::make_noise({20, 6}, kRgb8);
  octavo_image left = canvas.image();
  left.width = 10;
  octavo_image right = left;
  right.data = canvas.get_row(0) + 29;
  check_invalid(octavo_run_image(context.get(), &left, &right), "overlaps");
  right.data = canvas.get_row(0) + 30;
  REQUIRE(octavo_run_image(context.get(), &left, &right) == OCTAVO_OK);
  CHECK(compute_max_error(canvas, [&](int x, int y, int c) { return canvas.get_sample(x % 10, y, c); }) == 0);
}

}  // namespace
}  // namespace octavo::testing
