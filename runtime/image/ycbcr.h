// Conversions between YCbCr samples and RGB, as specified by ITU-R BT.601, BT.709 and BT.2020.
#pragma once

#include <array>

#include "octavo/octavo.h"
#include "ops/pixels/kernels.h"

namespace octavo::image {

// A 3D affine transform: a 3x3 matrix, with the translation in the fourth column.
struct Affine {
  std::array<std::array<double, 4>, 3> rows{{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};

  // Returns the transform that applies this one first and `next` second.
  Affine compose_with(const Affine& next) const;
  // Rounds to float for the pixel kernels, with clamp bounds that no valid sample reaches.
  ops::pixels::ColorMatrix to_color_matrix() const;
};

// Returns the matrix that video players assume when a stream specifies none.
octavo_matrix get_default_matrix(int32_t width, int32_t height);

// Returns the luma coefficients (Kr, Kg, Kb).
std::array<float, 3> get_luma_weights(octavo_matrix matrix);

// YPbPr has luma in [0, 1] and the color differences Pb and Pr in [-0.5, 0.5].
Affine make_rgb_to_ypbpr(octavo_matrix matrix);
Affine make_ypbpr_to_rgb(octavo_matrix matrix);

// The sample values that correspond to the nominal YPbPr ranges.
struct Levels {
  Levels(int bit_depth, bool is_full_range);

  Affine make_ypbpr_to_samples() const;
  Affine make_samples_to_ypbpr() const;

  double black;
  double white;
  double neutral_chroma;  // the sample for Pb = Pr = 0
  double chroma_range;    // the sample difference between -0.5 and 0.5
};

}  // namespace octavo::image
