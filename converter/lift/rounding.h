// Rounding to integers, and the divisions that depend on it.
#pragma once

#include "converter/lift/term.h"

namespace octavo::lift {

// Rounds half to even.
Value round_to_nearest(const Call& call, const Value& value);

// The quotient of two int32 or int64 tensors, truncated towards zero.
Value divide_integers(const Call& call, const Value& dividend, const Value& divisor);

// The remainder that has the sign of the divisor. It is exact while the quotient is below 2^24.
Term compute_floor_remainder(const Term& dividend, const Term& divisor);

}  // namespace octavo::lift
