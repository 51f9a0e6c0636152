#include "gpu/access.h"
#include "gpu/sweep.h"
#include "ops/cache_scaled/params.h"

namespace kp::gpu {

// Eight elements on their way to the cache.
template <typename A>
class ScaledEight {
 public:
  KP_DEVICE ScaledEight(const ScaledCacheParams::Part& part, int64_t token, int64_t head,
                        int64_t column)
      : part_(part),
        head_(head),
        column_(column),
        left_(head < part.source.heads.count ? part.width - column : 0),
        scale_(*part.scale),
        raw_(A::fetch(part.source.at(token, head), column, left_)) {}

  KP_DEVICE void write(int64_t slot) const {
    if (left_ <= 0) return;
    const float inverse = 1 / scale_;
    const Eight x = A::widen(part_.source.type, raw_);
    A::store({Float::fp8, part_.cache.at(slot, head_).data}, column_,
             Eight::of([&](int i) { return x[i] * inverse; }), left_);
  }

 private:
  const ScaledCacheParams::Part& part_;
  const int64_t head_, column_, left_;
  const float scale_;
  const typename A::Raw raw_;
};

template <typename A>
__global__ __launch_bounds__(kSweepThreads) void write_scaled_slots(const ScaledCacheParams p) {
  for (const int64_t token : along_z(p.tokens)) {
    const int64_t slot = p.slots[token];
    for (const int64_t head :
         along_y(most(p.first.source.heads.count, p.second.source.heads.count))) {
      for (const int64_t eight : along_x(divide_up(most(p.first.width, p.second.width), 8))) {
        const ScaledEight<A> first(p.first, token, head, 8 * eight);
        const ScaledEight<A> second(p.second, token, head, 8 * eight);
        if (slot >= 0 && slot < p.capacity) first.write(slot), second.write(slot);
      }
    }
  }
}

}  // namespace kp::gpu

void kp::write_scaled_cache(const ScaledCacheParams& p, const Context& context) {
  using namespace gpu;
  const int64_t eights = divide_up(most(p.first.width, p.second.width), 8);
  const int64_t heads = most(p.first.source.heads.count, p.second.source.heads.count);
  const Float type = p.first.source.type;
  const bool is_packed = are_packed(type, p.first.width | p.second.width, p.first.source,
                                    p.first.cache, p.second.source, p.second.cache);
  with_access(type, is_packed, [&](auto access) {
    Launcher(p.op, context)(write_scaled_slots<decltype(access)>, sweep(eights, heads, p.tokens),
                            p);
  });
}
