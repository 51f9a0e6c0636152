#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/cache_scaled/params.h"

namespace kp::gpu {

KP_DEVICE void write_part(const ScaledCacheParams::Part& part, int64_t token, int64_t slot) {
  const float inverse = 1 / *part.scale;
  for (const int64_t head : along_y(part.source.heads.count)) {
    for (const int64_t eight : along_x(divide_up(part.width, 8))) {
      const int64_t column = 8 * eight, left = part.width - column;
      const Eight x = load(part.source.at(token, head) + column, left);
      store({Float::fp8, part.cache.at(slot, head).data + column},
            Eight::of([&](int i) { return x[i] * inverse; }), left);
    }
  }
}

__global__ __launch_bounds__(kSweepThreads) void write_scaled_slots(const ScaledCacheParams p) {
  for (const int64_t token : along_z(p.tokens)) {
    const int64_t slot = p.slots[token];
    if (slot < 0 || slot >= p.capacity) continue;
    write_part(p.first, token, slot), write_part(p.second, token, slot);
  }
}

}  // namespace kp::gpu

// A thread takes a few heads, which repays its loads of the slot and the scales.
void kp::write_scaled_cache(const ScaledCacheParams& p, const Context& context) {
  using namespace gpu;
  const int64_t eights = divide_up(most(p.first.width, p.second.width), 8);
  const int64_t heads = divide_up(p.first.source.heads.count, 4);
  Launcher(p.op, context)(write_scaled_slots, sweep(eights, heads, p.tokens), p);
}
