#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {
namespace {

template <class T>
void blend(T* __restrict to, const T* __restrict from, Mask lanes) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const T taken = -int32_t((lanes & kLaneBits[lane]) != 0);
    to[lane] = (from[lane] & taken) | (to[lane] & ~taken);
  }
}

}  // namespace

void commit(Warp& warp, Reg reg, RegKind kind, Mask lanes) {
  if (kind == RegKind::Wide) {
    blend(warp.values<uint64_t>(reg), warp.values<uint64_t>(kScratch), lanes);
  } else {
    blend(warp.values<uint32_t>(reg), warp.values<uint32_t>(kScratch), lanes);
  }
}

}  // namespace kernelproof::sim::ptx
