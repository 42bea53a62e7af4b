// Recognizes layer norm and RMS norm over channels in their decomposed forms.
//
// There are many decompositions: (x - m) / sqrt(mean((x - m)^2) + e), Keras's x * r - m * r, the variance as
// mean(x^2) - m^2, sums instead of means, and the gain at any position. So instead of matching subgraphs, each value
// is expanded to a polynomial in x, its mean m, its mean square q and its standard deviation d. A square root of
// a * (q - m^2) + e, or of a * q + e, defines d. A later value that equals g * (x - m) / d + b, or g * x / d + b, is a
// norm. A quantizer has no polynomial expansion, so no rounding is ever removed.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <compare>
#include <map>
#include <memory>

#include "converter/passes/passes.h"

namespace octavo::passes {
namespace {

using format::ReduceChannels;
using ir::Function;
using ir::Node;

// Upper bounds on the depth and the term count of any known decomposition.
constexpr int kMaxDepth = 16;
constexpr size_t kMaxTerms = 8;

struct Exponents {
  int x = 0;
  int mean = 0;
  int mean_square = 0;
  int stddev = 0;
  auto operator<=>(const Exponents&) const = default;
};

using Coefficients = std::vector<double>;  // one, or one for each channel
using Polynomial = std::map<Exponents, Coefficients>;
using Expansion = std::optional<Polynomial>;

// Whether a + b is zero within float32 precision, since constants such as 1 / 48 are stored rounded.
bool sums_to_zero(const Coefficients& a, const Coefficients& b) {
  for (size_t c = 0; c < std::max(a.size(), b.size()); ++c) {
    if (!(std::abs(ir::get_channel_value(a, c) + ir::get_channel_value(b, c)) <=
          3e-7 * std::abs(ir::get_channel_value(a, c))))
      return false;
  }
  return true;
}

void add_term(Polynomial& sum, Exponents exponents, const Coefficients& coefficients) {
  const auto [term, is_new] = sum.emplace(exponents, coefficients);
  if (is_new) return;
  if (sums_to_zero(term->second, coefficients)) {
    sum.erase(term);
  } else {
    term->second = combine_constants(Function::kAdd, term->second, coefficients);
  }
}

// Removes a term and returns its coefficients, or {0} if there is no such term.
Coefficients extract_term(Polynomial& polynomial, Exponents exponents) {
  const auto term = polynomial.extract(exponents);
  return term ? term.mapped() : Coefficients{0};
}

Polynomial add_polynomials(Polynomial a, const Polynomial& b) {
  for (const auto& [exponents, coefficients] : b) add_term(a, exponents, coefficients);
  return a;
}

Polynomial multiply_polynomials(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [lhs_exponents, lhs_coefficients] : a) {
    for (const auto& [rhs_exponents, rhs_coefficients] : b) {
      add_term(result,
               {lhs_exponents.x + rhs_exponents.x, lhs_exponents.mean + rhs_exponents.mean,
                lhs_exponents.mean_square + rhs_exponents.mean_square, lhs_exponents.stddev + rhs_exponents.stddev},
               combine_constants(Function::kMultiply, lhs_coefficients, rhs_coefficients));
    }
  }
  return result;
}

Expansion divide_polynomials(const Polynomial& a, const Polynomial& b) {
  if (b.size() != 1) return std::nullopt;
  const auto& [exponents, coefficients] = *b.begin();
  if (exponents != Exponents{.stddev = exponents.stddev}) return std::nullopt;
  return multiply_polynomials(
      a, {{{.stddev = -exponents.stddev}, combine_constants(Function::kDivide, {1}, coefficients)}});
}

// Expands nodes that depend only on the node x and on sums over groups of group_size of its channels.
class PolynomialExpander {
 public:
  PolynomialExpander(Id x, int32_t group_size) : x_(x), op_{.group_size = group_size} {
    expansions_[x] = Polynomial{{{.x = 1}, {1}}};
  }

  // Whether sqrt_id is the square root of a variance of x. If so, records it as the standard deviation.
  bool match_stddev(const Network& network, Id sqrt_id) {
    assert(network[sqrt_id].is(Function::kSqrt) && op_.group_size > 1);
    Expansion variance = expand_node(network, network[sqrt_id].inputs[0], kMaxDepth);
    if (!variance) return false;
    const Coefficients mean_square_coefficient = extract_term(*variance, {.mean_square = 1});
    const Coefficients squared_mean_coefficient = extract_term(*variance, {.mean = 2});
    const Coefficients epsilon = extract_term(*variance, {});
    op_.subtract_mean = squared_mean_coefficient != Coefficients{0};
    if (!variance->empty() || mean_square_coefficient.size() != 1 || epsilon.size() != 1) return false;
    if (!(mean_square_coefficient[0] > 0 && epsilon[0] >= 0) ||
        (op_.subtract_mean && !sums_to_zero(mean_square_coefficient, squared_mean_coefficient)))
      return false;
    op_.epsilon = static_cast<float>(epsilon[0] / mean_square_coefficient[0]);
    expansions_[sqrt_id] = Polynomial{{{.stddev = 1}, {std::sqrt(mean_square_coefficient[0])}}};
    return std::isfinite(op_.epsilon);
  }

  Expansion expand_node(const Network& network, Id id, int depth) {
    if (const auto* constant = network[id].as<ir::Constant>()) return Polynomial{{{}, constant->values}};
    if (const auto it = expansions_.find(id); it != expansions_.end()) return it->second;
    if (depth == 0) return std::nullopt;
    Expansion result = expand_operation(network, network[id], depth - 1);
    if (result && result->size() > kMaxTerms) result.reset();
    return expansions_[id] = result;
  }

  // If `polynomial` is a norm, adds the fused nodes and returns the last of them.
  RuleResult add_norm_if_matched(Network& network, Id id, Polynomial polynomial) const {
    const Coefficients gain = extract_term(polynomial, {.x = 1, .stddev = -1});
    const Coefficients bias = extract_term(polynomial, {});
    if (gain == Coefficients{0} ||
        (op_.subtract_mean && !sums_to_zero(gain, extract_term(polynomial, {.mean = 1, .stddev = -1}))))
      return std::nullopt;
    if (!polynomial.empty()) return std::nullopt;
    const Node& node = network[id];
    const auto add_constant_op = [&](Id input, Function function, const Coefficients& constant) {
      return network.add_node(ir::Elementwise{function}, {input, network.add_constant(constant)}, node.channel_count,
                              node.name);
    };
    return add_constant_op(
        add_constant_op(network.add_node(op_, {x_}, node.channel_count, node.name), Function::kMultiply, gain),
        Function::kAdd, bias);
  }

 private:
  Expansion expand_operation(const Network& network, const Node& node, int depth) {
    if (node.inputs.empty() || node.inputs.size() > 2) return std::nullopt;
    const bool is_arithmetic = node.is(Function::kAdd) || node.is(Function::kSubtract) ||
                               node.is(Function::kMultiply) || node.is(Function::kDivide);
    if (!is_arithmetic && !is_group_sum(network, node) && !is_group_broadcast(network, node)) return std::nullopt;
    const Expansion a = expand_node(network, node.inputs[0], depth);
    if (!a) return std::nullopt;
    if (!is_arithmetic) return node.as<ReduceChannels>() != nullptr ? sum_over_group(*a) : broadcast_over_group(*a);
    const Expansion b = expand_node(network, node.inputs[1], depth);
    if (!b) return std::nullopt;
    if (node.is(Function::kAdd)) return add_polynomials(*a, *b);
    if (node.is(Function::kSubtract)) return add_polynomials(*a, multiply_polynomials(*b, {{{}, {-1}}}));
    return node.is(Function::kMultiply) ? multiply_polynomials(*a, *b) : divide_polynomials(*a, *b);
  }

  bool is_group_sum(const Network& network, const Node& node) const {
    const auto* op = node.as<ReduceChannels>();
    return op != nullptr && *op == ReduceChannels{ReduceChannels::Kind::kSum, op_.group_size} &&
           node.channel_count * op_.group_size == network[x_].channel_count;
  }

  // Whether the node broadcasts one value per group to all channels of the group.
  bool is_group_broadcast(const Network& network, const Node& node) const {
    const auto* op = node.as<ir::Rearrange>();
    if (op == nullptr || !ir::preserves_size(*op) || node.inputs.size() != 1) return false;
    if (node.channel_count != network[x_].channel_count ||
        network[node.inputs[0]].channel_count * op_.group_size != node.channel_count)
      return false;
    for (int32_t c = 0; c < node.channel_count; ++c) {
      if (op->source_channels[c] != c / op_.group_size) return false;
    }
    return true;
  }

  Expansion sum_over_group(const Polynomial& polynomial) const {
    Polynomial result;
    for (const auto& [input_exponents, coefficients] : polynomial) {
      if (coefficients.size() != 1 || input_exponents.x > 2) return std::nullopt;
      const Exponents exponents{0, input_exponents.mean + (input_exponents.x == 1 ? 1 : 0),
                                input_exponents.mean_square + (input_exponents.x == 2 ? 1 : 0), input_exponents.stddev};
      add_term(result, exponents, {coefficients[0] * op_.group_size});
    }
    return result;
  }

  Expansion broadcast_over_group(Polynomial polynomial) const {
    for (auto& [exponents, coefficients] : polynomial) {
      if (coefficients.size() == 1) continue;
      Coefficients repeated_coefficients;
      for (const double coefficient : coefficients)
        repeated_coefficients.insert(repeated_coefficients.end(), op_.group_size, coefficient);
      coefficients = std::move(repeated_coefficients);
    }
    return polynomial;
  }

  Id x_;
  format::NormalizeChannels op_;
  std::map<Id, Expansion> expansions_;
};

// Any ancestor of sqrt_id above a channel sum may be x. The most distant one is tried first, as it fuses most nodes.
std::shared_ptr<PolynomialExpander> find_expander(const Network& network, Id sqrt_id) {
  std::vector<Id> candidates;
  int32_t group_size = 0;
  for (Id id = sqrt_id, depth = 0; depth < kMaxDepth; ++depth) {
    const Node& node = network[id];
    const auto* reduce = node.as<ReduceChannels>();
    if (reduce != nullptr && group_size == 0) group_size = reduce->group_size;
    if (reduce == nullptr && node.as<ir::Elementwise>() == nullptr) break;
    id = node.inputs[network[node.inputs[0]].as<ir::Constant>() != nullptr ? node.inputs.size() - 1 : 0];
    if (group_size > 1) candidates.push_back(id);
  }
  for (auto x = candidates.rbegin(); x != candidates.rend(); ++x) {
    auto expander = std::make_shared<PolynomialExpander>(*x, group_size);
    if (expander->match_stddev(network, sqrt_id)) return expander;
  }
  return nullptr;
}

}  // namespace

Network::Rule make_recognize_norms_rule() {
  // Maps each node that depends on a standard deviation to the expander that matched it.
  return
      [expanders = std::map<Id, std::shared_ptr<PolynomialExpander>>()](Network& network, Id id) mutable -> RuleResult {
        if (network[id].is(Function::kSqrt)) {
          if (std::shared_ptr<PolynomialExpander> expander = find_expander(network, id))
            expanders[id] = std::move(expander);
          return std::nullopt;
        }
        for (const Id input : network[id].inputs) {
          const auto it = expanders.find(input);
          if (it == expanders.end()) continue;
          const Expansion polynomial = it->second->expand_node(network, id, kMaxDepth);
          if (!polynomial) continue;
          if (const RuleResult norm = it->second->add_norm_if_matched(network, id, *polynomial)) return norm;
          expanders[id] = it->second;
        }
        return std::nullopt;
      };
}

}  // namespace octavo::passes
