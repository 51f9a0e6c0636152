#pragma once

#include "core/any_row.h"
#include "core/backend.h"

namespace kp {

// The norms beside Llama's, each rounded once:
//   out = (n(x) · (weight + weight_offset) + bias) · silu(gate) / scale
// Here x is the input, or its rounded sum with the residual, which is stored there. n makes each
// group of a row's root mean square 1, and `centres` first makes its mean 0. With `gates_first` the
// gate multiplies x instead. Whatever is null is left out, and `out` may be `input`.
struct NormFormParams {
  const char* op;
  int64_t rows, groups, width;  // of a group
  AnyRows out, input, residual, gate;
  AnyRow weight, bias;
  float weight_offset, eps;
  bool centres, gates_first;
  const float* scale;
  Rows inverse_roots;  // fp32, one for each row
};
KP_KERNEL void norm_form(const NormFormParams&, const Context&);

}  // namespace kp
