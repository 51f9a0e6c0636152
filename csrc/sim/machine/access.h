// One memory instruction of one warp, as a front end hands it to the machine.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "sim/machine/lanes.h"

namespace kernelproof::sim {

constexpr uint32_t kMaxAccessBytes = 16;

// How an access stands to other threads' accesses.
using Traits = uint16_t;
enum : Traits {
  kPlain = 0,
  kStrong = 1,          // atomic, volatile or relaxed: meant to meet them
  kBlockScoped = 2,     // but only those of its own block
  kObserves = 4,        // strong, and the thread uses the value that it reads
  kUncached = 8,        // a plain load that passes the first-level cache by
  kCollective = 16,     // made by the warp as a whole, like a matrix load
  kAsync = 32,          // it is over only when it is waited for
  kConstant = 64,       // served by the constant cache, so not counted as global traffic
  kBulk = 128,          // all its lanes are the parts of one copy by `first_thread`
  kDeviceScoped = 256,  // strong, but only among the threads of its own device
  kFirstFreeTrait = 512,
};

struct Access {
  uint32_t site;
  uint32_t first_thread;  // of the warp, within its block
  LaneMask lanes;
  const uint64_t* address;  // for every lane of the warp; an idle one's may be anything
  uint32_t size;            // bytes per lane: a power of two, and the alignment required
  Traits traits = kPlain;

  uint32_t thread_of(int lane) const { return first_thread + (traits & kBulk ? 0 : lane); }
  uint64_t base() const { return address[first_lane(lanes)]; }
};

// The data of an access, packed by lane. Loads leave the other lanes as they are.
struct Payload {
  alignas(32) uint8_t bytes[kMaxLanes * kMaxAccessBytes];
  LaneMask undefined = 0;               // lanes with a byte that nothing has written
  uint16_t undefined_bytes[kMaxLanes];  // one bit per byte; valid in those lanes only

  uint32_t undefined_in(int lane) const {
    return undefined >> lane & 1 ? undefined_bytes[lane] : 0;
  }
  void mark_undefined(int lane, uint32_t which) {
    if (!which) return;
    undefined_bytes[lane] = undefined_in(lane) | which;
    undefined |= lane_bit(lane);
  }
};

// The read-modify-write of an atomic instruction.
struct AtomicUpdate {
  enum Kind { Other, Swap, Compare, Extreme, Mask };  // the last is an `and` or an `or`

  void (*apply)(const void* operands, int lane, uint8_t* memory);
  const void* operands;
  Kind kind;
};

// Calls visit(size) with the size of an access as a constant, for a loop over the lanes.
template <class Visit>
inline void with_constant_size(uint32_t size, Visit visit) {
  switch (size) {
    case 16: return visit(std::integral_constant<uint32_t, 16>());
    case 8: return visit(std::integral_constant<uint32_t, 8>());
    case 4: return visit(std::integral_constant<uint32_t, 4>());
    case 2: return visit(std::integral_constant<uint32_t, 2>());
    case 1: return visit(std::integral_constant<uint32_t, 1>());
    default: return visit(size);
  }
}

// memcpy for the sizes of an access, without the call.
inline void copy_element(uint8_t* to, const uint8_t* from, uint32_t size) {
  with_constant_size(size, [&](auto bytes) { std::memcpy(to, from, bytes); });
}

}  // namespace kernelproof::sim
