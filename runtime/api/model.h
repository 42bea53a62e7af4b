// The implementation of octavo_model.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "format/image_mapping.h"
#include "format/image_size.h"
#include "octavo/octavo.h"
#include "runtime/lower/program.h"

namespace octavo::api {

// A lowered program, with the metadata that the C API returns.
class Model {
 public:
  Model(format::Graph graph, const octavo_model_options& options);

  const engine::Program& program() const { return program_; }
  const format::Graph& graph() const { return program_.graph(); }
  octavo_model_info get_info() const;
  octavo_port_info get_port_info(const format::Port& port, bool is_input) const;
  octavo_layer_info get_layer_info(size_t node_index) const;

  const format::ImageMapping& image_mapping() const { return image_mapping_; }
  const std::string& image_mapping_text() const { return image_mapping_text_; }
  // Throws an Error if the model does not map an image to an image, or if no padding makes `size` valid.
  format::ImageSizeRule fit_image(format::Size size, size_t input_index) const;

 private:
  // Declared before program_, whose initializer moves the graph.
  format::ImageMapping image_mapping_;
  std::string image_mapping_text_;
  engine::Program program_;
  std::string isa_name_;
  std::vector<std::string> kernel_names_;
};

// Returns the name of the `index`-th instruction set that this processor supports, or null if `index` is out of range.
const char* get_available_isa(size_t index);

}  // namespace octavo::api
