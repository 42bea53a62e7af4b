// Bounds-checked access to a .tflite file's tensors and operators, and the builder of the source graph.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "converter/source/graph.h"
#include "schema_generated.h"

namespace octavo::tflite {

using TensorIndex = int32_t;
using Integers = std::vector<int64_t>;
using Names = std::vector<std::string>;
using Attributes = std::map<std::string, source::Attribute>;

[[noreturn]] void throw_corrupt_file(const std::string& description);

// Thrown for an unsupported variant of an operator, which is then reported together with the unknown operators.
struct UnsupportedVariant {
  std::string description;
};

struct Operation {
  file::Code opcode = file::Code::CUSTOM;
  std::string op_name;
  std::vector<TensorIndex> inputs;  // -1 for an omitted optional input
  std::vector<TensorIndex> outputs;
  const file::Opaque* options = nullptr;
  // The inputs and options that the translation has read. An operation with any others is rejected.
  mutable std::vector<bool> input_was_read;
  mutable size_t known_option_count = 0;

  bool has_input(size_t input_index) const { return input_index < inputs.size() && inputs[input_index] >= 0; }
  TensorIndex get_input(size_t input_index) const;
  // Throws an UnsupportedVariant if an input or an option was not read.
  void check_all_read() const;
  bool is_rescaling() const { return opcode == file::Code::QUANTIZE || opcode == file::Code::DEQUANTIZE; }
};

class Translation {
 public:
  explicit Translation(std::span<const uint8_t> bytes);

  const std::vector<Operation>& operations() const { return operations_; }
  const Operation* find_producer(TensorIndex index) const;
  const Operation* find_sole_consumer(TensorIndex index) const;

  template <class Options>
  const Options& get_options(const Operation& operation) const {
    operation.known_option_count = Options::MiniReflectTypeTable()->num_elems;
    if (operation.options == nullptr) return *flatbuffers::GetRoot<Options>(default_options_.GetBufferPointer());
    const auto* table = reinterpret_cast<const Options*>(operation.options);
    flatbuffers::Verifier verifier(bytes_.data(), bytes_.size());
    if (!table->Verify(verifier)) {
      throw_corrupt_file("the options of a " + operation.op_name + " fail FlatBuffers verification");
    }
    return *table;
  }

  source::DataType get_type(TensorIndex index) const;
  // Dynamic dimensions, for which the file's shape field has the placeholder 1, are source::kFree.
  Integers get_shape(TensorIndex index) const;
  int64_t get_dimension(TensorIndex index, size_t axis) const;
  std::vector<double> get_scales(TensorIndex index) const;
  bool is_quantized(TensorIndex index) const;
  std::optional<source::Constant> read_constant(TensorIndex index) const;
  std::optional<Integers> read_integers(TensorIndex index) const;

  // These return the source graph's name for a tensor: in the file's element type, and dequantized.
  std::string get_raw_tensor(TensorIndex index);
  std::string get_dequantized_tensor(TensorIndex index);
  // Binds tensor `index` to `value`, after applying `activation` and the tensor's quantization.
  void define_tensor(TensorIndex index, std::string value, file::Activation activation = file::Activation::None);

  // Emits a placeholder node that the lifter reports as unsupported. It supersedes the operation's earlier nodes.
  void emit_unsupported(const Operation& operation, const UnsupportedVariant& variant);

  // Nodes emitted after this call are named after the operation's first output.
  void begin_operation(const Operation& operation);
  std::string emit(const std::string& op, Names inputs, Attributes attributes = {});
  Names emit_multi_output(const std::string& op, Names inputs, size_t output_count, Attributes attributes = {});
  std::string add_constant(source::Constant values);
  std::string add_scalar(double value);
  std::string add_integers(const Integers& values);
  std::string emit_transpose(const std::string& value, Integers permutation);
  std::string emit_clip(const std::string& value, double min, double max);

  source::Graph finish_graph();

 private:
  void check_constant_element_count() const;
  void read_operations();
  void declare_inputs();
  const file::Tensor& get_tensor(TensorIndex index) const;
  std::span<const uint8_t> get_data(TensorIndex index) const;
  std::string get_port_name(TensorIndex index, bool is_input) const;
  std::string make_unique_name(const std::string& requested_name);
  std::string emit_quantization_op(const std::string& op, const std::string& value, TensorIndex index);
  void count_elements(size_t count) const;

  std::span<const uint8_t> bytes_;
  const file::Model* model_ = nullptr;
  const file::Subgraph* subgraph_ = nullptr;
  flatbuffers::FlatBufferBuilder default_options_;
  std::vector<Operation> operations_;
  std::map<TensorIndex, size_t> producers_;
  std::map<TensorIndex, std::optional<size_t>> consumers_;  // nullopt for multiple consumers or a graph output
  std::map<TensorIndex, std::string> raw_names_;
  std::map<TensorIndex, std::string> dequantized_names_;
  std::set<std::string> used_names_;
  std::string node_name_;
  std::string node_description_;
  mutable int64_t read_element_count_ = 0;
  source::Graph graph_;
};

struct Dilation {
  Integers factors;
  Integers pads;  // in ONNX's order; empty where they are computed at run time
};

// Returns the dilation equivalent to the SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND around `conv`, if it has them.
std::optional<Dilation> find_enclosing_dilation(const Translation& translation, const Operation& conv);
void translate_batch_shuffle(Translation& translation, const Operation& operation);

// Quantized weights with a float input indicate dynamic quantization, which this marks with a DynamicWeights node.
std::string emit_weights(Translation& translation, TensorIndex data, TensorIndex weights);

// Translates convolutions, pools, resizes and pixel shuffles. Returns false for any other operation.
bool translate_spatial(Translation& translation, const Operation& operation);

}  // namespace octavo::tflite
