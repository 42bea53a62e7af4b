// The reference implementation of the attention operators.
#pragma once

#include "tests/reference/interpreter.h"

namespace octavo::reference {

struct AttentionInputs {
  const FeatureMap& queries;
  const FeatureMap& keys;
  const FeatureMap& values;
  bool is_integer;  // all three are quantized
};

FeatureMap apply_attention(const format::WindowAttention& op, const AttentionInputs& inputs);
FeatureMap apply_attention(const format::ChannelAttention& op, const AttentionInputs& inputs);

}  // namespace octavo::reference
