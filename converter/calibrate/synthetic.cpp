// No expression here draws two random numbers, except in a braced list: other evaluation orders are unspecified.
#include "converter/calibrate/synthetic.h"

#include "converter/calibrate/augmentation.h"
#include "converter/calibrate/canvas.h"
#include "converter/calibrate/degradation.h"

namespace octavo::calibrate {
namespace {

constexpr Color kBlack{0, 0, 0};
constexpr Color kWhite{1, 1, 1};

float compute_luma(const Color& color) { return 0.3F * color[0] + 0.6F * color[1] + 0.1F * color[2]; }

// Bits 0 to 2 of `index` select a corner of the RGB cube.
Color get_corner_color(size_t index) {
  return {static_cast<float>(index & 1), static_cast<float>(index >> 1 & 1), static_cast<float>(index >> 2 & 1)};
}

class Generator {
 public:
  Generator(Size size, uint64_t seed)
      : size_(size), extent_{static_cast<float>(size.y), static_cast<float>(size.x)}, random_(seed) {}

  Image generate_content(ContentKind content) {
    switch (content) {
      case ContentKind::kNatural:
        return draw_photo(random_.draw_uniform(0.3F, 0.65F), 0.4F);
      case ContentKind::kText:
        return draw_text();
      case ContentKind::kLineArt:
        return draw_line_art();
      case ContentKind::kHalftone:
        return draw_halftone();
      case ContentKind::kGradient:
        return draw_gradient();
      case ContentKind::kFlatColors:
        return draw_flat_colors();
      case ContentKind::kNoise:
        return draw_noisy_photo();
      case ContentKind::kJpeg:
        return draw_compressed_image();
      case ContentKind::kDark:
        return draw_photo(random_.draw_uniform(0.02F, 0.12F), 0.08F);
      case ContentKind::kBright:
        break;
    }
    return draw_photo(random_.draw_uniform(0.8F, 0.98F), 0.2F);
  }

 private:
  Point choose_point() { return {random_.draw_uniform(0, extent_.y), random_.draw_uniform(0, extent_.x)}; }

  Point choose_neighbor(Point point, float max_distance) {
    return {point.y + random_.draw_uniform(-max_distance, max_distance),
            point.x + random_.draw_uniform(-max_distance, max_distance)};
  }

  Color choose_color() { return {random_.draw_uniform(0, 1), random_.draw_uniform(0, 1), random_.draw_uniform(0, 1)}; }

  // Documents and user interfaces mostly use black, white and pure colors.
  Color choose_graphic_color() {
    const size_t choice_index = random_.draw_index(4);
    if (choice_index == 0) return choose_color();
    if (choice_index == 1) return get_corner_color(random_.draw_index(8));
    return choice_index == 2 ? kBlack : kWhite;
  }

  // As in real documents, the background or the result is black, white or gray.
  Color choose_legible_color(const Color& background) {
    const auto is_gray = [](const Color& color) { return color[0] == color[1] && color[1] == color[2]; };
    while (true) {
      const Color color = choose_graphic_color();
      const bool has_contrast = std::abs(compute_luma(color) - compute_luma(background)) >= 0.25F;
      if (has_contrast && (is_gray(color) || is_gray(background))) return color;
    }
  }

  size_t count_shapes(float pixels_per_shape) const {
    return static_cast<size_t>(std::ceil(extent_.y * extent_.x / pixels_per_shape));
  }

  // Bicubic interpolation between random values that lie `spacing` pixels apart.
  Image draw_smooth_noise(int32_t spacing) {
    Image lattice({size_.y / spacing + 2, size_.x / spacing + 2}, 1);
    for (float& value : lattice.values) value = random_.draw_normal();
    return resample_image(lattice, size_);
  }

  // The dead leaves model: occluding shapes whose radii have the density 1/r^3 give the edge statistics and the scale
  // invariance of photographs. Octaves of noise add shading and texture.
  Image draw_photo(float brightness, float max_contrast) {
    const float contrast = max_contrast * random_.draw_uniform(0.3F, 1);
    const float saturation = max_contrast * random_.draw_uniform(0.05F, 0.5F);
    const auto perturb_color = [&](Color color, float luma_sigma, float chroma_sigma) {
      const float luma = luma_sigma * random_.draw_normal();
      for (float& value : color) value = std::clamp(value + luma + chroma_sigma * random_.draw_normal(), 0.F, 1.F);
      return color;
    };
    const Color mean = perturb_color({brightness, brightness, brightness}, 0, saturation);
    Canvas canvas(size_, 2, mean);
    const float min_radius = random_.draw_uniform(0.6F, 2.5F);
    for (size_t i = count_shapes(random_.draw_uniform(8, 40) * min_radius * min_radius); i > 0; --i) {
      const float radius = min_radius / std::sqrt(random_.draw_uniform(0.002F, 1));
      const Point start = choose_point();
      const Point end = choose_neighbor(start, radius * (random_.draw_index(4) == 0 ? 10 : 1));
      canvas.draw_line(start, end, radius, perturb_color(mean, contrast, saturation / 2));
    }
    Image image = resample_image(canvas.get_samples(), size_);
    if (random_.draw_index(3) == 0) {
      const auto blur_factor = static_cast<int32_t>(2 + random_.draw_index(2));
      image = resample_image(resample_image(image, {size_.y / blur_factor + 1, size_.x / blur_factor + 1}), size_);
    }
    for (const int32_t spacing : {2, 6, 24}) {
      const float amplitude = contrast * random_.draw_uniform(0, spacing == 2 ? 0.15F : 0.4F);
      const Image texture = draw_smooth_noise(spacing);
      for (size_t i = 0; i < image.values.size(); ++i) image.values[i] += amplitude * texture.values[i / 3];
    }
    if (random_.draw_bool()) add_noise(image, random_.draw_uniform(0, 0.012F), random_);
    return image;
  }

  Image draw_noisy_photo() {
    Image image = draw_photo(random_.draw_uniform(0.2F, 0.8F), 0.25F);
    add_noise(image, random_.draw_uniform(0.02F, 0.12F), random_);
    return image;
  }

  Image draw_compressed_image() {
    Image image = random_.draw_index(3) == 0 ? draw_line_art() : draw_photo(random_.draw_uniform(0.3F, 0.7F), 0.3F);
    add_jpeg_artifacts(image, random_.draw_uniform(0.5F, 3));
    return image;
  }

  // A path through a lattice of 3 by 3 points has the stems, bars and diagonals of a letter.
  void draw_glyph(Canvas& canvas, Point corner, float height, float radius, const Color& color) {
    std::array<size_t, 2> position{2 * random_.draw_index(2), random_.draw_index(3)};
    const auto get_point = [&] {
      return Point{corner.y + height * static_cast<float>(position[0]) / 2,
                   corner.x + height * static_cast<float>(position[1]) * 0.3F};
    };
    const size_t stroke_count = 2 + random_.draw_index(4);
    for (size_t stroke_index = 0; stroke_index < stroke_count; ++stroke_index) {
      const Point start = get_point();
      const bool is_diagonal = random_.draw_index(5) == 0;
      for (size_t axis = 0; axis < 2; ++axis) {
        if (is_diagonal || axis == stroke_index % 2) position[axis] = (position[axis] + 1 + random_.draw_index(2)) % 3;
      }
      canvas.draw_line(start, get_point(), radius, color);
    }
  }

  Image draw_text() {
    Color background = choose_graphic_color();
    Canvas canvas(size_, random_.draw_index(10) == 0 ? 1 : 4, background);
    for (float top = random_.draw_uniform(-3, 3); top < extent_.y;) {
      const float height = random_.draw_index(4) == 0 ? random_.draw_uniform(9, 18) : random_.draw_uniform(5, 9);
      if (random_.draw_index(3) == 0) {
        background = choose_graphic_color();
        canvas.fill_rectangle({std::round(top) - 2, 0}, extent_, background);
      }
      const Color color = choose_legible_color(background);
      const float radius = std::max(height * random_.draw_uniform(0.05F, 0.1F), 0.5F);
      for (float left = random_.draw_uniform(-4, 6); left < extent_.x;) {
        if (random_.draw_index(7) != 0) draw_glyph(canvas, {top, left}, height, radius, color);
        left += 0.7F * height + 2 * radius + 0.5F;
      }
      top += height + random_.draw_uniform(4, 9);
    }
    return canvas.render_image();
  }

  // Outlined shapes and free strokes, as in cartoons and diagrams.
  Image draw_shapes(int32_t supersampling) {
    const bool is_monochrome = random_.draw_index(4) == 0;
    const auto choose_fill = [&] { return is_monochrome ? kWhite : choose_color(); };
    Canvas canvas(size_, supersampling, choose_fill());
    for (size_t i = count_shapes(random_.draw_uniform(150, 600)); i > 0; --i) {
      const Point start = choose_point();
      const Point end = choose_neighbor(start, 20);
      const float radius = random_.draw_bool() ? random_.draw_uniform(2, 16) : 0;
      const Color ink_color = random_.draw_index(5) == 0 ? choose_fill() : kBlack;
      canvas.draw_line(start, end, radius + random_.draw_uniform(0.4F, 1.6F), ink_color);
      if (radius > 0) canvas.draw_line(start, end, radius, choose_fill());
    }
    return resample_image(canvas.get_samples(), size_);
  }

  // A third is pixel art, which is enlarged without interpolation.
  Image draw_line_art() {
    if (random_.draw_index(3) != 0) return draw_shapes(3);
    const auto pixel_size = static_cast<int32_t>(2 + random_.draw_index(2));
    const Image drawing = random_.draw_bool() ? draw_shapes(1) : draw_photo(0.45F, 0.4F);
    Image image(size_, 3);
    for (int32_t y = 0; y < size_.y; ++y) {
      for (int32_t x = 0; x < size_.x; ++x) {
        std::copy_n(drawing.pixel(y / pixel_size, x / pixel_size), 3, image.pixel(y, x));
      }
    }
    return image;
  }

  // A rotated screen of dots or lines, whose coverage varies smoothly.
  Image draw_halftone() {
    const Color paper_color = random_.draw_index(3) == 0 ? choose_graphic_color() : kWhite;
    const Color ink_color = choose_legible_color(paper_color);
    const Image tones = draw_smooth_noise(32);
    const float slope = random_.draw_uniform(0, 1);
    const float period = random_.draw_uniform(3.5F, 9) * std::sqrt(1 + slope * slope);
    const bool has_dots = random_.draw_index(4) != 0;
    const auto is_inked = [&](Point point) {
      const auto compute_phase = [&](float position) { return position / period - std::round(position / period); };
      const float u = compute_phase(point.x + slope * point.y);
      const float v = has_dots ? compute_phase(point.y - slope * point.x) : u;
      return u * u + v * v < 0.1F + 0.08F * *tones.pixel(static_cast<int32_t>(point.y), static_cast<int32_t>(point.x));
    };
    Canvas canvas(size_, 3, paper_color);
    canvas.fill_shape({}, extent_, ink_color, is_inked);
    return canvas.render_image();
  }

  // From a barely visible slope, as in a sky, to a sweep between any two colors.
  Image draw_gradient() {
    const Color first_color = choose_color();
    const Color last_color = random_.draw_bool() ? choose_color() : get_corner_color(random_.draw_index(8));
    const float amplitude = random_.draw_bool() ? 1 : random_.draw_uniform(0.05F, 0.4F);
    const float vertical_fraction = random_.draw_uniform(0, 1);
    Image image(size_, 3);
    for (int32_t y = 0; y < size_.y; ++y) {
      for (int32_t x = 0; x < size_.x; ++x) {
        const float position =
            std::lerp(static_cast<float>(x) / extent_.x, static_cast<float>(y) / extent_.y, vertical_fraction);
        for (int32_t c = 0; c < 3; ++c)
          image.pixel(y, x)[c] = std::lerp(first_color[c], last_color[c], amplitude * position);
      }
    }
    return image;
  }

  // Large regions, mostly in corners of the RGB cube, where the activations of flat areas have their extremes.
  Image draw_flat_colors() {
    size_t corner = random_.draw_index(8);
    const auto choose_next_color = [&] {
      corner += 1 + random_.draw_index(7);
      return random_.draw_index(6) == 0 ? choose_color() : get_corner_color(corner);
    };
    const Color background = choose_next_color();
    Canvas canvas(size_, random_.draw_index(4) == 0 ? 1 : 3, background);
    for (size_t i = 2 + random_.draw_index(4); i > 0; --i) {
      const Point point = choose_point();
      const Color color = choose_next_color();
      const float radius = std::min(extent_.y, extent_.x) * random_.draw_uniform(0.15F, 0.5F);
      if (random_.draw_bool()) {
        canvas.draw_line(point, choose_neighbor(point, radius), radius, color);
      } else {
        canvas.fill_rectangle({point.y - radius, point.x - 2 * radius}, {point.y + radius, point.x + radius}, color);
      }
    }
    return canvas.render_image();
  }

  Size size_;
  Point extent_;
  Random random_;
};

}  // namespace

Image generate_image(ContentKind content, Size size, uint64_t seed) {
  Image image =
      Generator(size, seed * kContentKindNames.size() + static_cast<size_t>(content)).generate_content(content);
  quantize_pixels(image);
  return image;
}

}  // namespace octavo::calibrate
