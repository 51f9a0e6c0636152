// Fills the registers that hold constants and special registers.
#pragma once

#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

// Only these have to be filled again when a warp is reused for another block.
inline bool varies_by_block(Special source) {
  return (source >= Special::BlockX && source <= Special::BlockZ) ||
         (source >= Special::ClusterX && source <= Special::ClusterZ) ||
         source == Special::Multiprocessor || source == Special::Frame;
}

void fill_preset(Warp& warp, const Preset& preset);

}  // namespace kernelproof::sim::ptx
