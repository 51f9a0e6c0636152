#include "sim/ptx/compile/register_allocation.h"

#include <algorithm>
#include <queue>

#include "sim/ptx/compile/block_order.h"

namespace kernelproof::sim::ptx {
namespace {

constexpr uint32_t kNowhere = ~0u;

// Instruction i reads at position 2i and writes at 2i + 1.
struct Lifetime {
  uint32_t first = kNowhere, last = 0;
  uint32_t function = 0;
  std::vector<uint32_t> needed_by, set_by;  // blocks

  void cover(uint32_t position) {
    first = std::min(first, position), last = std::max(last, position);
  }
};

template <class Visit>
void for_each_instruction(BasicBlock& block, Visit visit) {
  for (Instruction& instruction : block.code) visit(instruction);
  visit(block.last);
}

class Allocator {
 public:
  explicit Allocator(Program& program)
      : program_(program),
        lifetimes_(program.kinds.size()),
        row_of_(program.kinds.size(), kNowhere) {}

  void run(const std::vector<bool>& is_temporary) {
    row_of_[kZero] = kZero;
    for (Preset& preset : program_.presets) {
      row_of_[preset.reg] = new_row(program_.kinds[preset.reg]);
      preset.reg = row_of_[preset.reg];
    }
    scan_blocks(is_temporary);
    extend_across_blocks();
    assign_rows();
    rewrite();
  }

 private:
  Reg new_row(RegKind kind) {
    const Reg row = rows_.size();
    rows_.insert(rows_.end(), rows_of(kind), kind);
    return row;
  }

  void scan_blocks(const std::vector<bool>& is_temporary) {
    uint32_t position = 0;
    for (uint32_t index = 0; index < program_.blocks.size(); ++index) {
      const auto touch = [&](Reg reg, uint32_t at) -> Lifetime* {
        if (row_of_[reg] != kNowhere) return nullptr;
        Lifetime& life = lifetimes_[reg];
        life.cover(at);
        life.function = program_.blocks[index].function;
        return !life.set_by.empty() && life.set_by.back() == index ? nullptr : &life;
      };
      starts_.push_back(position++);
      for_each_instruction(program_.blocks[index], [&](const Instruction& instruction) {
        if (Lifetime* life = touch(instruction.guard, position)) life->needed_by.push_back(index);
        for (const Reg reg : instruction.src) {
          if (Lifetime* life = touch(reg, position)) life->needed_by.push_back(index);
        }
        for (const Reg reg : instruction.dst) {
          Lifetime* life = touch(reg, position + 1);
          if (life && (instruction.guard == kZero || is_temporary[reg]))
            life->set_by.push_back(index);
        }
        position += 2;
      });
      ++position;
    }
    starts_.push_back(position);
  }

  // Walks back from each use to the writes that can reach it.
  void extend_across_blocks() {
    const Edges predecessors = predecessors_of(program_.blocks);
    std::vector<Reg> live_in(program_.blocks.size(), kZero), sets(program_.blocks.size(), kZero);
    for (Reg reg = 1; reg < lifetimes_.size(); ++reg) {
      Lifetime& life = lifetimes_[reg];
      for (const uint32_t block : life.set_by) sets[block] = reg;
      for (std::vector<uint32_t>& pending = life.needed_by; !pending.empty();) {
        const uint32_t block = pending.back();
        pending.pop_back();
        if (live_in[block] == reg) continue;
        live_in[block] = reg;
        life.cover(starts_[block]);
        if (predecessors[block].empty()) program_.read_before_written.push_back(reg);
        for (const uint32_t before : predecessors[block]) {
          life.cover(starts_[before + 1] - 1);
          if (sets[before] != reg) pending.push_back(before);
        }
      }
    }
  }

  // Linear scan. Lanes of one warp can be at different places, but each lane only ever touches its
  // own part of a row, provided that rows keep their kind and functions share none.
  void assign_rows() {
    std::vector<std::pair<uint32_t, Reg>> by_start;
    for (Reg reg = 1; reg < lifetimes_.size(); ++reg) {
      if (lifetimes_[reg].first != kNowhere) by_start.emplace_back(lifetimes_[reg].first, reg);
    }
    std::sort(by_start.begin(), by_start.end());

    std::priority_queue<std::pair<int64_t, Reg>> taken;  // the one that ends first is on top
    std::vector<Reg> free[3];
    uint32_t function = kNowhere;
    for (const auto& [start, reg] : by_start) {
      for (; !taken.empty() && -taken.top().first < start; taken.pop()) {
        free[size_t(rows_[taken.top().second])].push_back(taken.top().second);
      }
      if (function != lifetimes_[reg].function) {
        function = lifetimes_[reg].function;
        for (std::vector<Reg>& pool : free) pool.clear();
      }
      std::vector<Reg>& pool = free[size_t(program_.kinds[reg])];
      if (pool.empty()) pool.push_back(new_row(program_.kinds[reg]));
      row_of_[reg] = pool.back();
      pool.pop_back();
      taken.emplace(-int64_t{lifetimes_[reg].last}, row_of_[reg]);
    }
  }

  void rewrite() {
    for (BasicBlock& block : program_.blocks) {
      for_each_instruction(block, [&](Instruction& instruction) {
        instruction.guard = row_of_[instruction.guard];
        for (Reg& reg : instruction.src) reg = row_of_[reg];
        for (Reg& reg : instruction.dst) reg = row_of_[reg];
      });
    }
    for (Reg& reg : program_.read_before_written) reg = row_of_[reg];
    program_.kinds = std::move(rows_);
  }

  Program& program_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Reg> row_of_;
  std::vector<RegKind> rows_ = std::vector<RegKind>(kReservedRows, RegKind::Narrow);
  std::vector<uint32_t> starts_;  // the first position of each block
};

}  // namespace

void allocate_registers(Program& program, const std::vector<bool>& is_temporary) {
  Allocator(program).run(is_temporary);
}

}  // namespace kernelproof::sim::ptx
