#include "converter/calibrate/noise_gain.h"

#include <cassert>
#include <numeric>

#include "converter/calibrate/layer.h"

namespace octavo::calibrate {
namespace {

// The mean squared derivative of an element-wise node. A rectifier's input is taken to be negative half of the time.
double estimate_squared_derivative(const ir::Network& network, ir::Id id, size_t channel) {
  const ir::Node& node = network[id];
  if (node.is(ir::Function::kSigmoid)) return 1.0 / 16;
  if (node.is(ir::Function::kApproximateGelu)) return 0.5;
  const std::vector<double>* constant = network.get_constant_operand(id);
  if (constant == nullptr) return 1;
  const double value = ir::get_channel_value(*constant, channel);
  if (node.is(ir::Function::kMultiply)) return value * value;
  if (node.is(ir::Function::kDivide) && value != 0) return 1 / (value * value);
  if (node.is(ir::Function::kPRelu)) return (1 + value * value) / 2;
  return node.is(ir::Function::kMax) && value == 0 ? 0.5 : 1;
}

// The gains of the node's concatenated inputs, from those of its output.
std::vector<double> backpropagate_gains(const ir::Network& network, ir::Id id,
                                        const std::vector<double>& output_gains) {
  const ir::Node& node = network[id];
  std::vector<double> gains;
  if (const auto* conv = node.as<ir::Conv>()) {
    gains = sum_squared_weights(*conv, output_gains);
    for (double& gain : gains) gain /= conv->window.y.stride * conv->window.x.stride;
  } else if (const auto* rearrange = node.as<ir::Rearrange>()) {
    gains.resize(network.count_input_channels(id));
    for (size_t i = 0; i < rearrange->source_channels.size(); ++i) {
      gains[rearrange->source_channels[i]] += output_gains[i % output_gains.size()];
    }
  } else {
    const double total_gain = std::accumulate(output_gains.begin(), output_gains.end(), 0.0);
    for (const ir::Id input : node.inputs) {
      const int32_t channel_count = network[input].channel_count;
      for (int32_t c = 0; c < channel_count; ++c) {
        gains.push_back(channel_count == node.channel_count
                            ? output_gains[c] * estimate_squared_derivative(network, id, c)
                            : total_gain / channel_count);
      }
    }
  }
  assert(std::ssize(gains) == network.count_input_channels(id));
  return gains;
}

}  // namespace

std::vector<std::vector<double>> estimate_noise_gains(const ir::Network& network) {
  std::vector<std::vector<double>> gains(network.size());
  for (ir::Id id = 0; id < network.size(); ++id) gains[id].resize(network[id].channel_count);
  for (const format::Port& port : network.outputs) gains[port.tensor].assign(gains[port.tensor].size(), 1);
  for (ir::Id id = network.size(); id-- > 0;) {
    const std::vector<double> input_gains = backpropagate_gains(network, id, gains[id]);
    auto gain_it = input_gains.begin();
    for (const ir::Id input : network[id].inputs) {
      for (double& gain : gains[input]) gain += *gain_it++;
    }
  }
  return gains;
}

}  // namespace octavo::calibrate
