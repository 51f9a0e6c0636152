// Runs the blocks of a launch, in order, on several host threads.
#pragma once

#include <functional>
#include <memory>

#include "sim/machine/launch.h"

namespace kernelproof::sim {

// A front end's execution of one block. It is reused for block after block.
class BlockRunner {
 public:
  struct Slice {
    uint64_t instructions;
    bool finished;
  };
  struct Position {
    uint32_t site, thread;
  };

  virtual ~BlockRunner() = default;
  virtual void begin() = 0;
  // Runs for a while. It must return soon when its warps only poll memory.
  virtual Slice run_slice() = 0;
  // Where one of the threads that still run is.
  virtual Position position() const = 0;
  // Adds whatever it counted on its own to the context's counters.
  virtual void flush_counters() = 0;
};

using RunnerFactory = std::function<std::unique_ptr<BlockRunner>(BlockContext&)>;

struct SchedulerLimits {
  uint32_t host_threads;
  uint64_t instructions_per_block;  // beyond this a block is taken never to end
};

Counters run_blocks(Launch& launch, const RunnerFactory& make_runner, SchedulerLimits limits);

// It has stalled if all the blocks that can start only poll.
enum class Progression { Ended, CutShort, Stalled };

// Runs the first blocks on one host thread, in the order of the launch's rehearsal.
Progression rehearse_blocks(Launch& launch, const RunnerFactory& make_runner);

}  // namespace kernelproof::sim
