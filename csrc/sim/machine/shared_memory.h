// A block's shared memory, checked and counted.
#pragma once

#include "sim/machine/async_readers.h"
#include "sim/machine/races/block_history.h"
#include "sim/machine/races/grid_history.h"

namespace kernelproof::sim {

class SharedMemory {
 public:
  SharedMemory(BlockContext& block, Ordering& ordering)
      : SharedMemory(block, ordering, {{0, block.launch.shape.shared_bytes}}) {}
  // What lies between the variables, which are in ascending order, is out of bounds.
  SharedMemory(BlockContext& block, Ordering& ordering, std::vector<AddressRange> variables);
  void begin_block();
  // Makes a range count as written. It must be made of whole chunks of kMaxAccessBytes.
  void assume_defined(AddressRange range);

  // `owner` is this memory, or that of another block of the cluster. These return the lanes that
  // passed the checks. With kAsync, the access stays in flight in those.
  LaneMask load(const Access& access, Payload& payload, SharedMemory& owner);
  LaneMask store(const Access& access, const Payload& payload, SharedMemory& owner);
  void update(const Access& access, const AtomicUpdate& update, Payload& previous,
              SharedMemory& owner);
  LaneMask load(const Access& access, Payload& payload) { return load(access, payload, *this); }
  LaneMask store(const Access& access, const Payload& payload) {
    return store(access, payload, *this);
  }
  void update(const Access& access, const AtomicUpdate& change, Payload& previous) {
    update(access, change, previous, *this);
  }
  // With kAsync, it is ordered before those who wait for `copier`, rather than its own threads.
  void land(const Access& access, Agent copier = 0);
  void land_read(const Access& access, Agent copier = 0);
  // Reports the cluster's loads and stores here that the block has not waited for.
  void end_block();

 private:
  // What is wrong with using the bytes of a chunk, one bit for each.
  struct Flaws {
    uint16_t undefined, in_flight;
  };
  // The asynchronous store that is in flight to a word.
  struct Copy {
    uint32_t site : 21, thread : 10, is_silent : 1;
  };

  // The access without the lanes that fail the checks, and its shape if any is left.
  std::pair<const Access&, Shape*> admit(const Access& access, const char* what);
  Placed place(const Access& access, Shape& shape, Traits traits) const;
  const AddressRange& variable_near(uint64_t address) const;
  Access within_variables(Access access, const char* what) const;
  Flaws flaws_at(uint64_t address, uint32_t size) const;
  void set_undefined(uint64_t address, uint32_t size, uint32_t which);
  void note_flaws(const Access& access, Payload& payload, const SharedMemory& owner);
  void remember(Placed placed, SharedMemory& owner, Agent copier = 0);
  void remember_in_cluster(Placed& placed, SharedMemory& owner);
  template <class Use>
  void use_as_flag(Access access, const SharedMemory& owner, Use use);
  void report_in_flight(const Access& access, int lane, const char* noun,
                        const SharedMemory& owner);

  BlockContext& block_;
  Ordering& ordering_;
  const std::vector<AddressRange> variables_;
  const uint32_t size_, zone_shift_;
  std::vector<uint8_t> bytes_;
  std::vector<Flaws> flaws_;
  std::vector<Copy> copies_;  // empty until there is one
  Access trimmed_;            // what admit gives if it has to look at each lane
  BlockHistory history_;
  std::optional<AsyncReaders> async_readers_;

  // In a cluster, blocks race here as they do in global memory.
  std::optional<GridHistory> across_blocks_;
  std::vector<SectorCell> cells_;
  std::map<std::pair<uint32_t, uint32_t>, Touch> visits_;  // the last of each other block's threads
};

}  // namespace kernelproof::sim
