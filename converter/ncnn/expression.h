// ncnn's size expressions: lists such as "*(0w,2),+(1h,1),3", in prefix notation, where 1h is the height of input 1.
#pragma once

#include "converter/ncnn/translation.h"

namespace octavo::ncnn {

using Expressions = std::vector<std::string>;

// Returns the entries of the list in parameter `id`, or an empty list if the parameter is omitted.
Expressions get_expressions(const Parameters& parameters, int id);

// Emits the nodes that evaluate one entry. The result is an int64 tensor of one element.
std::string emit_expression(Translation& translation, std::string_view expression);

}  // namespace octavo::ncnn
