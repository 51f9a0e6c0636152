#pragma once

#include "core/backend.h"
#include "core/elementwise.h"

namespace kp {

// out = rnd(cap · tanh(input / cap)). The kernels take it as input · tanhc(input / cap), clamped to
// ±cap, which keeps an input so small that the quotient underflows.
struct SoftcapParams {
  Elementwise arrays;
  float cap;
};
KP_KERNEL void softcap(const SoftcapParams&, const Context&);

}  // namespace kp
