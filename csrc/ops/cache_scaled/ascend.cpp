#include "npu/call.h"
#include "ops/cache_scaled/params.h"

namespace kp {

// The same ops write unscaled caches with reshape_paged_cache's kernel.
void write_scaled_cache(const ScaledCacheParams&, const Context& context) {
  npu::Call(context).require(false, "Atlas A2 and A3 have no FP8");
}

}  // namespace kp
