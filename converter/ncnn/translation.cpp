#include "converter/ncnn/translation.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <numeric>

#include "converter/source/normalize.h"

namespace octavo::ncnn {

using source::quote_name;
using source::throw_malformed;

Blob Blob::derive_blob(std::string new_tensor, double channel_factor) const {
  Blob result{std::move(new_tensor), rank, input_channels};
  if (result.input_channels) result.input_channels->factor *= channel_factor;
  return result;
}

std::string_view Blob::get_axis_names() const {
  assert(rank >= 1 && rank <= kMaxBlobRank);
  return std::array{"nw", "nhw", "nchw", "ncdhw"}[rank - 1];
}

int64_t Blob::resolve_axis(int64_t axis) const { return 1 + static_cast<int64_t>(source::resolve_axis(axis, rank)); }

Integers Blob::resolve_axes(Integers axes) const {
  for (int64_t& axis : axes) axis = resolve_axis(axis);
  return axes;
}

void Translation::begin_layer(const Layer& layer) {
  layer_ = &layer;
  for (const std::string& name : layer.inputs) {
    if (!blobs_.contains(name)) {
      throw_malformed("it reads the blob " + quote_name(name) + ", which no earlier layer writes");
    }
  }
}

void Translation::end_layer(const Blobs& outputs) {
  assert(layer_ != nullptr);
  layer_->parameters.check_all_read();
  if (outputs.size() != get_output_count()) {
    throw_malformed("it has " + std::to_string(get_output_count()) + " outputs, expected " +
                    std::to_string(outputs.size()));
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const Blob& blob = outputs[index];
    const std::string& name = layer_->outputs[index];
    if (blob.rank < 1 || blob.rank > kMaxBlobRank) {
      throw_malformed("its output has rank " + std::to_string(blob.rank) + ", expected 1 to " +
                      std::to_string(kMaxBlobRank));
    }
    if (!blobs_.emplace(name, blob.derive_blob(name)).second) {
      throw_malformed("the blob " + quote_name(name) + " is written twice");
    }
    if (blob.tensor == name) continue;
    // Renames the tensor to the blob's name, which error messages and --outputs use.
    emit("Identity", {blob.tensor});
    graph_.nodes.back().outputs = {name};
  }
}

const Blob& Translation::get_input(size_t index) const {
  if (index >= get_input_count()) check_input_count(index + 1);
  return blobs_.at(layer_->inputs[index]);
}

const Blob& Translation::get_input_of_rank(int64_t rank, size_t index) const {
  const Blob& blob = get_input(index);
  if (blob.rank != rank) {
    source::throw_unsupported("its input has rank " + std::to_string(blob.rank) + ", expected " + std::to_string(rank));
  }
  return blob;
}

void Translation::check_input_count(size_t expected_count) const {
  if (get_input_count() == expected_count) return;
  throw_malformed("it has " + std::to_string(get_input_count()) + " inputs, expected " +
                  std::to_string(expected_count));
}

std::string Translation::create_tensor_name() { return source::make_derived_name("", std::to_string(tensor_count_++)); }

std::string Translation::emit(const std::string& op, Names inputs, Attributes attributes) {
  assert(layer_ != nullptr);
  source::check_node_count(std::ssize(graph_.nodes) + 1);
  graph_.nodes.push_back(
      {op, layer_->name, std::move(inputs), {create_tensor_name()}, std::move(attributes), layer_->describe()});
  return graph_.nodes.back().outputs[0];
}

std::string Translation::add_constant(source::Constant constant) {
  return graph_.constants.emplace(create_tensor_name(), std::move(constant)).first->first;
}

std::string Translation::add_scalar(double value) { return add_constant({source::DataType::kFloat32, {}, {value}}); }

std::string Translation::add_integers(const Integers& values) { return add_constant(source::to_constant(values)); }

std::string Translation::emit_size(const Blob& blob, int64_t tensor_axis) {
  return emit("Shape", {blob.tensor}, {{"start", tensor_axis}, {"end", tensor_axis + 1}});
}

std::string Translation::emit_list(Names vectors) { return emit("Concat", std::move(vectors), {{"axis", int64_t{0}}}); }

std::string Translation::emit_cast(const std::string& tensor, source::DataType type) {
  return emit("Cast", {tensor}, {{"to", static_cast<int64_t>(type)}});
}

std::string Translation::emit_scaled(const std::string& tensor, double factor) {
  return factor == 1 ? tensor : emit("Mul", {tensor, add_scalar(factor)});
}

Blob Translation::extend_rank(const Blob& blob, int64_t rank) {
  assert(rank <= kMaxBlobRank);
  if (blob.rank >= rank) return blob;
  Integers axes(rank - blob.rank);
  std::iota(axes.begin(), axes.end(), blob.rank + 1);
  return {emit("Unsqueeze", {blob.tensor, add_integers(axes)}), rank, blob.input_channels};
}

Blob Translation::add_model_input(Integers declared_shape) {
  assert(declared_shape.size() == 4);
  if (get_output_count() != 1) throw_malformed("it has " + std::to_string(get_output_count()) + " outputs, expected 1");
  graph_.inputs.push_back({.name = layer_->outputs[0], .shape = std::move(declared_shape)});
  return {layer_->outputs[0], 3, InputChannels{graph_.inputs.size() - 1}};
}

void Translation::deduce_input_channels(const Blob& blob, int64_t channel_count) {
  if (!blob.input_channels) return;
  assert(blob.input_channels->input_index < graph_.inputs.size());
  const double input_channel_count = static_cast<double>(channel_count) / blob.input_channels->factor;
  deduced_channel_counts_.emplace(blob.input_channels->input_index,
                                  source::to_integer(std::round(input_channel_count)));
}

source::Graph Translation::finish_graph(Names outputs) {
  weights.check_all_read();
  // If the model transposes its input, as for a channels-last layout, the lifter infers the channel count.
  const bool permutes_axes =
      std::any_of(graph_.nodes.begin(), graph_.nodes.end(), [](const auto& node) { return node.op == "Transpose"; });
  for (size_t index = 0; index < graph_.inputs.size(); ++index) {
    source::Input& input = graph_.inputs[index];
    if (deduced_channel_counts_.contains(index)) {
      input.shape = {1, deduced_channel_counts_[index], source::kDynamic, source::kDynamic};
    } else if (input.shape[1] == source::kDynamic && !permutes_axes) {
      source::throw_unsupported("no layer determines the channel count of the input " + quote_name(input.name) +
                                "; append it to the Input line of the .param file, as in 2=3 for RGB");
    }
  }
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

const char* select_option(const char* parameter_name, int64_t value, std::initializer_list<const char*> options) {
  if (value < 0 || value >= std::ssize(options) || options.begin()[value] == nullptr) {
    source::throw_unsupported("its " + std::string(parameter_name) + " " + std::to_string(value) + " is not supported");
  }
  return options.begin()[value];
}

}  // namespace octavo::ncnn
