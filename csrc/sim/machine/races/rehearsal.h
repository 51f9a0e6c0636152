// One run of some tasks in another order than the real one, of which only the mistakes are kept.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

#include "sim/machine/races/suspects.h"
#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

class Rehearsal {
 public:
  enum Order {
    Backwards,     // the last blocks, warps and lanes go first, each as far as it can
    Forwards,      // the first do
    Mixed,         // another block or warp goes on before each signal, and so between two locks too
    LateAtFirst,   // forwards, but the first signal after a release waits until all others do
    LateAtSecond,  // the second does, as the first may only draw a ticket
  };
  // A poll of global memory takes about a microsecond, and the clocks about as many nanoseconds.
  static constexpr uint64_t kTicksOfAPoll = 1000;
  static constexpr uint64_t kWorkOfATask = 2000, kWorkOfABlock = 200, kWorkOfAStep = 8;
  // Thrown by a copy or a fill that is too large to rehearse, or that would fail.
  struct CutShort {};

  explicit Rehearsal(Order order, std::optional<Trial> trial = {}) : order(order), trial(trial) {}

  // What stands in for the allocation, with the sectors of this access filled in. Neither the
  // program nor a host that polls can see what is stored there.
  const Allocation& copy_of(const Allocation& allocation, const Placed& placed);
  Allocation& copy_of(const Allocation& allocation, uint64_t address, uint64_t bytes);

  // The delay that is still to come, if any.
  const Delay* next_delay() const {
    if (!trial || !delay) return trial ? &trial->first : nullptr;
    return delay == &trial->first && trial->second ? &*trial->second : nullptr;
  }
  bool has_straggler() const { return order == LateAtFirst || order == LateAtSecond; }

  const Order order;
  // Up to its first delay, it repeats the rehearsal in the same order that had none.
  const std::optional<Trial> trial;
  bool hurries = false;            // see Impatience
  bool waits_for_the_end = false;  // of a loop that polls, but cannot be skipped

  Suspects suspects;
  const Delay* delay = nullptr;        // the one that is in force
  bool late_block_has_paused = false;  // in this time slice
  bool has_paused = false;             // before a signal
  bool has_rounds = false;             // a block has released and signalled more than once
  bool has_waited = false;             // a poll has told nothing new
  bool uses_host_memory = false;
  std::set<uint64_t> spinners;  // the blocks that have polled in vain again and again
  uint64_t executed = 0;        // instructions
  uint64_t work = 0;            // all that it has cost, counted as instructions
  uint64_t skipped_polls = 0, skips = 0;

 private:
  static constexpr uint64_t kChunkBytes = 256;

  struct Copy {
    explicit Copy(const Allocation& original);
    void fill(const Allocation& original, uint64_t begin, uint64_t end);
    void fill(const Allocation& original, uint64_t chunk);
    void follow_host(const Allocation& original, uint64_t begin, uint64_t end);

    Allocation allocation;
    ZeroedArray<bool> is_filled;     // by chunk
    ZeroedArray<uint8_t> last_seen;  // of the original, if the host has it too
  };

  std::unordered_map<uint32_t, Copy> copies_;  // by the allocation's serial
  uint64_t copied_bytes_ = 0;
};

}  // namespace kernelproof::sim
