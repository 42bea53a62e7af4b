// Tests video frames against a double-precision reference implementation of the YCbCr standards.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iterator>
#include <memory>

#include "tests/api/support.h"

namespace octavo::testing {
namespace {

using Triple = std::array<double, 3>;

struct FrameFormat {
  octavo_frame_format format = OCTAVO_YUV420;
  int32_t bit_depth = 8;
  bool is_full_range = false;
  octavo_matrix matrix = OCTAVO_BT601;
  octavo_siting siting = OCTAVO_CHROMA_LEFT;

  int get_pitch_x() const { return format == OCTAVO_YUV444 ? 1 : 2; }
  int get_pitch_y() const { return format == OCTAVO_YUV444 || format == OCTAVO_YUV422 ? 1 : 2; }
  // The offset of the first chroma sample from the first pixel, in pixels.
  double get_offset_x() const { return get_pitch_x() == 2 && siting == OCTAVO_CHROMA_CENTRE ? 0.5 : 0; }
  double get_offset_y() const { return get_pitch_y() == 2 && siting != OCTAVO_CHROMA_TOP_LEFT ? 0.5 : 0; }
  double get_red_weight() const { return matrix == OCTAVO_BT601 ? 0.299 : matrix == OCTAVO_BT709 ? 0.2126 : 0.2627; }
  double get_blue_weight() const { return matrix == OCTAVO_BT601 ? 0.114 : matrix == OCTAVO_BT709 ? 0.0722 : 0.0593; }
  double get_max_sample() const { return (1 << bit_depth) - 1; }
  double get_zero_level(int plane_index) const {
    return (plane_index != 0 ? 128 : is_full_range ? 0 : 16) << (bit_depth - 8);
  }
  double get_level_range(int plane_index) const {
    return is_full_range ? get_max_sample() : (plane_index == 0 ? 219 : 224) << (bit_depth - 8);
  }

  Triple to_rgb(Triple samples) const {
    for (int p = 0; p < 3; ++p) samples[p] = (samples[p] - get_zero_level(p)) / get_level_range(p);
    const double r = samples[0] + 2 * (1 - get_red_weight()) * samples[2];
    const double b = samples[0] + 2 * (1 - get_blue_weight()) * samples[1];
    return {r, (samples[0] - get_red_weight() * r - get_blue_weight() * b) / (1 - get_red_weight() - get_blue_weight()),
            b};
  }

  Triple from_rgb(Triple rgb) const {
    const double luma =
        get_red_weight() * rgb[0] + (1 - get_red_weight() - get_blue_weight()) * rgb[1] + get_blue_weight() * rgb[2];
    Triple samples{luma, (rgb[2] - luma) / (2 - 2 * get_blue_weight()), (rgb[0] - luma) / (2 - 2 * get_red_weight())};
    for (int p = 0; p < 3; ++p) samples[p] = samples[p] * get_level_range(p) + get_zero_level(p);
    return samples;
  }
};

// Each plane has padded rows and ends at a guard page.
class TestFrame {
 public:
  TestFrame(ImageSize size, FrameFormat requested_format) : frame_format(requested_format) {
    frame = {{},
             {},
             size.width,
             size.height,
             frame_format.format,
             frame_format.bit_depth,
             frame_format.is_full_range,
             frame_format.matrix,
             frame_format.siting};
    const int plane_count = frame_format.format == OCTAVO_YUV400 ? 1 : is_nv12() ? 2 : 3;
    for (int p = 0; p < plane_count; ++p) {
      const PixelFormat format{is_nv12() && p == 1 ? OCTAVO_GREY_ALPHA : OCTAVO_GREY,
                               frame_format.bit_depth > 8 ? OCTAVO_UINT16 : OCTAVO_UINT8, false, 3 + p, p == 2};
      planes_.push_back(std::make_unique<Bitmap>(ImageSize{get_width(p), get_height(p)}, format));
      frame.planes[p] = planes_[p]->image().data;
      frame.strides[p] = planes_[p]->image().row_stride;
    }
  }

  int get_width(int plane_index) const {
    return plane_index == 0 ? frame.width : (frame.width - 1) / frame_format.get_pitch_x() + 1;
  }
  int get_height(int plane_index) const {
    return plane_index == 0 ? frame.height : (frame.height - 1) / frame_format.get_pitch_y() + 1;
  }

  template <class Visitor>
  void for_each_sample(Visitor visitor) const {
    for (int p = 0; p < (frame_format.format == OCTAVO_YUV400 ? 1 : 3); ++p) {
      for (int y = 0; y < get_height(p); ++y) {
        for (int x = 0; x < get_width(p); ++x) visitor(p, x, y);
      }
    }
  }

  void fill_with_noise(int min_value, int max_value) {
    std::minstd_rand random(9);
    for_each_sample([&](int p, int x, int y) {
      const auto value = static_cast<uint16_t>((min_value + random() % (max_value - min_value + 1)) << get_shift());
      std::memcpy(get_address(p, x, y), &value, get_sample_bytes());
    });
  }

  double get_sample(int plane_index, int x, int y) const {
    if (plane_index != 0 && frame_format.format == OCTAVO_YUV400) return frame_format.get_zero_level(plane_index);
    uint16_t value = 0;
    std::memcpy(&value,
                get_address(plane_index, std::clamp(x, 0, get_width(plane_index) - 1),
                            std::clamp(y, 0, get_height(plane_index) - 1)),
                get_sample_bytes());
    return static_cast<double>(value) / (1 << get_shift());
  }

  // (x, y) is in luma pixels.
  double interpolate_chroma(int plane_index, double x, double y) const {
    x = (x - frame_format.get_offset_x()) / frame_format.get_pitch_x();
    y = (y - frame_format.get_offset_y()) / frame_format.get_pitch_y();
    const auto left = static_cast<int>(std::floor(x));
    const auto top = static_cast<int>(std::floor(y));
    const auto interpolate_row = [&](int row) {
      return std::lerp(get_sample(plane_index, left, row), get_sample(plane_index, left + 1, row), x - left);
    };
    return std::lerp(interpolate_row(top), interpolate_row(top + 1), y - top);
  }

  std::vector<uint8_t> copy_all_bytes() const {
    std::vector<uint8_t> result;
    for (const auto& plane_index : planes_) {
      CHECK(plane_index->is_padding_intact());
      std::ranges::copy(plane_index->copy_bytes(), std::back_inserter(result));
    }
    return result;
  }

  FrameFormat frame_format;
  octavo_frame frame;

 private:
  bool is_nv12() const { return frame_format.format == OCTAVO_NV12; }
  size_t get_sample_bytes() const { return frame_format.bit_depth > 8 ? 2 : 1; }
  int get_shift() const { return is_nv12() && frame_format.bit_depth > 8 ? 16 - frame_format.bit_depth : 0; }
  uint8_t* get_address(int plane_index, int x, int y) const {
    if (plane_index == 0 || !is_nv12()) return planes_[plane_index]->get_row(y) + x * get_sample_bytes();
    return planes_[1]->get_row(y) + (2 * x + plane_index - 1) * get_sample_bytes();
  }

  std::vector<std::unique_ptr<Bitmap>> planes_;
};

TestFrame run_frame(const Model& model, const TestFrame& input, FrameFormat frame_format,
                    const octavo_context_options& options = {1}) {
  TestFrame output(model.output_size(input.frame.width, input.frame.height), frame_format);
  Context(model, options).run_frame(input.frame, output.frame);
  return output;
}

TEST_CASE("image tiles and padding margins do not change a frame's output") {
  for (const int32_t channels : {1, 3}) {
    const format::Graph graph = make_nearest_model(channels, 2);
    format::Graph margin_graph = graph;
    margin_graph.image_geometry = {{2, 1, 3}, {2, 1, 2}};
    for (const FrameFormat frame_format :
         {FrameFormat{}, FrameFormat{OCTAVO_YUV444}, FrameFormat{.siting = OCTAVO_CHROMA_TOP_LEFT}}) {
      TestFrame input({53, 39}, frame_format);
      input.fill_with_noise(16, 235);
      const std::vector<uint8_t> expected = run_frame(load_model(graph), input, frame_format).copy_all_bytes();
      for (const format::Graph& variant_graph : {margin_graph, make_tiled(graph, {15, 20}, {2, 1, 1, 3})}) {
        CHECK((run_frame(load_model(variant_graph), input, frame_format, {2}).copy_all_bytes() == expected));
      }
    }
  }
}

double compute_max_error(const TestFrame& actual,
                         const std::function<double(int plane_index, int x, int y)>& get_expected) {
  double max_error = 0;
  actual.for_each_sample([&](int p, int x, int y) {
    max_error =
        std::max(max_error, std::abs(actual.get_sample(p, x, y) -
                                     std::clamp(get_expected(p, x, y), 0.0, actual.frame_format.get_max_sample())));
  });
  return max_error;
}

const std::vector<FrameFormat> kFrameFormats{{},
                                             {OCTAVO_YUV420, 10, true, OCTAVO_BT709, OCTAVO_CHROMA_CENTRE},
                                             {OCTAVO_NV12, 8, true, OCTAVO_BT709},
                                             {OCTAVO_NV12, 10, false, OCTAVO_BT2020, OCTAVO_CHROMA_TOP_LEFT},
                                             {OCTAVO_YUV422, 8, false, OCTAVO_BT709},
                                             {OCTAVO_YUV444, 12, false, OCTAVO_BT2020},
                                             {OCTAVO_YUV400, 8, true}};

constexpr double kRoundingTolerance = 0.51;

template <class Check>
void for_each_format_pair(int factor, const Model& model, Check check) {
  for (const FrameFormat& input_format : kFrameFormats) {
    TestFrame input({factor == 1 ? 521 : 23, 5}, input_format);
    input.fill_with_noise(0, static_cast<int>(input_format.get_max_sample()));
    for (const FrameFormat& output_format : kFrameFormats) {
      INFO(factor, ": ", &input_format - kFrameFormats.data(), " to ", &output_format - kFrameFormats.data());
      check(input, run_frame(model, input, output_format));
    }
  }
}

TEST_CASE("an RGB model receives a frame as RGB, and its output is subsampled according to the chroma siting") {
  for (const int factor : {1, 3}) {
    for_each_format_pair(
        factor, load_model(make_nearest_model(3, factor)), [&](const TestFrame& input, const TestFrame& output) {
          const FrameFormat& output_format = output.frame_format;
          const auto get_pixel_sample = [&](int plane_index, int x, int y) {
            x = std::clamp(x, 0, output.frame.width - 1) / factor;
            y = std::clamp(y, 0, output.frame.height - 1) / factor;
            return output_format.from_rgb(
                input.frame_format.to_rgb({input.get_sample(0, x, y), input.interpolate_chroma(1, x, y),
                                           input.interpolate_chroma(2, x, y)}))[plane_index];
          };
          const auto get_filter_taps = [](int pitch, double offset) {
            return pitch == 1 ? Triple{0, 1, 0} : offset == 0 ? Triple{0.25, 0.5, 0.25} : Triple{0, 0.5, 0.5};
          };
          const auto get_expected = [&](int plane_index, int x, int y) {
            if (plane_index == 0) return get_pixel_sample(0, x, y);
            double sum = 0;
            for (int i = 0; i < 9; ++i) {
              const double weight = get_filter_taps(output_format.get_pitch_x(), output_format.get_offset_x())[i % 3] *
                                    get_filter_taps(output_format.get_pitch_y(), output_format.get_offset_y())[i / 3];
              if (weight != 0)
                sum += weight * get_pixel_sample(plane_index, x * output_format.get_pitch_x() + i % 3 - 1,
                                                 y * output_format.get_pitch_y() + i / 3 - 1);
            }
            return sum;
          };
          CHECK(compute_max_error(output, get_expected) <= kRoundingTolerance);
        });
  }
}

TEST_CASE("a model's input normalization and channel order apply to frames") {
  format::Graph graph = make_nearest_model(3, 1);
  graph.inputs[0].image = graph.outputs[0].image = {2, {0.5F, 1, 1.5F}, {0.25F, 2, -1}, true};
  TestFrame input({40, 3}, {OCTAVO_YUV444});
  input.fill_with_noise(0, 255);
  CHECK(run_frame(load_model(graph), input, input.frame_format).copy_all_bytes() == input.copy_all_bytes());
}

TEST_CASE("a luma model runs on the Y plane, and the chroma is resized") {
  for (const int factor : {1, 3, 5}) {
    for_each_format_pair(
        factor, load_model(make_nearest_model(1, factor)), [&](const TestFrame& input, const TestFrame& output) {
          const FrameFormat& input_format = input.frame_format;
          const FrameFormat& output_format = output.frame_format;
          const auto get_expected = [&](int plane_index, int x, int y) {
            const double source_x =
                ((plane_index == 0 ? x : x * output_format.get_pitch_x() + output_format.get_offset_x()) + 0.5) /
                    factor -
                0.5;
            const double source_y =
                ((plane_index == 0 ? y : y * output_format.get_pitch_y() + output_format.get_offset_y()) + 0.5) /
                    factor -
                0.5;
            Triple samples{input.get_sample(0, x / factor, y / factor), input_format.get_zero_level(1),
                           input_format.get_zero_level(2)};
            for (int p = 1; p < 3 && output_format.format != OCTAVO_YUV400; ++p)
              samples[p] = input.interpolate_chroma(p, source_x, source_y);
            return output_format.from_rgb(input_format.to_rgb(samples))[plane_index];
          };
          CHECK(compute_max_error(output, get_expected) <= kRoundingTolerance);
        });
  }
}

TEST_CASE("a luma model receives limited-range samples without range expansion") {
  const Model model = load_model(make_upscaler_model(1, 2));
  TestFrame input({33, 9}, {});
  input.fill_with_noise(0, 255);
  Bitmap plane({33, 9}, {OCTAVO_GREY});
  plane.for_each_pixel([&](int x, int y) { plane.set_sample(x, y, 0, static_cast<int>(input.get_sample(0, x, y))); });
  const Bitmap expected = run_image(model, plane, {OCTAVO_GREY});
  const TestFrame output = run_frame(model, input, {OCTAVO_YUV400});
  CHECK(compute_max_error(output, [&](int, int x, int y) { return expected.get_sample(x, y, 0); }) == 0);
}

TEST_CASE("subsampled chroma outside the RGB gamut does not change the luma") {
  const Model model = load_model(make_nearest_model(3, 1, format::ElementType::kUint8));
  for (const bool is_full_range : {false, true}) {
    TestFrame input({99, 21}, {.is_full_range = is_full_range});
    input.fill_with_noise(16, 235);
    const TestFrame output = run_frame(model, input, {OCTAVO_YUV400, 8, is_full_range});
    CHECK(compute_max_error(output, [&](int, int x, int y) { return input.get_sample(0, x, y); }) <= 1);
  }
}

TEST_CASE("frames give the same bytes on every instruction set, thread count and budget") {
  for (const format::Graph& graph :
       {make_upscaler_model(3, 3), make_upscaler_model(1, 3), make_autoencoder_model(true)}) {
    const Model native_model = load_model(graph);
    const Model portable_model = load_model(graph, "portable");
    const size_t small_budget = 2 * Context(native_model, {1}).query_memory(301, 75).minimum;
    for (const FrameFormat& frame_format : {kFrameFormats[0], kFrameFormats[1], kFrameFormats[3], kFrameFormats[4]}) {
      TestFrame input({301, 75}, frame_format);
      input.fill_with_noise(0, static_cast<int>(frame_format.get_max_sample()));
      const std::vector<uint8_t> expected = run_frame(portable_model, input, frame_format).copy_all_bytes();
      CHECK(run_frame(native_model, input, frame_format, {5}).copy_all_bytes() == expected);
      CHECK(run_frame(native_model, input, frame_format, {2, small_budget}).copy_all_bytes() == expected);
    }
  }
}

TEST_CASE("invalid frames are rejected") {
  const Context context(load_model(make_nearest_model(3, 2)));
  const TestFrame input({8, 4}, {});
  const TestFrame output({16, 8}, {});
  const auto check_rejected = [&](const std::string& expected_text, const std::function<void(octavo_frame&)>& corrupt) {
    octavo_frame corrupted = output.frame;
    corrupt(corrupted);
    check_invalid(octavo_run_frame(context.get(), &input.frame, &corrupted), expected_text);
  };
  check_rejected("null data", [](octavo_frame& frame) { frame.planes[2] = nullptr; });
  check_rejected("gives 16x8", [](octavo_frame& frame) { frame.width = 14; });
  check_rejected("width and height must be", [](octavo_frame& frame) { frame.height = INT32_MAX; });
  check_rejected("not pixels", [](octavo_frame& frame) { frame.strides[1] = 7; });
  check_rejected("8 to 16 bits", [](octavo_frame& frame) { frame.bits = 32; });
  check_rejected("format = 7", [](octavo_frame& frame) { frame.format = static_cast<octavo_frame_format>(7); });
  check_rejected("overlaps", [](octavo_frame& frame) { frame.planes[1] = frame.planes[0]; });
  CHECK(octavo_default_matrix(1024, 576) == OCTAVO_BT601);
  CHECK(octavo_default_matrix(960, 720) == OCTAVO_BT709);
  CHECK(octavo_default_matrix(1280, 540) == OCTAVO_BT709);
}

}  // namespace
}  // namespace octavo::testing
