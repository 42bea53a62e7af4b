#include "runtime/image/ycbcr.h"

#include <cassert>

namespace octavo::image {

Affine Affine::compose_with(const Affine& next) const {
  Affine product;
  for (int r = 0; r < 3; ++r) {
    product.rows[r] = {0, 0, 0, next.rows[r][3]};
    for (int k = 0; k < 3; ++k) {
      for (int c = 0; c < 4; ++c) product.rows[r][c] += next.rows[r][k] * rows[k][c];
    }
  }
  return product;
}

ops::pixels::ColorMatrix Affine::to_color_matrix() const {
  // Finite, so that an infinite sample does not turn into NaN.
  constexpr float kClampBound = 1e9F;
  ops::pixels::ColorMatrix matrix{.low = {-kClampBound, -kClampBound, -kClampBound},
                                  .high = {kClampBound, kClampBound, kClampBound}};
  for (int r = 0; r < 3; ++r) {
    for (int c = 0; c < 4; ++c) matrix.rows[r][c] = static_cast<float>(rows[r][c]);
  }
  return matrix;
}

octavo_matrix get_default_matrix(int32_t width, int32_t height) {
  const bool is_high_definition = width >= 1280 || height > 576;
  return is_high_definition ? OCTAVO_BT709 : OCTAVO_BT601;
}

std::array<float, 3> get_luma_weights(octavo_matrix matrix) {
  assert(matrix != OCTAVO_MATRIX_BY_SIZE);
  if (matrix == OCTAVO_BT601) return {0.299F, 0.587F, 0.114F};
  if (matrix == OCTAVO_BT709) return {0.2126F, 0.7152F, 0.0722F};
  return {0.2627F, 0.678F, 0.0593F};
}

Affine make_rgb_to_ypbpr(octavo_matrix matrix) {
  const double red_weight = get_luma_weights(matrix)[0];
  const double blue_weight = get_luma_weights(matrix)[2];
  const double green_weight = 1 - red_weight - blue_weight;
  const double cb_scale = 0.5 / (1 - blue_weight);
  const double cr_scale = 0.5 / (1 - red_weight);
  return {{{{red_weight, green_weight, blue_weight},
            {-red_weight * cb_scale, -green_weight * cb_scale, 0.5},
            {0.5, -green_weight * cr_scale, -blue_weight * cr_scale}}}};
}

Affine make_ypbpr_to_rgb(octavo_matrix matrix) {
  const double red_weight = get_luma_weights(matrix)[0];
  const double blue_weight = get_luma_weights(matrix)[2];
  const double green_weight = 1 - red_weight - blue_weight;
  const double cb_to_blue = 2 * (1 - blue_weight);
  const double cr_to_red = 2 * (1 - red_weight);
  return {{{{1, 0, cr_to_red},
            {1, -cb_to_blue * blue_weight / green_weight, -cr_to_red * red_weight / green_weight},
            {1, cb_to_blue, 0}}}};
}

Levels::Levels(int bit_depth, bool is_full_range) {
  assert(bit_depth >= 8 && bit_depth <= 16);
  const double depth_scale = 1 << (bit_depth - 8);
  const double max_sample = (1 << bit_depth) - 1;
  black = is_full_range ? 0 : 16 * depth_scale;
  white = is_full_range ? max_sample : 235 * depth_scale;
  neutral_chroma = 128 * depth_scale;
  chroma_range = is_full_range ? max_sample : 224 * depth_scale;
}

Affine Levels::make_ypbpr_to_samples() const {
  return {{{{white - black, 0, 0, black}, {0, chroma_range, 0, neutral_chroma}, {0, 0, chroma_range, neutral_chroma}}}};
}

Affine Levels::make_samples_to_ypbpr() const {
  const double luma_scale = 1 / (white - black);
  const double chroma_scale = 1 / chroma_range;
  return {{{{luma_scale, 0, 0, -black * luma_scale},
            {0, chroma_scale, 0, -neutral_chroma * chroma_scale},
            {0, 0, chroma_scale, -neutral_chroma * chroma_scale}}}};
}

}  // namespace octavo::image
