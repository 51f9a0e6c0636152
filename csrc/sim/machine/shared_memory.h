// A block's shared memory, checked and counted.
#pragma once

#include "sim/machine/access.h"
#include "sim/machine/launch.h"
#include "sim/machine/pattern.h"
#include "sim/machine/race_detector.h"
#include "sim/machine/scratchpad.h"

namespace kernelproof::sim {

class SharedMemory {
 public:
  explicit SharedMemory(BlockContext& block)
      : SharedMemory(block, {{0, block.launch.shape.shared_bytes}}) {}
  // What lies between the variables, which are in ascending order, is out of bounds.
  SharedMemory(BlockContext& block, std::vector<AddressRange> variables);
  void begin_block();
  // Makes a range count as written. It must be made of whole chunks of kMaxAccessBytes.
  void assume_defined(AddressRange range);

  void load(const Access& access, Payload& payload);
  // Returns the lanes that passed the checks. An Async store stays in flight in those.
  LaneMask store(const Access& access, const Payload& payload);
  void land_async_store(const Access& access) { races_.land_async_write(access); }
  void update(const Access& access, const AtomicUpdate& update, Payload& previous);

  Ordering& ordering() { return races_.ordering(); }
  // After a warp's fence, whoever reads a flag is taken to have seen that warp's earlier accesses.
  void fence(uint32_t warp) { ordering().release(warp, fenced_); }
  void observe_fences(uint32_t warp) { ordering().acquire(warp, fenced_); }

 private:
  // Takes out the lanes that fail the checks, and returns the pattern of the others.
  Pattern admit(Access& access, const char* what);
  const AddressRange& variable_near(uint64_t address) const;
  bool fits_one_variable(const Access& access, Pattern pattern) const;
  Access within_variables(Access access, const char* what) const;

  BlockContext& block_;
  const std::vector<AddressRange> variables_;
  const uint32_t size_;
  Scratchpad memory_;
  RaceDetector races_;
  WarpClocks fenced_{};
};

}  // namespace kernelproof::sim
