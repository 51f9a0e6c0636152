// The state of one warp, as the instructions see it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sim/machine/global_memory.h"
#include "sim/machine/private_memory.h"
#include "sim/machine/shared_memory.h"
#include "sim/ptx/program.h"

namespace kernelproof::sim::ptx {

struct alignas(64) Row {
  uint32_t lane[kWarpSize];
};

// An asynchronous access to whole chunks of shared memory, which has yet to be waited for.
struct Transfer {
  Transfer(const Access& access, int64_t group)
      : site(access.site), thread(access.first_thread), lanes(access.lanes), group(group) {
    std::copy_n(access.address, kWarpSize, address);
  }
  Access access(Traits traits) const {
    return {site, thread, lanes, address, kMaxAccessBytes, traits};
  }

  uint32_t site, thread;
  Mask lanes;
  int64_t group;
  uint64_t address[kWarpSize];
};

constexpr const char* kExitBeforeLoad =
    "a block exits while this copy may still write its shared memory: a wait at the copy's "
    "mbarrier before that is missing";

// An mbarrier.
struct MemoryBarrier {
  // The asynchronous copies that land when the phase completes.
  struct Watch {
    Warp* warp;
    Mask lanes;
    uint64_t copies;
  };
  Agent copier;
  uint32_t expected, pending, phase = 0;
  Knowledge arriving, completed;
  std::vector<Watch> watches;
  int64_t bytes = 0;  // that it expects, less those that have come
  std::vector<Transfer> copies;
  std::vector<uint64_t> sources;  // of those that its own block has issued; see GlobalMemory
  // Its last bulk copy, until a thread has seen that phase end.
  struct Unawaited {
    uint32_t phase, site, thread;
  };
  std::optional<Unawaited> unawaited;

  // Why its phase is not complete, as in "lacks 2 arrivals".
  std::string lack() const;
};

struct BlockState;

struct Cluster {
  std::vector<BlockState*> blocks;  // by rank
  bool is_addressed = false;        // its code may have addresses that name a rank
  Knowledge at_barrier[2];          // by the parity of the phase
  uint64_t changes = 0;             // of its mbarriers, and waits that have ended
};

// What the warps of a block share.
struct BlockState {
  BlockState(BlockContext& context, Cluster& cluster, const Program& program,
             const Arguments& arguments);

  BlockContext& context;
  Cluster& cluster;
  const uint32_t rank;
  const Program& program;
  const Arguments& arguments;
  std::vector<Warp*> warps;
  bool has_exited = false;
  Knowledge at_cluster_barrier[2];
  Knowledge finished_products[kMaxBlockWarps / 4];  // by group of warps
  Ordering ordering;
  GlobalMemory global;
  SharedMemory shared;
  PrivateMemory local;
  std::map<uint32_t, MemoryBarrier> memory_barriers;  // by address
  uint64_t executed = 0;                              // instructions; what the clocks show
};

// One cp.async instruction whose data has not been waited for.
struct AsyncCopy {
  Mask lanes;
  uint32_t site, size;
  uint64_t number, source;
  uint64_t address[kWarpSize];
  uint32_t group[kWarpSize];
};

// The last load by some instruction that brought in undefined data.
struct UndefinedLoad {
  Space space;
  Mask lanes;
  uint64_t address[kWarpSize];
};

struct Warp {
  Warp(BlockState& block, uint32_t index);

  template <class T>
  T* values(Reg reg) const {
    return reinterpret_cast<T*>(&rows[reg]);
  }
  Mask& predicate(Reg reg) const { return rows[reg].lane[0]; }
  RegKind kind(Reg reg) const { return block.program.kinds[reg]; }
  uint64_t value(Reg reg, int lane) const {
    return kind(reg) == RegKind::Wide ? values<uint64_t>(reg)[lane] : values<uint32_t>(reg)[lane];
  }

  Access access(const Instruction& in, Mask lanes, const uint64_t* address, uint32_t size) const {
    return {in.site, first_thread, lanes, address, size, in.access};
  }
  static LaneMask to_order(Mask lanes) { return lanes == kAllLanes ? Ordering::kWholeWarp : lanes; }
  void meet(Mask lanes) { block.ordering.meet(index, to_order(participants = lanes)); }
  // For finding a deadlock.
  void note_wait(uint32_t site, bool has_ended);
  bool waits_in_vain() const;
  // The same, and gives the answer to the loop of emit_wait.
  void answer_wait(const Instruction& in, bool has_ended);
  void report(FindingKind kind, uint32_t site, int lane, std::string detail) const;
  // Reports, and ends the launch.
  void fail(FindingKind kind, uint32_t site, int lane, std::string detail,
            Status status = Status::LaunchFailure) const;

  BlockState& block;
  const uint32_t index, first_thread;
  Mask live = 0;
  Mask participants = 0;  // of the collective that is running

  std::unique_ptr<Row[]> rows;
  // By register: the lanes that hold undefined bits. Only those lanes of `undefined_bits` mean
  // anything, so defined code never touches it.
  std::vector<Mask> undefined;
  Mask tainted = 0;  // every lane that is in `undefined`, or has been in this block
  std::unique_ptr<Row[]> undefined_bits;
  std::vector<uint32_t> origin;  // by register: the site of the load that they came from
  std::map<uint32_t, UndefinedLoad> undefined_loads;

  std::vector<AsyncCopy> async_copies;
  uint64_t async_copies_started = 0;
  uint32_t async_groups[kWarpSize] = {};  // how many each lane has committed

  std::vector<Transfer> bulk_reads;
  int64_t bulk_groups[kWarpSize] = {};
  std::deque<Transfer> product_reads;
  std::deque<std::pair<uint32_t, int64_t>> products;  // each wgmma in flight: its site and group
  int64_t product_groups = 0;
  uint32_t cluster_arrivals = 0;

  bool can_run = false;
  uint32_t failed_waits = 0, wait_site = 0, awaited = 0;  // the last is an mbarrier's address
  uint64_t changes_seen = 0;
};

}  // namespace kernelproof::sim::ptx
