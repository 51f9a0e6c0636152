#include "sim/ptx/run/warp_runner.h"

#include <algorithm>
#include <utility>

#include "sim/machine/text.h"
#include "sim/ptx/isa/isa.h"
#include "sim/ptx/run/presets.h"
#include "sim/ptx/run/undefined.h"

namespace kernelproof::sim::ptx {
namespace {

// Charged against the budget, so that a warp which waits for another gives way soon.
constexpr int64_t kCostOfPolling = 500;

constexpr uint32_t kMaxCallDepth = 1024, kMaxStackBytes = 64 << 10;

template <class Predicate>
void erase_if(std::vector<Path>& paths, Predicate predicate) {
  paths.erase(std::remove_if(paths.begin(), paths.end(), predicate), paths.end());
}

}  // namespace

WarpRunner::WarpRunner(BlockState& block, uint32_t index, uint64_t* visits)
    : warp(block, index), blocks_(block.program.blocks.data()), visits_(visits) {
  for (const Preset& preset : block.program.presets) fill_preset(warp, preset);
}

void WarpRunner::begin() {
  const Program& program = warp.block.program;
  warp.live = low_bits(warp.block.context.launch.shape.block.volume() - warp.first_thread);
  for (const Preset& preset : program.presets) {
    if (varies_by_block(preset.source)) fill_preset(warp, preset);
  }
  warp.tainted = 0;
  for (const Mask lanes : warp.undefined) warp.tainted |= lanes;
  for (const Reg reg : program.read_before_written) {
    spoil(warp, reg, kAllLanes, kAllLanes, kNeverWritten);
  }
  if (!program.function_entries.empty()) {
    for (std::vector<Frame>& stack : stacks_) stack.clear();
  }
  warp.async_copies.clear(), warp.bulk_reads.clear(), warp.product_reads.clear(),
      warp.products.clear();
  warp.product_groups = warp.cluster_arrivals = warp.failed_waits = 0;
  warp.undefined_loads.clear();
  exits.clear();
  paths = {{program.entry, warp.live, Path::Ready}};
}

// The inner loop of the simulator.
inline void WarpRunner::execute(const BasicBlock& block, Mask active) {
  const Mask* const undefined = warp.undefined.data();
  const Row* const rows = warp.rows.get();
  for (const Instruction& in : block.code) {
    const auto suspect = [&] {
      return undefined[in.guard] | undefined[in.dst[0]] | undefined[in.src[0]] |
             undefined[in.src[1]] | undefined[in.src[2]] | undefined[in.src[3]];
    };
    if (__builtin_expect((warp.tainted & active) && (suspect() & active), 0)) {
      run_with_undefined(warp, in, active);
    } else if (const Mask lanes = active & (rows[in.guard].lane[0] ^ in.guard_flip)) {
      in.run(warp, in, lanes);
    }
  }
}

bool WarpRunner::can_run() const {
  return std::any_of(paths.begin(), paths.end(),
                     [](const Path& path) { return path.state != Path::Waiting; });
}

int64_t WarpRunner::run(int64_t budget) {
  int64_t left = budget;
  while (left > 0 && can_run()) {
    const auto first = std::min_element(paths.begin(), paths.end(), [](Path a, Path b) {
      return std::pair(a.state, a.block) < std::pair(b.state, b.block);
    });
    const Path path = *first;
    paths.erase(first);
    if (path.state == Path::Yielded) {
      for (Path& other : paths)
        other.state = other.state == Path::Waiting ? other.state : Path::Ready;
    }
    follow(path, left);
    wake_waiting();
  }
  return budget - left;
}

// Runs one block, or as many as it can while the warp stays together.
void WarpRunner::follow(Path path, int64_t& budget) {
  const bool alone = paths.empty();
  for (bool polled = false;;) {
    const BasicBlock& block = blocks_[path.block];
    const Instruction& last = block.last;
    ++visits_[path.block];
    if (block.polls && warp.block.context.launch.hurries()) hurry(path);
    execute(block, path.lanes);
    polled |= block.polls;
    warp.block.executed += block.sites.size();
    budget -= block.sites.size() + 1 + (block.polls ? kCostOfPolling : 0);
    if (block.then != BasicBlock::Signal::None &&
        warp.block.ordering.pauses_before_signal(warp.index,
                                                 block.then == BasicBlock::Signal::Arrival)) {
      budget = std::min<int64_t>(budget, 0);
      return finish_block(path.block, path.lanes);  // its other lanes still wait to meet it
    }

    // A polling path that has used up the time may be waiting for another path of this warp.
    if (budget <= 0 && !alone && (polled || warp.block.context.polled)) {
      const std::vector<Path> others = std::exchange(paths, {});
      finish_block(path.block, path.lanes);
      for (Path& own : paths) own.state = own.state == Path::Ready ? Path::Yielded : own.state;
      for (const Path& other : others) add(other);
      return;
    }
    if (!alone || budget <= 0) return finish_block(path.block, path.lanes);

    uint32_t next = block.next;
    if (block.ending == Ending::Branch) {
      const Mask taken = path.lanes & (warp.predicate(last.guard) ^ last.guard_flip);
      if ((taken && taken != path.lanes) || (warp.undefined[last.guard] & path.lanes)) break;
      if (taken) next = block.targets[0];
    } else if (block.ending == Ending::Collective) {
      members_of(last, path.lanes);
      warp.meet(path.lanes);
      last.run(warp, last, path.lanes);
    } else if (block.ending != Ending::Jump && block.ending != Ending::Converge) {
      break;
    }
    if (blocks_[next].only_exits()) {
      return go_to(path.block, next, path.lanes);
    }
    path.block = next;
  }
  finish_block(path.block, path.lanes);
}

// Constants, too, are in registers.
void WarpRunner::hurry(Path path) {
  const size_t rows = warp.block.program.kinds.size();
  impatience_.at_poll(warp.block.context, warp.block.ordering, path.block, warp.values<uint32_t>(0),
                      rows * sizeof(Row) / sizeof(uint32_t), [&] {
                        std::vector<uint32_t> limits;
                        for (Reg reg = 0; reg < rows; reg += rows_of(warp.kind(reg))) {
                          limits.push_back(warp.value(reg, first_lane(path.lanes)));
                        }
                        return limits;
                      });
}

void WarpRunner::finish_block(uint32_t from, Mask lanes) {
  const BasicBlock& block = blocks_[from];
  const Instruction& last = block.last;
  switch (block.ending) {
    case Ending::Jump: return go_to(from, block.next, lanes);
    case Ending::Branch: {
      require_defined(warp, last.site, last.guard, lanes, "decides a branch");
      const Mask taken = lanes & (warp.predicate(last.guard) ^ last.guard_flip);
      go_to(from, block.targets[0], taken);
      return go_to(from, block.next, lanes & ~taken);
    }
    case Ending::Switch:
      require_defined(warp, last.site, last.src[0], lanes, "decides a branch");
      for (int lane : EachLane(lanes)) {
        const uint64_t index = warp.value(last.src[0], lane);
        if (index < block.targets.size()) {
          go_to(from, block.targets[index], lane_bit(lane));
        } else {
          warp.fail(FindingKind::Trap, last.site, lane, "a branch index is beyond its table");
          retire(from, lane_bit(lane));
        }
      }
      return;
    case Ending::Call: return call(from, lanes);
    case Ending::Return:
      for (int lane : EachLane(lanes)) {
        add({stacks_[lane].back().return_to, Mask(lane_bit(lane)), Path::Ready});
        restore_lane(warp, lane, stacks_[lane].back().saved);
        stacks_[lane].pop_back();
      }
      return;
    case Ending::Exit: return retire(from, lanes);
    default: return add({from, lanes, Path::Waiting});
  }
}

void WarpRunner::go_to(uint32_t from, uint32_t block, Mask lanes) {
  if (!lanes) return;
  if (!blocks_[block].only_exits()) {
    return add({block, lanes, Path::Ready});
  }
  ++visits_[block];
  retire(from, lanes);
}

void WarpRunner::add(Path path) {
  for (Path& other : paths) {
    if (other.block == path.block &&
        (other.state == Path::Waiting) == (path.state == Path::Waiting)) {
      other.lanes |= path.lanes;
      other.state = std::max(other.state, path.state);
      return;
    }
  }
  paths.push_back(path);
}

void WarpRunner::retire(uint32_t from, Mask lanes) {
  warp.live &= ~lanes;
  exits.push_back({from, lanes, Path::Ready});
}

void WarpRunner::call(uint32_t from, Mask lanes) {
  const Instruction& last = blocks_[from].last;
  const auto& entries = warp.block.program.function_entries;
  require_defined(warp, last.site, last.src[0], lanes, "decides which function is called");
  for (int lane : EachLane(lanes)) {
    std::vector<Frame>& stack = stacks_[lane];
    const auto callee = entries.find(warp.value(last.src[0], lane));
    if (callee == entries.end()) {
      warp.fail(FindingKind::Trap, last.site, lane, "the address called is not that of a function");
      retire(from, lane_bit(lane));
      continue;
    }
    const bool recurses = std::any_of(stack.begin(), stack.end(), [&](const Frame& frame) {
      return frame.callee == callee->second;
    });
    stack.push_back({callee->second, blocks_[from].next});
    if (recurses && !make_room_to_recurse(lane)) {
      warp.fail(FindingKind::Trap, last.site, lane,
                text({"the stack overflows, ", stack.size(), " calls deep"}));
      retire(from, lane_bit(lane));
      continue;
    }
    add({callee->second, Mask(lane_bit(lane)), Path::Ready});
  }
}

// A function's registers and local variables have fixed places, which its outer call still needs.
bool WarpRunner::make_room_to_recurse(int lane) {
  const Program& program = warp.block.program;
  stacks_[lane].back().saved = save_lane(warp, lane);
  for (const Preset& preset : program.presets) {
    if (preset.source != Special::Frame) continue;
    const uint32_t frame = warp.values<uint32_t>(preset.reg)[lane] += program.frame_bytes;
    if (frame > kMaxStackBytes) return false;
    warp.block.local.grow(program.local_bytes + frame);
  }
  return stacks_[lane].size() < kMaxCallDepth;
}

// The live lanes that these lanes name in their member masks.
Mask WarpRunner::members_of(const Instruction& collective, Mask lanes) {
  const uint32_t* masks = warp.values<uint32_t>(collective.src[1]);
  require_defined(warp, collective.site, collective.src[1], lanes, "is a member mask");
  Mask common = kAllLanes;
  for (int lane = 0; lane < kWarpSize; ++lane) common &= masks[lane];
  if (common == kAllLanes) return warp.live;

  Mask members = lanes;
  for (int lane : EachLane(lanes)) {
    members |= masks[lane];
    if (masks[lane] >> lane & 1) continue;
    warp.report(FindingKind::BarrierDivergence, collective.site, lane,
                "the thread is not in the member mask that it gives, " + hex(masks[lane]));
  }
  return members & warp.live;
}

// Lanes may meet from different places in the code, if they run the same kind of collective.
bool WarpRunner::try_collective(Path path) {
  const Instruction& own = ending_of(path);
  Mask present = path.lanes, needed = members_of(own, path.lanes);
  while (needed & ~present) {
    const auto partner = std::find_if(paths.begin(), paths.end(), [&](const Path& other) {
      return other.state == Path::Waiting && (other.lanes & needed & ~present) &&
             ending_of(other).run == own.run && ending_of(other).mode == own.mode;
    });
    if (partner == paths.end()) return false;
    present |= partner->lanes;
    needed |= members_of(ending_of(*partner), partner->lanes);
  }

  std::vector<Path> meeting;
  for (const Path& other : paths) {
    if (other.lanes & present) meeting.push_back(other);
  }
  erase_if(paths, [&](const Path& other) { return other.lanes & present; });
  if (meeting.size() > 1) {
    for (const Path& other : meeting)
      copy_lanes(warp, kExchange, ending_of(other).src[0], other.lanes);
  }
  warp.meet(present);
  for (const Path& other : meeting) {
    Instruction collective = ending_of(other);
    if (meeting.size() > 1) collective.src[0] = kExchange;
    collective.run(warp, collective, other.lanes);
  }
  for (const Path& other : meeting) go_to(other.block, blocks_[other.block].next, other.lanes);
  return true;
}

void WarpRunner::wake_waiting() {
  for (size_t index = 0; index < paths.size();) {
    const Path path = paths[index++];
    if (path.state != Path::Waiting) continue;
    const BasicBlock& block = blocks_[path.block];
    if (block.ending == Ending::Converge && path.lanes == warp.live) {
      paths = {{block.next, path.lanes, Path::Ready}};
    } else if (block.ending == Ending::Collective && try_collective(path)) {
      index = 0;
    }
  }
}

bool WarpRunner::at_barrier() const {
  const auto number = [&](const Path& path) {
    return warp.value(ending_of(path).src[0], first_lane(path.lanes));
  };
  return !paths.empty() && std::all_of(paths.begin(), paths.end(), [&](const Path& path) {
    return path.state == Path::Waiting && blocks_[path.block].ending == Ending::Barrier &&
           number(path) == number(paths[0]);
  });
}

void WarpRunner::leave_barrier() {
  if (paths.size() == 1) {
    paths[0] = {blocks_[paths[0].block].next, paths[0].lanes, Path::Ready};
    return;
  }
  for (const Path& path : std::exchange(paths, {})) {
    add({blocks_[path.block].next, path.lanes, Path::Ready});
  }
}

}  // namespace kernelproof::sim::ptx
