#include "sim/ptx/compile/flag_uses.h"

#include <algorithm>
#include <set>
#include <utility>

#include "sim/ptx/isa/isa.h"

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

// The blocks that run, or run again, because of one branch.
class Region {
 public:
  Region(const Program& program, const PostDominators& after, uint32_t branch)
      : program_(program), branch_(branch), holds_(program.blocks.size(), true) {
    for (uint32_t index = 0; index < holds_.size(); ++index) {
      holds_[index] = !after.always_follows(index, branch);
    }
    holds_ = reached_from(program.blocks[branch].successors());
  }

  bool holds(uint32_t block) const { return holds_[block]; }
  bool is_loop() const { return holds_[branch_]; }

  // Whether each turn of the loop asks a counter or a clock, which can end it. `is_heard` has the
  // registers that go by flags in another way than by counting turns.
  bool can_give_up(const std::vector<bool>& is_heard) const {
    const std::vector<uint32_t> ways_on = program_.blocks[branch_].successors();
    for (uint32_t index = 0; index < holds_.size(); ++index) {
      const BasicBlock& test = program_.blocks[index];
      if (!holds_[index] || test.ending != Ending::Branch) continue;
      for (const bool is_taken : {false, true}) {
        if (reached_from({is_taken ? test.targets[0] : test.next})[branch_]) continue;
        if (index != branch_ && reached_from(ways_on, index)[branch_]) continue;
        if (can_force(test.last.guard, is_taken != bool(test.last.guard_flip), is_heard))
          return true;
      }
    }
    return false;
  }

 private:
  std::vector<bool> reached_from(std::vector<uint32_t> open, uint32_t closed = ~0u) const {
    std::vector<bool> reached(holds_.size());
    while (!open.empty()) {
      const uint32_t index = open.back();
      open.pop_back();
      if (reached[index] || !holds_[index] || index == closed) continue;
      reached[index] = true;
      for (const uint32_t next : program_.blocks[index].successors()) open.push_back(next);
    }
    return reached;
  }

  std::vector<const Instruction*> writers_of(Reg reg) const {
    std::vector<const Instruction*> writers;
    for (uint32_t index = 0; reg && index < holds_.size(); ++index) {
      for (const Instruction& in : program_.blocks[index].code) {
        if (holds_[index] && in.dst[0] == reg) writers.push_back(&in);
      }
    }
    return writers;
  }

  // Whether time alone can give the predicate that value. Compilers join a loop's tests into one.
  bool can_force(Reg predicate, bool value, const std::vector<bool>& is_heard,
                 int depth = 4) const {
    std::set<Reg> path, cleared;
    if (!is_heard[predicate]) return goes_with_time(predicate, path, cleared);
    const std::vector<const Instruction*> writers = writers_of(predicate);
    if (writers.size() != 1 || !depth) return false;
    const Instruction& in = *writers[0];
    if (in.run == negate_predicate().run) return can_force(in.src[0], !value, is_heard, depth - 1);
    return in.run == combine_predicates(value).run &&
           (can_force(in.src[0], value, is_heard, depth - 1) ||
            can_force(in.src[1], value, is_heard, depth - 1));
  }

  // Whether it comes from a clock, or from a register that is computed from itself.
  bool goes_with_time(Reg reg, std::set<Reg>& path, std::set<Reg>& cleared) const {
    if (cleared.count(reg)) return false;
    if (!path.insert(reg).second) return true;
    for (const Instruction* in : writers_of(reg)) {
      if (in->run == clock_reading().run) return true;
      for (const Reg source : in->src) {
        if (goes_with_time(source, path, cleared)) return true;
      }
    }
    return cleared.insert(reg), false;
  }

  const Program& program_;
  const uint32_t branch_;
  std::vector<bool> holds_;
};

// Follows the values of strong reads through registers, memory and branches.
class Influence {
 public:
  // Without `direct`, it leaves out what depends only on how long a loop goes on, and so gives
  // that.
  Influence(const Program& program, const Influence* direct)
      : program_(program),
        direct_(direct),
        blocks_(program.blocks),
        after_(blocks_),
        registers_(program.kinds.size()),
        decided_(blocks_.size()),
        branches_(blocks_.size()) {
    while (std::exchange(grew_, false) && !waits_for_ever) {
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

  bool waits = false, waits_for_ever = false;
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
    const Region region(program_, after_, branch);
    if (region.is_loop() && !direct_) return;
    bool polls = false;
    for (uint32_t index = 0; index < blocks_.size(); ++index) {
      if (!region.holds(index)) continue;
      decided_[index] = true;
      polls |= blocks_[index].polls, holds_others |= blocks_[index].ending == Ending::Barrier;
    }
    if (!region.is_loop() || !polls) return;
    waits = true;
    waits_for_ever |= !region.can_give_up(direct_->registers_);
  }

  const Program& program_;
  const Influence* const direct_;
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
  const Influence direct(program, nullptr), influence(program, &direct);
  listing.habits.waits = influence.waits;
  if (influence.waits_for_ever || influence.holds_others) return;
  for (Site& site : listing.sites) site.heeds_flags = false;
  for (uint32_t index = 0; index < program.blocks.size(); ++index) {
    for (const Instruction& in : program.blocks[index].code) {
      listing.sites[in.site].heeds_flags |= influence.steers(in, index);
    }
  }
}

}  // namespace kernelproof::sim::ptx
