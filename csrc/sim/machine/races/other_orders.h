// Who takes a lock or a ticket first decides what that orders, and so can hide a race. So before a
// kernel that reads flags runs, it is rehearsed in a few other orders. Those give suspects, and
// each suspect then gets its trials. Every order is one that a device may take, so a race found
// there is a real one. Budgets count instructions, so the same launch always gets the same verdict.
#pragma once

#include "sim/machine/races/ensemble.h"

namespace kernelproof::sim {

class OtherOrders {
 public:
  // What a kernel needs from outside to come to its end, unless it gives up.
  enum class Need { Nothing, OtherWork, TheHostOrOtherWork };

  OtherOrders(AddressSpace& memory, const Agenda& agenda) : memory_(memory), agenda_(agenda) {}

  // For a pending kernel that is next to run: its blocks, warps and lanes among themselves.
  Need rehearse_alone(const TaskRef& task);
  // For any task that is next to run: it and what follows it, beside the work of other streams.
  void rehearse_with_rivals(const TaskRef& task, const std::vector<Moment>& running);

  // While it is so, a kernel's job must bring its launch here.
  bool is_rehearsing() const { return stage_; }
  void run(const Execution& what, uint32_t id, const RunnerFactory& make_runner);

  // Of a real run. One mistake would else be told twice, once for each order.
  void note(const Finding& finding) {
    races_ += is_race(finding), traps_ += finding.kind == FindingKind::Trap;
  }
  // The findings of the tasks that have run by now, unless a real run has had one meanwhile.
  std::vector<Finding> take_due();

 private:
  struct Foreseen {
    std::vector<TaskRef> tasks;
    uint64_t races, traps;  // that had been told before
    std::vector<Finding> findings;
  };
  // One task in one rehearsal.
  struct Stage {
    Rehearsal& rehearsal;
    const Ensemble::Role* role = nullptr;
    Progression progression = Progression::CutShort;
    std::vector<Finding> findings;
  };

  static bool is_race(const Finding& finding);
  void perform(const Task& task, Stage& stage);
  bool keep(std::vector<TaskRef> tasks, std::vector<Finding> findings, const char* when);

  AddressSpace& memory_;
  const Agenda& agenda_;
  std::vector<Foreseen> foreseen_;
  uint64_t races_ = 0, traps_ = 0;
  std::vector<std::unique_ptr<TouchStore>> spare_touches_;
  Stage* stage_ = nullptr;
};

}  // namespace kernelproof::sim
