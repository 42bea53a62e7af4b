// Finds input sizes at which a model runs.
#pragma once

#include "converter/calibrate/examples.h"
#include "converter/ir/network.h"

namespace octavo::calibrate {

class SizeFinder {
 public:
  // `graph` is the float conversion of `network`, and must outlive the finder.
  SizeFinder(const ir::Network& network, const format::Graph& graph, const Examples& examples);

  // One size for each input. The first input of variable size gets at least requested_size, and the others keep their
  // proportion to it.
  std::optional<std::vector<Size>> find_sizes(Size requested_size) const;

  // Throws if the model runs at none of the candidate sizes.
  std::vector<Size> choose_crop_sizes(int32_t min_extent) const;

 private:
  std::vector<Size> scale_inputs(Size first_size) const;

  const format::Graph& graph_;
  std::vector<Size> proportions_;
  Size reference_size_;  // of the export or of the examples; 0 if there is none
};

}  // namespace octavo::calibrate
