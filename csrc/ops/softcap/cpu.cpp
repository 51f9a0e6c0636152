#include "cpu/dispatch.h"
#include "cpu/elementwise.h"
#include "cpu/simd/math.h"
#include "ops/softcap/params.h"

namespace kp::cpu::KP_ISA {

void softcap(const SoftcapParams& p, const Context&) {
  const float cap = p.cap, inverse = 1 / cap;
  map_elements(p.arrays, [=](Floats x) { return clamp_size(x * tanhc(x * inverse), cap); });
}

}  // namespace kp::cpu::KP_ISA

KP_CPU_DISPATCH(softcap)
