// A kernel and all that it calls, in the form that the interpreter runs.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "sim/machine/access.h"
#include "sim/machine/allocation.h"
#include "sim/machine/device_model.h"
#include "sim/machine/listing.h"
#include "sim/ptx/types.h"

namespace kernelproof::sim::ptx {

constexpr int kWarpSize = 32;
using Mask = uint32_t;
constexpr Mask kAllLanes = ~0u;

// While compiling, a virtual register; afterwards, a row of the warp's register file.
using Reg = uint32_t;
constexpr Reg kZero = 0;      // always 0 and defined, so it also stands for "no operand"
constexpr Reg kExchange = 1;  // two rows, for what divergent lanes bring to one collective
constexpr Reg kScratch = 3;   // two rows
constexpr Reg kReservedRows = 5;

// A Narrow register has 32 bits, and a shorter value uses the low ones. A Wide one takes two rows.
// A Predicate is a lane mask in the first word of its row.
enum class RegKind : uint8_t { Narrow, Wide, Predicate };

constexpr uint32_t rows_of(RegKind kind) { return kind == RegKind::Wide ? 2 : 1; }

constexpr RegKind kind_of(Type type) {
  return type == Type::Pred    ? RegKind::Predicate
         : bytes_of(type) == 8 ? RegKind::Wide
                               : RegKind::Narrow;
}

// How undefined bits of the sources reach the result.
enum class Flow : uint8_t {
  Spread,      // any of them spoils all of it
  Halves,      // the same, within each 16-bit half
  LowHalf,     // like Spread, but the upper half of the source is not read
  OnePerHalf,  // the first source makes the upper half, the second the lower
  SameBit,     // each spoils the bit in its own place
  MovesOne,    // the first source's bits are moved or masked; the other sources steer
  MovesTwo,    // the same for the first two sources
  Own,         // the handler sees to it
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

// One step of the interpreter. A PTX instruction becomes one of these, or a few.
struct Instruction {
  Handler run = nullptr;
  Reg guard = kZero;
  Mask guard_flip = kAllLanes;  // the lanes that run are guard ^ guard_flip
  Reg dst[4] = {};
  Reg src[10] = {};
  Flow flow = Flow::Own;
  Space space = Space::Generic;
  Traits access = kPlain;
  uint8_t mode = 0;  // the handler's own
  bool is_store = false, is_volatile = false, acquires = false, is_butterfly = false;
  uint8_t replicas = 0;  // of a store: lanes that differ only in these bits hold one result
  uint32_t site = 0;
  int64_t immediate = 0;
};

enum class Ending : uint8_t {
  Jump,
  Branch,  // to targets[0] in the lanes that pass last.guard
  Switch,  // to targets[last.src[0]]
  Call,    // of the function whose address is last.src[0]
  Return,
  Exit,
  Converge,    // waits for the whole warp
  Collective,  // waits for the lanes in last.src[1], then runs `last` on the values in last.src[0]
  Barrier,     // number last.src[0], for last.src[1] threads; last.src[2] is the vote
};

enum class BarrierMode : uint8_t { Sync, Arrive, Count, All, Any };

struct BasicBlock {
  std::vector<Instruction> code;
  Instruction last;
  Ending ending = Ending::Jump;
  bool polls = false;  // it reads memory that other threads may be changing
  enum class Signal : uint8_t { None, Flag, Arrival } then = Signal::None;  // what comes next
  uint32_t next = 0;
  uint32_t function = 0;
  std::vector<uint32_t> targets;
  std::vector<uint32_t> sites;

  bool only_exits() const { return ending == Ending::Exit && code.empty(); }
  bool falls_through() const {
    return ending != Ending::Switch && ending != Ending::Return && ending != Ending::Exit;
  }
  std::vector<uint32_t> successors() const {
    std::vector<uint32_t> all = targets;
    if (falls_through()) all.push_back(next);
    return all;
  }
};

// clang-format off
enum class Special : uint8_t {
  Constant, DynamicSharedBase,  // both add Preset::value
  ThreadX, ThreadY, ThreadZ, BlockSizeX, BlockSizeY, BlockSizeZ,
  BlockX, BlockY, BlockZ, GridSizeX, GridSizeY, GridSizeZ, Multiprocessor, Multiprocessors,
  ClusterX, ClusterY, ClusterZ, InClusterX, InClusterY, InClusterZ, Rank,
  ClustersX, ClustersY, ClustersZ, ClusterSizeX, ClusterSizeY, ClusterSizeZ, Ranks,
  Lane, WarpIndex, MaxWarps, LanesEq, LanesLt, LanesLe, LanesGt, LanesGe,
  DynamicSharedBytes, TotalSharedBytes, LaunchNumber,
  WorkspaceHigh, WorkspaceLow,  // the halves of Arguments::grid_workspace
  Frame,                        // 0, and Program::frame_bytes more at each recursive call
};
// clang-format on

// A register that is set before the kernel starts, and that no instruction writes.
struct Preset {
  Reg reg;
  Special source;
  uint64_t value;
};

struct Parameter {
  uint32_t offset, bytes;
};

// What one launch gives its kernel.
struct Arguments {
  std::vector<uint8_t> parameters;
  uint32_t dynamic_shared_bytes = 0;
  uint64_t grid_workspace = 0;  // of a cooperative launch: where its blocks meet
};

struct Program {
  std::shared_ptr<Listing> listing = std::make_shared<Listing>();

  // Of the divergent paths of a warp, the one at the earliest block runs first. The blocks are
  // ordered so that this makes the paths meet again as soon as they can.
  std::vector<BasicBlock> blocks;
  uint32_t entry = 0;
  std::map<uint64_t, uint32_t> function_entries;  // by address

  std::vector<RegKind> kinds;  // by register
  std::vector<Preset> presets;
  std::vector<Reg> read_before_written;
  std::multimap<Reg, uint32_t> held_registers;  // while compiling: by the wgmma at each site

  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0, local_bytes = 0, static_shared_bytes = 0;
  uint32_t frame_bytes = 0;  // of the local memory, the part that belongs to called functions

  // The hardware packs shared variables, and that decides what fits. Here they have gaps between.
  uint32_t dynamic_shared_base = 0;
  uint32_t dynamic_shared_address = 0;
  std::vector<AddressRange> shared_variables;
  AddressRange reserved_shared;  // cooperative groups clear only the bits of it that they need

  std::vector<std::string> lacking;  // why each instruction that cannot be run is refused

  uint32_t max_threads = kMaxBlockThreads;
  std::optional<Dim3> required_block, required_cluster;
  uint32_t target = 0;
};

}  // namespace kernelproof::sim::ptx
