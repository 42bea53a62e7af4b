#include "ops/onednn/tile.h"

namespace octavo::ops::onednn {
namespace {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::format_tag;

dnnl::memory::desc make_float_descriptor(const Dims& dims, Layout layout) {
  return {dims, dnnl::memory::data_type::f32, layout};
}

dnnl::memory::desc make_weights_descriptor(const ConvProblem& problem, Layout ungrouped_layout, Layout grouped_layout) {
  Dims dims{problem.out_channels / problem.group_count, problem.count_group_channels(), problem.y.kernel_size,
            problem.x.kernel_size};
  if (problem.group_count > 1) dims.insert(dims.begin(), problem.group_count);
  return make_float_descriptor(dims, problem.group_count > 1 ? grouped_layout : ungrouped_layout);
}

dnnl::convolution_forward::primitive_desc make_primitive_descriptor(const ConvProblem& problem,
                                                                    const dnnl::engine& engine,
                                                                    const dnnl::memory::desc& input,
                                                                    const dnnl::memory::desc& weights,
                                                                    const dnnl::memory::desc& output) {
  constexpr auto kInference = dnnl::prop_kind::forward_inference;
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const Dims strides{problem.y.stride, problem.x.stride};
  const Dims dilations{problem.y.dilation - 1, problem.x.dilation - 1};
  const Dims padding{0, 0};
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The host application may have enabled bfloat16 math by default.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
#if DNNL_VERSION_MAJOR >= 3
  return {engine, kInference, kDirect, input, weights, output, strides, dilations, padding, padding, attributes};
#else
  return {{kInference, kDirect, input, weights, output, strides, dilations, padding, padding}, attributes, engine};
#endif
}

dnnl::memory pack_weights(const ConvProblem& problem, const dnnl::engine& engine, const dnnl::memory::desc& layout) {
  dnnl::memory source_weights(make_weights_descriptor(problem, Layout::ohwi, Layout::gohwi), engine,
                              const_cast<float*>(problem.float_weights.data()));
  dnnl::memory packed_weights(layout, engine);
  dnnl::stream stream(engine);
  dnnl::reorder(source_weights, packed_weights).execute(stream, source_weights, packed_weights);
  stream.wait();
  return packed_weights;
}

}  // namespace

Tile::Tile(const ConvProblem& problem, int row_count, int column_count, const Tile* weights_owner)
    : row_count_(row_count),
      column_count_(column_count),
      engine_(weights_owner != nullptr ? weights_owner->engine_ : dnnl::engine(dnnl::engine::kind::cpu, 0)),
      input_(make_float_descriptor({1, problem.count_input_channels(), problem.y.get_input_extent(row_count),
                                    problem.x.get_input_extent(column_count)},
                                   Layout::nhwc)),
      output_(make_float_descriptor({1, problem.out_channels, row_count, column_count}, Layout::nhwc)) {
  const auto layout = weights_owner != nullptr ? weights_owner->weights_.get_desc()
                                               : make_weights_descriptor(problem, Layout::any, Layout::any);
  const auto description = make_primitive_descriptor(problem, engine_, input_, layout, output_);
  implementation_ = description.impl_info_str();
  scratchpad_ = description.scratchpad_desc();
  primitive_ = dnnl::convolution_forward(description);
  weights_ =
      weights_owner != nullptr ? weights_owner->weights_ : pack_weights(problem, engine_, description.weights_desc());
  input_offset_ = scratch_.add_row(get_input_element_count(), sizeof(float));
  output_offset_ = scratch_.add_row(output_.get_size() / sizeof(float), sizeof(float));
  scratchpad_offset_ = scratch_.add_buffer(scratchpad_.get_size());
}

Tile::Invocation::Invocation(const Tile& tile, std::byte* scratch)
    : tile_(tile),
      stream_(tile.engine_),
      input_(tile.input_, tile.engine_, tile.get_input(scratch)),
      output_(tile.output_, tile.engine_, tile.get_output(scratch)),
      scratchpad_(tile.scratchpad_, tile.engine_, scratch + tile.scratchpad_offset_) {}

// The C API avoids the hash map that the C++ API builds. With the OMP and SEQ runtimes, the call is synchronous.
void Tile::Invocation::execute() const {
  const dnnl_exec_arg_t arguments[] = {{DNNL_ARG_SRC, input_.get()},
                                       {DNNL_ARG_WEIGHTS, tile_.weights_.get()},
                                       {DNNL_ARG_DST, output_.get()},
                                       {DNNL_ARG_SCRATCHPAD, scratchpad_.get()}};
  dnnl::error::wrap_c_api(dnnl_primitive_execute(tile_.primitive_.get(), stream_.get(), 4, arguments),
                          "could not run a convolution");
}

}  // namespace octavo::ops::onednn
