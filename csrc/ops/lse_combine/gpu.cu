#include "gpu/any_row.h"
#include "gpu/sweep.h"
#include "ops/lse_combine/params.h"

namespace kp::gpu {

struct PowerOfTwo {
  KP_INLINE float operator()(float x) const { return exp2f(x); }
};

__global__ __launch_bounds__(kSweepThreads) void combine_parts(const LseCombineParams p) {
  for (const int64_t row : along_y(p.rows)) {
    const Shares shares(p, row, PowerOfTwo{});
    for (const int64_t part : along_x(divide_up(p.width, 8))) {
      const int64_t column = 8 * part, left = p.width - column;
      const Eight a = load(p.first[row] + column, shares.has_first ? left : 0);
      const Eight b = load(p.second[row] + column, shares.has_second ? left : 0);
      store(p.out[row] + column,
            Eight::of([&](int i) { return fmaf(a[i], shares.first, b[i] * shares.second); }), left);
    }
  }
}

}  // namespace kp::gpu

void kp::lse_combine(const LseCombineParams& p, const Context& context) {
  using namespace gpu;
  Launcher("lse_combine", context)(combine_parts, sweep(divide_up(p.width, 16), p.rows), p);
}
