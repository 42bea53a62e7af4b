// Reduces the operators between the two matrix products of an attention layer to a scale, a bias and a mask.
#pragma once

#include "converter/lift/call.h"

namespace octavo::lift {

// Appends the node to the steps of its AttentionScores input. Throws if it cannot be part of an attention layer.
Value lift_score_operator(const Call& call);

// What an index into the score tensor consists of.
enum class ScoreRole : uint8_t { kBatch, kWindowRow, kWindowColumn, kHead, kQuery, kKey };

// Index i along the factor adds i * stride to the index of its role.
struct ScoreFactor {
  ScoreRole role = ScoreRole::kBatch;
  int64_t size = 1;
  int64_t stride = 1;
};

// Along one axis, the size of a window of queries or of keys, and the cyclic shift that precedes the partition.
struct ShiftedWindow {
  int32_t size = 1;
  int32_t shift = 0;
};

// The product of the queries and the keys at one input size.
struct ScoreLayout {
  PerAxis<int32_t> input_size;
  Shape shape;
  std::vector<ScoreFactor> factors;  // outermost first. Queries and keys are numbered row by row
  PerAxis<ShiftedWindow> query_window;
  PerAxis<ShiftedWindow> key_window;
};

struct ScoreFunction {
  std::vector<double> scale;    // per head
  std::vector<double> bias;     // [head][query][key], or empty for zeros
  bool has_shift_mask = false;  // pixels that only the cyclic shifts brought together do not attend to each other
  Shape output_shape;
};

// Throws unless the steps are softmax(scale * scores + bias + mask) along the keys.
ScoreFunction evaluate_score_steps(Builder& builder, const std::vector<ScoreStep>& steps, const ScoreLayout& layout);

}  // namespace octavo::lift
