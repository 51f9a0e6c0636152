// Who takes a lock or a ticket first decides what that orders, and so can hide a race. So before a
// kernel that reads flags runs, it is rehearsed in other orders. Each is one that a device may
// take, so a race found there is a real one.
#pragma once

#include "sim/machine/races/stream_races.h"
#include "sim/machine/scheduler.h"

namespace kernelproof::sim {

class OtherOrders {
 public:
  // What a kernel needs from outside to come to its end.
  enum class Need { Nothing, OtherWork, TheHostOrOtherWork };

  OtherOrders(AddressSpace& memory, const Agenda& agenda) : memory_(memory), agenda_(agenda) {}

  // For a pending kernel that is next to run: its blocks, warps and lanes among themselves.
  Need rehearse_alone(const TaskRef& task);
  // And the kernel before and after those that no stream orders with it.
  void rehearse_with_rivals(const TaskRef& task, std::vector<Moment> running);

  // While it is so, a kernel's job must bring its launch here.
  bool is_rehearsing() const { return rehearsal_; }
  void run(const Execution& what, uint32_t id, const RunnerFactory& make_runner);

  // Of a real run. One mistake would else be told twice, once for each order.
  void note(const Finding& finding) { real_races_ += is_race(finding); }
  // The races of the tasks that have run by now, unless a real run has shown one meanwhile.
  std::vector<Finding> take_due();

 private:
  struct Foreseen {
    std::vector<TaskRef> tasks;
    uint64_t real_races;
    std::vector<Finding> races;
  };

  static bool is_race(const Finding& finding);
  void perform(const Task& task, Rehearsal& rehearsal);
  std::vector<Finding> rehearse_together(const std::vector<TaskRef>& tasks, const Task& own,
                                         bool is_own_first);
  bool keep(std::vector<TaskRef> tasks, std::vector<Finding> races, const char* who);

  AddressSpace& memory_;
  const Agenda& agenda_;
  std::vector<Foreseen> foreseen_;
  uint64_t real_races_ = 0;
  TouchStore touches_;

  // Of the rehearsal that is going on, and its last launch.
  Rehearsal* rehearsal_ = nullptr;
  StreamRaces* across_tasks_ = nullptr;
  StreamRaces::Running* traced_ = nullptr;
  uint32_t launches_ = 0;
  Progression progression_{};
  std::vector<Finding> races_;
};

}  // namespace kernelproof::sim
