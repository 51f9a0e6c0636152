#include "sim/machine/pattern.h"

#include "sim/machine/host_cpu.h"

namespace kernelproof::sim {
namespace {

#if defined(__x86_64__)
using Four = int64_t __attribute__((vector_size(32), aligned(8)));
using FourSigns = double __attribute__((vector_size(32)));

// Compares idle lanes too, up to the end of a half of the widest warp.
__attribute__((target("avx2"))) Pattern compare_by_fours(const Access& access) {
  const int64_t size = access.size;
  const int end = access.lanes >> kMaxLanes / 2 ? kMaxLanes : kMaxLanes / 2;
  Pattern pattern;
  Four before{};
#pragma GCC unroll 8
  for (int lane = 0; lane < end; lane += 4) {
    const Four own = *reinterpret_cast<const Four*>(access.address + lane);
    const Four step = own - __builtin_shuffle(before, own, Four{3, 4, 5, 6});
    pattern.repeats |= LaneMask(__builtin_ia32_movmskpd256(FourSigns(step == 0))) << lane;
    pattern.follows |= LaneMask(__builtin_ia32_movmskpd256(FourSigns(step == size))) << lane;
    before = own;
  }
  return pattern;
}
#endif

}  // namespace

Pattern pattern_of(const Access& access) {
  const LaneMask pairs = access.lanes & access.lanes << 1;
#if defined(__x86_64__)
  if (pairs && use_avx2()) {
    const Pattern all = compare_by_fours(access);
    return {all.repeats & pairs, all.follows & pairs};
  }
#endif
  Pattern pattern;
  for (int lane : EachLane(pairs)) {
    const uint64_t step = access.address[lane] - access.address[lane - 1];
    pattern.repeats |= LaneMask{step == 0} << lane;
    pattern.follows |= LaneMask{step == access.size} << lane;
  }
  return pattern;
}

}  // namespace kernelproof::sim
