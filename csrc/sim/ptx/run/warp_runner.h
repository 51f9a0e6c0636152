// Control flow within one warp: divergence, reconvergence, calls, and waiting for other lanes.
#pragma once

#include "sim/machine/races/impatience.h"
#include "sim/ptx/run/undefined.h"

namespace kernelproof::sim::ptx {

// Lanes that are at the same place.
struct Path {
  enum State : uint8_t {
    Ready,
    Yielded,  // it was polling, so the warp's other paths go first
    Waiting,  // at the end of its block, for other lanes or warps
  };
  uint32_t block;
  Mask lanes;
  State state;
};

class WarpRunner {
 public:
  // `visits` counts the executions of each basic block.
  WarpRunner(BlockState& block, uint32_t index, uint64_t* visits);

  void begin();
  // Runs until no lane can, or for about `budget` instructions. Returns the part of it used.
  int64_t run(int64_t budget);

  bool can_run() const;
  // Whether every live lane waits at a barrier instruction, all with one barrier number.
  bool at_barrier() const;
  void leave_barrier();
  const Instruction& ending_of(const Path& path) const { return blocks_[path.block].last; }

  Warp warp;
  std::vector<Path> paths;  // empty when all lanes have exited
  std::vector<Path> exits;  // with the last block in which those lanes did anything

 private:
  struct Frame {
    uint32_t callee, return_to;
    std::vector<SavedRegister> saved;  // if the callee was running already
  };

  void execute(const BasicBlock& block, Mask lanes);
  void follow(Path path, int64_t& budget);
  void hurry(Path path);
  void finish_block(uint32_t from, Mask lanes);
  void go_to(uint32_t from, uint32_t block, Mask lanes);
  void add(Path path);
  void retire(uint32_t from, Mask lanes);
  void call(uint32_t from, Mask lanes);
  bool make_room_to_recurse(int lane);
  Mask members_of(const Instruction& collective, Mask lanes);
  bool try_collective(Path path);
  void wake_waiting();

  const BasicBlock* const blocks_;
  uint64_t* const visits_;
  std::vector<Frame> stacks_[kWarpSize];
  Impatience impatience_;
};

}  // namespace kernelproof::sim::ptx
