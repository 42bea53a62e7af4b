#include "converter/ncnn/expression.h"

#include <cmath>

namespace octavo::ncnn {
namespace {

using source::DataType;
using source::quote_name;

// ncnn's own limit. It also bounds the recursion.
constexpr size_t kMaxExpressionBytes = 255;

// Splits at the commas outside parentheses.
Expressions split_list(std::string_view list) {
  Expressions entries(list.empty() ? 0 : 1);
  int nesting_depth = 0;
  for (const char character : list) {
    nesting_depth += character == '(' ? 1 : character == ')' ? -1 : 0;
    if (character == ',' && nesting_depth == 0) {
      entries.emplace_back();
    } else {
      entries.back() += character;
    }
  }
  return entries;
}

// ncnn computes in int32 or float32. The tensor is float64, which represents both exactly.
struct Number {
  std::string tensor;
  bool is_float = false;
};

Number emit_operand(Translation& translation, std::string_view text) {
  if (text.size() != 2 || std::string_view("whdcn").find(text[1]) == std::string_view::npos) {
    const double value = parse_float(text);
    return {translation.add_constant({DataType::kFloat64, {1}, {value}}), value != std::floor(value)};
  }
  const Blob& blob = translation.get_input(parse_integer(text.substr(0, 1)));
  const size_t axis = blob.get_axis_names().find(text[1]);
  if (axis == std::string_view::npos) return emit_operand(translation, "1");
  return {translation.emit_cast(translation.emit_size(blob, static_cast<int64_t>(axis)), DataType::kFloat64)};
}

Number emit_number(Translation& translation, std::string_view text) {
  const size_t parenthesis_index = text.find('(');
  if (parenthesis_index == std::string_view::npos || !text.ends_with(')')) return emit_operand(translation, text);
  const std::string_view function = text.substr(0, parenthesis_index);
  const Expressions arguments = split_list(text.substr(parenthesis_index + 1, text.size() - parenthesis_index - 2));
  static const std::map<std::pair<std::string_view, size_t>, const char*> kOperators{
      {{"+", 2}, "Add"},   {{"-", 2}, "Sub"},       {{"*", 2}, "Mul"},     {{"/", 2}, "Div"},
      {{"//", 2}, "Div"},  {{"max", 2}, "Max"},     {{"min", 2}, "Min"},   {{"abs", 1}, "Abs"},
      {{"neg", 1}, "Neg"}, {{"floor", 1}, "Floor"}, {{"ceil", 1}, "Ceil"}, {{"trunc", 1}, "Identity"}};
  const auto op = kOperators.find({function, arguments.size()});
  if (op == kOperators.end()) {
    source::throw_unsupported("its size expression " + quote_name(text) + " is not supported");
  }

  Names operands;
  bool is_float = function == "/";
  for (const std::string& argument : arguments) {
    const Number operand = emit_number(translation, argument);
    operands.push_back(operand.tensor);
    is_float |= operand.is_float;
  }
  std::string result = translation.emit(op->second, operands);
  const auto round_to = [&](DataType type) {
    return translation.emit_cast(translation.emit_cast(result, type), DataType::kFloat64);
  };
  if (is_float) result = round_to(DataType::kFloat32);
  if (function == "//") result = translation.emit("Floor", {result});
  if (function == "trunc") result = round_to(DataType::kInt64);
  return {result, is_float && function != "floor" && function != "ceil" && function != "trunc"};
}

}  // namespace

Expressions get_expressions(const Parameters& parameters, int id) {
  const std::string list = parameters.get_text(id);
  if (list.size() > kMaxExpressionBytes) {
    source::throw_malformed("its size expression exceeds the limit of " + std::to_string(kMaxExpressionBytes) +
                            " bytes");
  }
  return split_list(list);
}

std::string emit_expression(Translation& translation, std::string_view expression) {
  return translation.emit_cast(emit_number(translation, expression).tensor, DataType::kInt64);
}

}  // namespace octavo::ncnn
