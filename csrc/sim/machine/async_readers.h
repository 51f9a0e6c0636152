// The checks on hardware that reads shared memory on its own: wgmma, and bulk copies out of it.
#pragma once

#include "sim/machine/races/ordering.h"

namespace kernelproof::sim {

// It knows only whole chunks, which is all that such hardware reads. The accesses must be valid.
class AsyncReaders {
 public:
  AsyncReaders(BlockContext& block, Ordering& ordering, uint32_t shared_bytes)
      : block_(block), ordering_(ordering), chunks_(shared_bytes / kMaxAccessBytes + 1) {}

  void begin_block() { std::fill(chunks_.begin(), chunks_.end(), Chunk{}); }
  // Reports plain stores that no proxy fence has followed.
  void start(const Access& read);
  void end(const Access& read);
  // Reports reads in flight. `writer` may be another block of the cluster.
  void note_store(const BlockContext& writer, const Access& store, LaneMask changing);

 private:
  struct Chunk {
    uint32_t reads, read_site, reader;
    Time written;  // by a plain store of this block; else 0
    uint32_t write_site, writer;
  };

  BlockContext& block_;
  Ordering& ordering_;
  std::vector<Chunk> chunks_;
};

}  // namespace kernelproof::sim
