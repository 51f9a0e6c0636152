// One thread's bulk copy, as chunks of 16 bytes that go through the machine's checks in batches.
#pragma once

#include <optional>

#include "sim/ptx/isa/atomic.h"
#include "sim/ptx/run/warp.h"

namespace kernelproof::sim::ptx {

class BulkTransfer {
 public:
  struct Chunk {
    uint32_t in_shared;
    uint64_t other;  // its other end
    uint32_t bytes;  // that lie within the tensor, from its start
  };
  // What a load does to the elements of a tensor.
  struct Elements {
    uint32_t bytes = 1;
    uint64_t filler = 0;  // outside it
    bool rounds_to_tf32 = false;
  };

  BulkTransfer(Warp& warp, const Instruction& in, int lane) : warp_(warp), in_(in), lane_(lane) {}

  // Into each block of `ranks`, where it counts against the barrier at that address.
  void load(const std::vector<Chunk>& chunks, Space from, Elements elements, uint32_t ranks,
            uint32_t barrier);
  // To global memory, as part of the thread's next group.
  void store(const std::vector<Chunk>& chunks, std::optional<Reduction> reduction);

 private:
  template <class Visit>
  void for_each_batch(const std::vector<Chunk>& chunks, Visit visit);
  Access access_at(const uint64_t* addresses, Mask lanes, uint32_t size, Traits traits) const {
    return {in_.site, warp_.first_thread + lane_, lanes, addresses, size, Traits(traits | kBulk)};
  }
  void read_shared(const uint64_t* addresses, Mask lanes, Payload& payload, bool stays);
  void store_elements(const Chunk& chunk, const uint8_t* data, std::optional<Reduction> reduction);

  Warp& warp_;
  const Instruction& in_;
  const int lane_;
};

}  // namespace kernelproof::sim::ptx
