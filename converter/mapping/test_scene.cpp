#include "converter/mapping/test_scene.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <random>

namespace octavo::mapping {
namespace {

// The C++ standard specifies the output of its engines, but not of its distributions.
float draw_uniform(std::minstd_rand& engine) { return static_cast<float>(engine() % 4096) / 4096; }

// Coordinates are fractions of the scene's height and width.
struct Disc {
  float y;
  float x;
  float radius;
  std::array<float, 3> color;
};

// The first disc is in front, and the last is the background.
std::vector<Disc> generate_discs(bool is_gray) {
  constexpr int kDiscCount = 32;
  std::minstd_rand engine(1);  // NOLINT(bugprone-random-generator-seed): conversions are reproducible
  std::vector<Disc> discs;
  for (int i = 0; i < kDiscCount; ++i) {
    Disc disc{draw_uniform(engine), draw_uniform(engine), 0.05F + 0.3F * static_cast<float>(i) / kDiscCount, {}};
    const float luma = 0.14F + 0.72F * static_cast<float>(i * 13 % kDiscCount) / kDiscCount;
    for (float& sample : disc.color) sample = luma + (is_gray ? 0 : 0.2F) * (draw_uniform(engine) - 0.5F);
    discs.push_back(disc);
  }
  discs.back().radius = 2;
  return discs;
}

}  // namespace

Raster render_scene(format::Size size, bool is_gray) {
  constexpr int kSubsampleCount = 4;
  constexpr float kShadingGradient = 0.04F;
  const std::vector<Disc> discs = generate_discs(is_gray);
  Raster raster(size, 3);
  for (int32_t row = 0; row < size.y * kSubsampleCount; ++row) {
    for (int32_t column = 0; column < size.x * kSubsampleCount; ++column) {
      const float y = (static_cast<float>(row) + 0.5F) / static_cast<float>(size.y * kSubsampleCount);
      const float x = (static_cast<float>(column) + 0.5F) / static_cast<float>(size.x * kSubsampleCount);
      const Disc& disc = *std::ranges::find_if(discs, [&](const Disc& candidate) {
        return (y - candidate.y) * (y - candidate.y) + (x - candidate.x) * (x - candidate.x) <
               candidate.radius * candidate.radius;
      });
      for (int32_t c = 0; c < 3; ++c) {
        raster.at(row / kSubsampleCount, column / kSubsampleCount, c) +=
            (disc.color[c] + kShadingGradient * (y - disc.y) / disc.radius) / (kSubsampleCount * kSubsampleCount);
      }
    }
  }
  return raster;
}

void add_noise(float standard_deviation, Raster& raster) {
  std::minstd_rand engine(2);  // NOLINT(bugprone-random-generator-seed): conversions are reproducible
  for (float& value : raster.values) {
    float sum = 0;
    for (int i = 0; i < 3; ++i) sum += 2 * draw_uniform(engine) - 1;  // each term has a variance of 1/3
    value += standard_deviation * sum;
  }
}

Raster resize_bilinear(const Raster& source, format::Size size) {
  assert(source.size.y >= 1 && source.size.x >= 1);
  struct Position {
    int32_t first_index;
    int32_t second_index;
    float weight;
  };
  const auto compute_position = [](int32_t index, int32_t source_length, int32_t length) {
    const double position = std::clamp((index + 0.5) * source_length / length - 0.5, 0.0, source_length - 1.0);
    const auto first_index = static_cast<int32_t>(position);
    return Position{first_index, std::min(first_index + 1, source_length - 1),
                    static_cast<float>(position - first_index)};
  };
  Raster result(size, source.channel_count);
  for (int32_t y = 0; y < size.y; ++y) {
    const Position row = compute_position(y, source.size.y, size.y);
    for (int32_t x = 0; x < size.x; ++x) {
      const Position column = compute_position(x, source.size.x, size.x);
      for (int32_t c = 0; c < source.channel_count; ++c) {
        const auto interpolate_row = [&](int32_t index) {
          return std::lerp(source.at(index, column.first_index, c), source.at(index, column.second_index, c),
                           column.weight);
        };
        result.at(y, x, c) = std::lerp(interpolate_row(row.first_index), interpolate_row(row.second_index), row.weight);
      }
    }
  }
  return result;
}

}  // namespace octavo::mapping
