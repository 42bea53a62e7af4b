// The graph of layers and tensors that the planner and the executor operate on.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "runtime/layers/layer.h"

namespace octavo::engine {

struct LayerGraph {
  std::vector<ops::TensorView> tensors;
  std::vector<std::string> tensor_names;  // safe to print
  // Per tensor, the pixel value outside its bounds; empty means the zero point in every channel.
  std::vector<std::vector<uint8_t>> paddings;
  std::vector<std::unique_ptr<Layer>> layers;  // producers before consumers
  std::vector<int> inputs;                     // tensor indices
  std::vector<int> outputs;
  // Computes the size of every tensor from the input sizes. Throws Error for unsupported sizes.
  std::function<std::vector<Size>(std::span<const Size>)> infer_sizes;
};

}  // namespace octavo::engine
