// A minimal host application, which runs a test case's model and arrays through the public API.
#pragma once

#include <algorithm>
#include <string>

#include "format/file.h"
#include "octavo/octavo.hpp"
#include "tests/random/compare.h"
#include "tests/random/guarded_buffer.h"

namespace octavo::testing {

inline Model load_model(const format::Graph& graph) {
  const std::vector<uint8_t> file_bytes = format::serialize(graph);
  return Model::from_memory(file_bytes.data(), file_bytes.size());
}

// Every array ends at a guard page.
class HostArrays {
 public:
  explicit HostArrays(const GraphTestCase& test_case) : test_case_(test_case) {
    const std::vector<format::Size> sizes = format::infer_sizes(test_case.graph, get_array_sizes(test_case.inputs));
    const auto make_tensor = [&](const format::Port& port, const GuardedBuffer& buffer) {
      constexpr std::array kTypes{OCTAVO_FLOAT32, OCTAVO_UINT8, OCTAVO_INT8};
      octavo_tensor result{buffer.bytes().data(), kTypes[static_cast<size_t>(port.type)]};
      for (const int64_t dimension : format::get_port_dimensions(test_case.graph, port, 1, sizes)) {
        result.shape.dimensions[result.shape.rank++] = dimension;
      }
      return result;
    };
    constexpr auto kGuard = GuardedBuffer::Guard::kAfter;
    for (size_t i = 0; i < test_case.inputs.size(); ++i) {
      inputs_.push_back(
          make_tensor(test_case.graph.inputs[i], input_buffers_.emplace_back(test_case.inputs[i].bytes, kGuard)));
    }
    for (size_t i = 0; i < test_case.outputs.size(); ++i) {
      outputs_.push_back(make_tensor(test_case.graph.outputs[i],
                                     output_buffers_.emplace_back(test_case.outputs[i].bytes.size(), kGuard, 0)));
    }
  }

  // Overwrites the outputs first, so that stale results of an earlier run cannot pass the comparison.
  octavo_status run(octavo_context* context) const {
    for (const GuardedBuffer& buffer : output_buffers_) std::memset(buffer.bytes().data(), 0xCD, buffer.bytes().size());
    return octavo_run(context, inputs_.data(), inputs_.size(), outputs_.data(), outputs_.size());
  }

  std::vector<octavo_shape> get_input_shapes() const {
    std::vector<octavo_shape> shapes(inputs_.size());
    std::ranges::transform(inputs_, shapes.begin(), &octavo_tensor::shape);
    return shapes;
  }

  std::string find_mismatch() const {
    std::string text;
    for (size_t i = 0; i < outputs_.size() && text.empty(); ++i) {
      text = find_first_difference(test_case_.graph, i, test_case_.outputs[i],
                                   make_full_region(test_case_.outputs[i].size), output_buffers_[i].bytes());
    }
    return text;
  }

  // Returns the API error or the first output mismatch, or an empty string on success.
  std::string run_and_get_error(const Context& context) const {
    return run(context.get()) == OCTAVO_OK ? find_mismatch() : octavo_last_error();
  }

 private:
  const GraphTestCase& test_case_;
  std::vector<GuardedBuffer> input_buffers_;
  std::vector<GuardedBuffer> output_buffers_;
  std::vector<octavo_tensor> inputs_;
  std::vector<octavo_tensor> outputs_;
};

// Three convolutions and a pixel shuffle that double an interleaved RGB image.
GraphTestCase make_upscaler_case(format::Size size);

}  // namespace octavo::testing
