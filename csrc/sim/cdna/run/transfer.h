// Moving data between a wave's registers and the machine's memories.
#pragma once

#include "sim/cdna/run/wave.h"

namespace kernelproof::sim::cdna {

enum class Direction { Load, Store };

struct Request {
  Space space;
  LaneMask lanes;
  uint32_t size;
  Traits traits;
  uint64_t address[kLanes];
};

inline Space space_at(uint64_t address) {
  switch (address >> 32) {
    case kSharedAperture >> 32: return Space::Shared;
    case kPrivateAperture >> 32: return Space::Private;
    case kDispatchAperture >> 32: return Space::Dispatch;
    default: return Space::Global;
  }
}

// The hardware takes any alignment here, and compilers count on that. Lanes that a load is refused
// get zeros.
void transfer(Wave& wave, const Instruction& in, const Request& request, Direction direction,
              Payload& payload);
// Moves bytes `offset` to `offset + size` of each lane's element.
void transfer_part(Wave& wave, const Instruction& in, const Request& request, uint32_t offset,
                   uint32_t size, Direction direction, Payload& payload);
void transfer_atomically(Wave& wave, const Instruction& in, const Request& request,
                         const AtomicUpdate& update, Payload& previous);
// Reports the lanes that are not aligned, and leaves them out.
void require_aligned(Wave& wave, const Instruction& in, Request& request, uint32_t alignment);

// Elements narrower than a register go where the operand's modifiers say.
void deliver(Wave& wave, const Instruction& in, const Operand& to, LaneMask lanes,
             const Request& request, const Payload& payload);
void collect(Wave& wave, const Instruction& in, const Operand& from, const Request& request,
             Payload& payload);

// The two ends of a load that goes straight to shared memory, one element a lane from `address`.
void start_in_shared(Wave& wave, const Instruction& in, uint32_t address, LaneMask lanes,
                     Payload& payload);
void land_in_shared(Wave& wave, const Instruction& in, uint32_t address, LaneMask lanes);
// A block's accesses reach its cache in order, so only for other blocks can such a load be late:
// when its wave has signalled without waiting for it.
void read_again(Wave& wave, const Instruction& in, const Request& source);

}  // namespace kernelproof::sim::cdna
