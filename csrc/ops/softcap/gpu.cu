#include "gpu/elementwise.h"
#include "gpu/math.h"
#include "ops/softcap/params.h"

namespace kp::gpu {

struct Softcap {
  float cap, inverse;
  KP_DEVICE float operator()(float x) const { return clamp_size(x * tanhc(x * inverse), cap); }
};

}  // namespace kp::gpu

void kp::softcap(const SoftcapParams& p, const Context& context) {
  gpu::map_elements({"softcap", context}, p.arrays, gpu::Softcap{p.cap, 1 / p.cap});
}
