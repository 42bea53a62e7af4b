#include "converter/tool/verify.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <functional>

#include "converter/source/arrays.h"
#include "converter/source/attributes.h"
#include "converter/tool/perturbation.h"
#include "format/file.h"
#include "runtime/tools/common/common.h"
#include "runtime/tools/common/npy.h"

namespace octavo::converter {
namespace {

double get_element(const octavo_tensor& tensor, size_t index) {
  if (tensor.type == OCTAVO_FLOAT32) return static_cast<const float*>(tensor.data)[index];
  if (tensor.type == OCTAVO_INT8) return static_cast<const int8_t*>(tensor.data)[index];
  return static_cast<const uint8_t*>(tensor.data)[index];
}

std::string describe_tensor(const octavo_tensor& tensor) {
  return std::string(tool::get_type_name(tensor.type)) + " " +
         source::to_text({tensor.shape.dimensions, tensor.shape.dimensions + tensor.shape.rank});
}

double compute_rms_difference(const octavo_tensor& lhs, const octavo_tensor& rhs) {
  const size_t value_count = element_count(lhs.shape);
  assert(value_count == element_count(rhs.shape));
  double squared_error_sum = 0;
  for (size_t i = 0; i < value_count; ++i) squared_error_sum += std::pow(get_element(lhs, i) - get_element(rhs, i), 2);
  return std::sqrt(squared_error_sum / static_cast<double>(value_count));
}

Comparison compare_output(const octavo_tensor& actual, const std::string& path, std::optional<double> tolerance) {
  const io::Array file = io::read_npy(path);
  const octavo_tensor& expected = file.tensor();
  if (describe_tensor(actual) != describe_tensor(expected)) {
    tool::throw_invalid_argument(source::quote_name(path) + " contains " + describe_tensor(expected) +
                                 ", but the model's output is " + describe_tensor(actual));
  }
  Comparison result;
  double min_value = HUGE_VAL;
  double max_value = -HUGE_VAL;
  for (size_t i = 0; i < element_count(actual.shape); ++i) {
    const double expected_value = get_element(expected, i);
    result.max_error = std::max(result.max_error, std::abs(get_element(actual, i) - expected_value));
    if (!std::isfinite(expected_value)) {
      tool::throw_invalid_argument(source::quote_name(path) +
                                   " contains NaN or infinity; --expect requires finite values");
    }
    min_value = std::min(min_value, expected_value);
    max_value = std::max(max_value, expected_value);
  }
  result.rms_error = compute_rms_difference(actual, expected);
  result.tolerance = tolerance.value_or((max_value > min_value ? max_value - min_value : std::abs(max_value)) / 100);
  return result;
}

std::vector<io::Array> run_model(const Model& model, const std::vector<io::Array>& arrays) {
  std::vector<octavo_tensor> inputs;
  std::vector<octavo_shape> shapes;
  shapes.reserve(arrays.size());
  for (const io::Array& array : arrays) shapes.push_back(inputs.emplace_back(array.tensor()).shape);
  std::vector<io::Array> results;
  std::vector<octavo_tensor> outputs;
  for (const octavo_shape& shape : model.output_shapes(shapes)) {
    outputs.push_back(results.emplace_back(model.output(outputs.size()).type, shape).tensor());
  }
  Context(model).run(inputs, outputs);
  return results;
}

}  // namespace

std::vector<Comparison> verify_model(std::span<const uint8_t> file, const VerificationOptions& verification) {
  const Model model = Model::from_memory(file.data(), file.size());
  const octavo_model_info info = model.info();
  if (verification.input_paths.size() != info.inputs || verification.expected_paths.size() != info.outputs) {
    tool::throw_invalid_argument("the model has " + std::to_string(info.inputs) + " inputs and " +
                                 std::to_string(info.outputs) +
                                 " outputs; give --verify once for each input and --expect once for each output");
  }
  std::vector<io::Array> inputs;
  inputs.reserve(verification.input_paths.size());
  for (const std::string& path : verification.input_paths) inputs.push_back(io::read_npy(path));
  const std::vector<io::Array> outputs = run_model(model, inputs);
  std::vector<Comparison> comparisons;
  for (size_t i = 0; i < outputs.size(); ++i) {
    comparisons.push_back(compare_output(outputs[i].tensor(), verification.expected_paths[i], verification.tolerance));
    comparisons.back().output_name = model.output(i).name;
  }
  if (verification.tolerance ||
      std::all_of(comparisons.begin(), comparisons.end(), std::mem_fn(&Comparison::is_within_tolerance))) {
    return comparisons;
  }

  const std::vector<uint8_t> perturbed_file = format::serialize(perturb_scales(format::deserialize(file)));
  const std::vector<io::Array> perturbed_outputs =
      run_model(Model::from_memory(perturbed_file.data(), perturbed_file.size()), inputs);
  assert(perturbed_outputs.size() == outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const double sensitivity = compute_rms_difference(outputs[i].tensor(), perturbed_outputs[i].tensor());
    comparisons[i].tolerance = std::max(comparisons[i].tolerance, kSensitivityMargin * sensitivity);
  }
  return comparisons;
}

}  // namespace octavo::converter
