#include "sim/ptx/compile/flag_uses.h"

#include <algorithm>
#include <utility>

namespace kernelproof::sim::ptx {
namespace {

// For each block, a bit for each block that every way from it to the end goes through.
class PostDominators {
 public:
  explicit PostDominators(const std::vector<BasicBlock>& blocks)
      : sets_(blocks.size(), Set(blocks.size() / 64 + 1, ~uint64_t{0})) {
    for (bool shrank = true; std::exchange(shrank, false);) {
      for (uint32_t index = blocks.size(); index--;) {
        const std::vector<uint32_t> successors = blocks[index].successors();
        Set set(sets_[index].size(), successors.empty() ? 0 : ~uint64_t{0});
        for (const uint32_t next : successors) {
          for (size_t word = 0; word < set.size(); ++word) set[word] &= sets_[next][word];
        }
        set[index / 64] |= lane_bit(index % 64);
        shrank |= std::exchange(sets_[index], set) != set;
      }
    }
  }

  bool always_follows(uint32_t later, uint32_t block) const {
    return later != block && sets_[block][later / 64] >> later % 64 & 1;
  }

 private:
  using Set = std::vector<uint64_t>;
  std::vector<Set> sets_;
};

// Follows the values of strong reads through registers, memory and branches.
class Influence {
 public:
  explicit Influence(const Program& program)
      : blocks_(program.blocks),
        after_(blocks_),
        registers_(program.kinds.size()),
        decided_(blocks_.size()),
        branches_(blocks_.size()) {
    while (std::exchange(grew_, false) && !waits) {
      for (uint32_t index = 0; index < blocks_.size(); ++index) {
        const BasicBlock& block = blocks_[index];
        for (const Instruction& in : block.code) follow(in, index);
        follow(block.last, index);
        const bool branches = block.ending == Ending::Branch || block.ending == Ending::Switch;
        if (branches && !branches_[index] && decides(block.last)) follow_branch(index);
      }
    }
  }

  // Whether it decides that the instruction runs, or where that reads or writes.
  bool steers(const Instruction& in, uint32_t block) const {
    return decided_[block] || (in.is_store ? has(in.guard) || has(in.src[0]) : decides(in));
  }

  bool waits = false;
  bool holds_others = false;  // at a barrier, wherever they are in the code

 private:
  bool has(Reg reg) const { return reg && registers_[reg]; }
  bool decides(const Instruction& in) const {
    return has(in.guard) || std::any_of(in.src, std::end(in.src), [&](Reg it) { return has(it); });
  }
  template <class Flag>
  void set(Flag&& flag) {
    grew_ |= !flag, flag = true;
  }

  void follow(const Instruction& in, uint32_t block) {
    bool is_touched = decided_[block] || decides(in);
    if (in.flow == Flow::Own && in.space != Space::Param && in.space != Space::Const) {
      const bool may_write = in.is_store || in.access & kStrong || in.space == Space::Shared;
      for (const bool is_global : {false, true}) {
        if (in.space != Space::Generic && is_global != (in.space == Space::Global)) continue;
        if (may_write && (decided_[block] || decides(in))) set(memories_[is_global]);
        is_touched |= memories_[is_global];
      }
    }
    if (!is_touched && !(in.access & kObserves)) return;
    for (const Reg reg : in.dst) {
      if (reg) set(registers_[reg]);
    }
  }

  void follow_branch(uint32_t branch) {
    set(branches_[branch]);
    std::vector<bool> seen(blocks_.size());
    bool polls = false;
    for (std::vector<uint32_t> open = blocks_[branch].successors(); !open.empty();) {
      const uint32_t index = open.back();
      open.pop_back();
      if (seen[index] || after_.always_follows(index, branch)) continue;
      seen[index] = decided_[index] = true;
      polls |= blocks_[index].polls, holds_others |= blocks_[index].ending == Ending::Barrier;
      for (const uint32_t next : blocks_[index].successors()) open.push_back(next);
    }
    waits |= seen[branch] && polls;
  }

  const std::vector<BasicBlock>& blocks_;
  const PostDominators after_;
  std::vector<bool> registers_;
  std::vector<bool> decided_, branches_;  // by block
  bool memories_[2] = {};                 // by whether it is global
  bool grew_ = true;
};

}  // namespace

void trace_flag_uses(Program& program) {
  Listing& listing = *program.listing;
  listing.habits.waits = listing.habits.observes;
  if (!listing.habits.observes || !program.function_entries.empty())
    return;  // calls may do anything
  const Influence influence(program);
  if ((listing.habits.waits = influence.waits) || influence.holds_others) return;
  for (Site& site : listing.sites) site.heeds_flags = false;
  for (uint32_t index = 0; index < program.blocks.size(); ++index) {
    for (const Instruction& in : program.blocks[index].code) {
      listing.sites[in.site].heeds_flags |= influence.steers(in, index);
    }
  }
}

}  // namespace kernelproof::sim::ptx
