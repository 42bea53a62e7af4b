// Builds a source graph from an ncnn model: the state and helpers that the per-layer translators share.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "converter/ncnn/param.h"
#include "converter/ncnn/weights.h"
#include "converter/source/attributes.h"

namespace octavo::ncnn {

using Attributes = std::map<std::string, source::Attribute>;

inline constexpr int64_t kMaxBlobRank = 4;
// The Slice end index that selects up to the end of an axis.
inline constexpr int64_t kEndOfAxis = INT32_MAX;

// A blob's channel count as a multiple of a model input's. Input layers rarely declare their channel count, so the
// first convolution of such a blob determines it.
struct InputChannels {
  size_t input_index = 0;
  double factor = 1;
};

// ncnn's name for a tensor. It has the axes w, hw, chw or cdhw, and `tensor` has a batch axis before them.
struct Blob {
  std::string tensor;
  int64_t rank = 3;
  std::optional<InputChannels> input_channels;

  // A blob of the same rank, with `channel_factor` times the channels.
  Blob derive_blob(std::string new_tensor, double channel_factor = 1) const;
  // The names of the tensor's axes, such as "nchw".
  std::string_view get_axis_names() const;
  // Converts an ncnn axis (negative values count from the end) to an axis of `tensor`.
  int64_t resolve_axis(int64_t axis) const;
  Integers resolve_axes(Integers axes) const;
};

using Blobs = std::vector<Blob>;

class Translation {
 public:
  explicit Translation(std::string_view weight_bytes) : weights(weight_bytes) {}

  WeightReader weights;

  // The calls up to end_layer() refer to this layer.
  void begin_layer(const Layer& layer);
  void end_layer(const Blobs& outputs);
  size_t get_input_count() const { return layer_->inputs.size(); }
  size_t get_output_count() const { return layer_->outputs.size(); }
  const Blob& get_input(size_t index = 0) const;
  const Blob& get_input_of_rank(int64_t rank, size_t index = 0) const;
  void check_input_count(size_t expected_count) const;

  // Each of these returns the name of a new tensor.
  std::string emit(const std::string& op, Names inputs, Attributes attributes = {});
  std::string add_constant(source::Constant constant);
  std::string add_scalar(double value);
  std::string add_integers(const Integers& values);
  std::string emit_size(const Blob& blob, int64_t tensor_axis);
  std::string emit_list(Names vectors);  // concatenates them
  std::string emit_cast(const std::string& tensor, source::DataType type);
  std::string emit_scaled(const std::string& tensor, double factor);
  // Appends axes of size 1, which is how ncnn broadcasts.
  Blob extend_rank(const Blob& blob, int64_t rank);

  // `declared_shape` applies unless a later layer determines the channel count.
  Blob add_model_input(Integers declared_shape);
  void deduce_input_channels(const Blob& blob, int64_t channel_count);

  source::Graph finish_graph(Names outputs);

 private:
  std::string create_tensor_name();

  const Layer* layer_ = nullptr;
  std::map<std::string, Blob> blobs_;
  std::map<size_t, int64_t> deduced_channel_counts_;  // by input index
  size_t tensor_count_ = 0;
  source::Graph graph_;
};

// Emits a layer's nodes and returns its outputs.
using Translator = std::function<Blobs(Translation&, const Parameters&)>;
using Translators = std::map<std::string, Translator>;

// Each adds the layer types of one source file.
void add_convolution_layers(Translators& translators);
void add_elementwise_layers(Translators& translators);
void add_layout_layers(Translators& translators);
void add_reduction_layers(Translators& translators);
void add_resampling_layers(Translators& translators);

// Emits the fused activation of a layer with weights: activation_type (parameter 9) and activation_params (10).
std::string emit_fused_activation(Translation& translation, const Parameters& parameters, const std::string& tensor);

// The entry of `options` that an enumerated parameter selects. Rejects a value without an entry, or with a null one.
const char* select_option(const char* parameter_name, int64_t value, std::initializer_list<const char*> options);

}  // namespace octavo::ncnn
