// The settings of a context that change the result of an image run, and the geometry that follows from them.
#pragma once

#include "octavo/octavo.h"
#include "runtime/api/model.h"
#include "runtime/image/run_config.h"

namespace octavo::api {

// Each setter throws an Error for an invalid value. octavo.h documents the settings.
class ImageControls {
 public:
  void set_alpha(octavo_alpha alpha);
  void set_border(octavo_border border);
  void set_scale(double scale);
  void set_output_size(format::Size size);

  bool runs_model_on_alpha() const { return alpha_ == OCTAVO_ALPHA_MODEL; }
  bool operator==(const ImageControls&) const = default;

  // How an image of `input_size` runs through `model`.
  struct Fit {
    format::ImageSizeRule size;
    image::ResultGeometry geometry;
  };
  Fit fit_image(const Model& model, size_t input_index, format::Size input_size) const;

 private:
  format::Size compute_output_size(format::Size input_size, format::Size result_size) const;

  octavo_alpha alpha_ = OCTAVO_ALPHA_BILINEAR;
  octavo_border border_ = OCTAVO_BORDER_DEFAULT;
  double scale_ = 0;
  format::Size output_size_;
};

}  // namespace octavo::api
