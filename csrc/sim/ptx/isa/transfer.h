// Between registers and the machine's memories: what all memory instructions have in common.
#pragma once

#include "sim/ptx/isa/lanewise.h"
#include "sim/ptx/run/undefined.h"

namespace kernelproof::sim::ptx {

struct Addresses {
  // Reads base + offset. Lanes whose base is undefined are reported and left out.
  Addresses(Warp& warp, const Instruction& in, Space space, Reg base, int64_t offset, Mask active)
      : lanes(require_defined(warp, in.site, base, active, "is used as an address")) {
    // The small spaces have 32-bit addresses, whatever the register's width.
    const uint64_t bits = space >= Space::Shared ? UINT32_MAX : UINT64_MAX;
    if (warp.kind(base) == RegKind::Wide) {
      const uint64_t* values = warp.values<uint64_t>(base);
      for (int lane = 0; lane < kWarpSize; ++lane) of[lane] = (values[lane] + offset) & bits;
    } else {
      const uint32_t* values = warp.values<uint32_t>(base);
      for (int lane = 0; lane < kWarpSize; ++lane)
        of[lane] = (values[lane] + uint64_t(offset)) & bits;
    }
  }
  Addresses(Warp& warp, const Instruction& in, Mask active)
      : Addresses(warp, in, in.space, in.src[0], in.immediate, active) {}

  Mask lanes;
  alignas(32) uint64_t of[kWarpSize];
};

inline uint32_t rank_of(const Warp& warp, uint32_t address) {
  return address >> kRankShift ? (address >> kRankShift) - 1 : warp.block.rank;
}
// Null, after a finding that ends the launch, if the cluster has no such block or no longer.
BlockState* block_of_rank(Warp& warp, uint32_t site, int lane, uint32_t rank);

// Any space, the generic one included.
void load_from(Warp& warp, Space space, const Access& access, Payload& payload);
void store_to(Warp& warp, Space space, const Access& access, const Payload& payload);
void update_in(Warp& warp, Space space, const Access& access, const AtomicUpdate& update,
               Payload& previous);

// Remembers where a load found undefined data, for the report if that data is ever used.
void note_undefined_load(Warp& warp, Space space, const Access& access, Mask lanes);

// Marks dst[0 to count) as the payload is marked.
void receive_undefined(Warp& warp, const Instruction& in, const Access& access, uint32_t count,
                       const Payload& payload);
// Marks the payload as src[1 to count] are. An undefined value bound for global memory is reported.
void send_undefined(Warp& warp, const Instruction& in, const Access& access, uint32_t count,
                    Payload& payload);

// Takes the modifiers that choose cache behaviour. Returns whether a cache policy operand follows.
bool take_cache_hints(Lowering& to);
// Repeats the step, which the whole warp runs, until it gives Warp::answer_wait a yes.
void emit_wait(Lowering& to, Instruction test);
// As one wide register.
Reg read_address(Lowering& to, const Operand& operand, Space space);
std::optional<FenceScope> take_scope(Lowering& to);
// Gives the warp a place to pause at, just before a signal.
void emit_pause(Lowering& to, BasicBlock::Signal signal);
void emit_fence(Lowering& to, FenceScope scope, Fence kind);

// Takes `.relaxed`, `.release` and the like, and the scope.
class MemoryOrder {
 public:
  explicit MemoryOrder(Lowering& to);
  bool is_given() const { return order_ >= 0; }
  // Emits the access, with the fences that the order implies.
  void emit(Lowering& to, Instruction access) const;

 private:
  const FenceScope scope_;
  const int order_;  // a Fence, or 0 for relaxed
};

}  // namespace kernelproof::sim::ptx
