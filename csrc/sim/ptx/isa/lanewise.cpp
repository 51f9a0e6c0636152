#include "sim/ptx/isa/lanewise.h"

namespace kernelproof::sim::ptx {

void commit(Warp& warp, Reg reg, RegKind kind, Mask lanes) {
  if (lanes == kAllLanes)
    return void(std::copy_n(&warp.rows[kScratch], rows_of(kind), &warp.rows[reg]));
  if (kind == RegKind::Wide) {
    blend(warp.values<uint64_t>(reg), warp.values<uint64_t>(kScratch), lanes);
  } else {
    blend(warp.values<uint32_t>(reg), warp.values<uint32_t>(kScratch), lanes);
  }
}

}  // namespace kernelproof::sim::ptx
