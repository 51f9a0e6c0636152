#pragma once

#include "core/dtype.h"
#include "core/rows.h"

namespace kp {

// The arrays of an op whose every output element comes from the input element in the same place.
// `out` may be `input`. Rows that lie end to end in both are one long row.
struct Elementwise {
  Float dtype;
  int64_t rows, width;
  Rows out, input;
};

}  // namespace kp
