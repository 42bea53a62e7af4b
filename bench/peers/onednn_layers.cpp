// Times only the convolutions of a network in oneDNN: uint8 inputs and outputs, int8 weights, per-channel scales, and
// oneDNN's preferred layouts, with no reorder between layers.
// Reads a run count and then one layer per line; prints the milliseconds of each run after a warm-up.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iostream>
#include <oneapi/dnnl/dnnl.hpp>
#include <unordered_map>
#include <vector>

namespace {

using dnnl::memory;
using DataType = memory::data_type;

constexpr float kScale = 1.0F / 1024;

struct Layer {
  bool is_transposed = false;
  memory::dim group_count = 1;
  memory::dims input_shape{0, 0, 0};  // channels, height, width
  memory::dims output_shape{0, 0, 0};
  memory::dims kernel_shape{0, 0};
  memory::dims strides{0, 0};
  memory::dims dilations{0, 0};  // oneDNN's convention: 0 means no dilation
  memory::dims pad_begin{0, 0};
  memory::dims pad_end{0, 0};
};

bool read_layer(Layer& layer) {
  std::cin >> layer.is_transposed >> layer.group_count;
  for (auto* dimensions : {&layer.input_shape, &layer.output_shape, &layer.kernel_shape, &layer.strides,
                           &layer.dilations, &layer.pad_begin}) {
    for (memory::dim& value : *dimensions) std::cin >> value;
  }
  const memory::dims& unstrided_shape = layer.is_transposed ? layer.output_shape : layer.input_shape;
  const memory::dims& strided_shape = layer.is_transposed ? layer.input_shape : layer.output_shape;
  for (size_t i = 0; i < 2; ++i) {
    const memory::dim required_extent =
        (strided_shape[i + 1] - 1) * layer.strides[i] + (layer.kernel_shape[i] - 1) * layer.dilations[i]-- + 1;
    layer.pad_end[i] = std::max<memory::dim>(required_extent - unstrided_shape[i + 1] - layer.pad_begin[i], 0);
  }
  return !std::cin.fail() && layer.group_count > 0;
}

struct PreparedLayer {
  dnnl::primitive primitive;
  memory::desc input_desc;
  memory::desc output_desc;
  std::unordered_map<int, memory> arguments;
};

memory make_filled_memory(const memory::desc& descriptor, const dnnl::engine& engine, float value) {
  memory buffer(descriptor, engine);
  std::fill_n(static_cast<float*>(buffer.get_data_handle()), descriptor.get_size() / sizeof(float), value);
  return buffer;
}

template <class Primitive>
PreparedLayer prepare_layer(const Layer& layer, dnnl::algorithm algorithm, const dnnl::engine& engine) {
  const auto any_layout = memory::format_tag::any;
  const memory::dim output_channel_count = layer.output_shape[0];
  memory::dims weight_shape{output_channel_count / layer.group_count, layer.input_shape[0] / layer.group_count,
                            layer.kernel_shape[0], layer.kernel_shape[1]};
  if (layer.group_count > 1) weight_shape.insert(weight_shape.begin(), layer.group_count);
  const memory::desc input_desc({1, layer.input_shape[0], layer.input_shape[1], layer.input_shape[2]}, DataType::u8,
                                any_layout);
  const memory::desc output_desc({1, output_channel_count, layer.output_shape[1], layer.output_shape[2]}, DataType::u8,
                                 any_layout);
  const memory::desc weights_desc(weight_shape, DataType::s8, any_layout);
  const memory::desc per_channel_desc({output_channel_count}, DataType::f32, memory::format_tag::a);
  const auto propagation_kind = dnnl::prop_kind::forward_inference;
  dnnl::primitive_attr attributes;
  PreparedLayer prepared_layer;
#if DNNL_VERSION_MAJOR >= 3
  attributes.set_scales_mask(DNNL_ARG_WEIGHTS, layer.group_count > 1 ? 3 : 1);
  prepared_layer.arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] =
      make_filled_memory(per_channel_desc, engine, kScale);
  const typename Primitive::primitive_desc primitive_descriptor(
      engine, propagation_kind, algorithm, input_desc, weights_desc, per_channel_desc, output_desc, layer.strides,
      layer.dilations, layer.pad_begin, layer.pad_end, attributes);
#else
  attributes.set_output_scales(2, std::vector<float>(output_channel_count, kScale));
  const typename Primitive::primitive_desc primitive_descriptor(
      {propagation_kind, algorithm, input_desc, weights_desc, per_channel_desc, output_desc, layer.strides,
       layer.dilations, layer.pad_begin, layer.pad_end},
      attributes, engine);
#endif
  prepared_layer.primitive = Primitive(primitive_descriptor);
  prepared_layer.input_desc = primitive_descriptor.src_desc();
  prepared_layer.output_desc = primitive_descriptor.dst_desc();
  // The weight values are arbitrary: the time of an integer multiply does not depend on them.
  prepared_layer.arguments[DNNL_ARG_WEIGHTS] = make_filled_memory(primitive_descriptor.weights_desc(), engine, kScale);
  prepared_layer.arguments[DNNL_ARG_BIAS] = make_filled_memory(per_channel_desc, engine, 1);
  return prepared_layer;
}

void time_layers() {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  int run_count = 0;
  std::cin >> run_count;
  std::vector<PreparedLayer> prepared_layers;
  size_t max_tensor_bytes = 0;
  for (Layer layer; read_layer(layer);) {
    prepared_layers.push_back(
        layer.is_transposed
            ? prepare_layer<dnnl::deconvolution_forward>(layer, dnnl::algorithm::deconvolution_direct, engine)
            : prepare_layer<dnnl::convolution_forward>(layer, dnnl::algorithm::convolution_direct, engine));
    max_tensor_bytes = std::max({max_tensor_bytes, prepared_layers.back().input_desc.get_size(),
                                 prepared_layers.back().output_desc.get_size()});
  }
  const memory::desc buffer_desc({static_cast<memory::dim>(max_tensor_bytes / sizeof(float) + 1)}, DataType::f32,
                                 memory::format_tag::a);
  const memory buffers[] = {make_filled_memory(buffer_desc, engine, kScale),
                            make_filled_memory(buffer_desc, engine, kScale)};
  for (size_t i = 0; i < prepared_layers.size(); ++i) {
    prepared_layers[i].arguments[DNNL_ARG_SRC] =
        memory(prepared_layers[i].input_desc, engine, buffers[i % 2].get_data_handle());
    prepared_layers[i].arguments[DNNL_ARG_DST] =
        memory(prepared_layers[i].output_desc, engine, buffers[1 - i % 2].get_data_handle());
  }
  for (int run_index = -1; run_index < run_count; ++run_index) {
    const auto start_time = std::chrono::steady_clock::now();
    for (const PreparedLayer& prepared_layer : prepared_layers) {
      prepared_layer.primitive.execute(stream, prepared_layer.arguments);
    }
    stream.wait();
    const std::chrono::duration<double, std::milli> elapsed_time = std::chrono::steady_clock::now() - start_time;
    if (run_index >= 0) std::cout << elapsed_time.count() << '\n';
  }
}

}  // namespace

int main() {
  try {
    time_layers();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
