// What bulk copies need of an mbarrier.
#pragma once

#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

// Null, after a finding that ends the launch, if it has not been initialised.
MemoryBarrier* find_barrier(Warp& warp, uint32_t site, int lane, BlockState& owner,
                            uint32_t address);
// Adds to the bytes that its phase waits for, which may complete that.
void count_bytes(BlockState& owner, MemoryBarrier& barrier, int64_t bytes);
// Comes before the copy's bytes are counted.
void note_bulk_copy(BlockState& owner, MemoryBarrier& barrier, uint32_t site, uint32_t thread);

}  // namespace kernelproof::sim::ptx
