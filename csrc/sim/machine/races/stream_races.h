// Finds tasks that nothing orders, of which one changes bytes that the other uses.
#pragma once

#include "sim/machine/agenda.h"
#include "sim/machine/finding.h"
#include "sim/machine/listing.h"
#include "sim/machine/races/footprint.h"

namespace kernelproof::sim {

// Two such tasks were pending together, so a program that keeps to one stream costs nothing here.
class StreamRaces {
 public:
  struct Trace {
    Moment moment;
    JobKind kind;
    std::string name, origin;
    Footprint footprint;
    std::shared_ptr<const Listing> listing;  // of a kernel

    std::string subject() const { return kind == JobKind::Kernel ? "kernel " + name : name; }
    // All of a finding but its detail.
    Finding finding_at(Footprint::Part part, FindingKind finding_kind, uint64_t address) const;
  };

  explicit StreamRaces(const Agenda& agenda) : agenda_(agenda) {}

  // For a task that is about to run. Null if every other task comes before or after it, unless
  // the trace `is_wanted`.
  std::unique_ptr<Trace> begin(const Task& task, const Job& job, bool is_wanted);
  // Once it has run. Gives at most one finding for each task that it races with.
  std::vector<Finding> end(const Task& task, std::shared_ptr<Trace> trace);
  // For a kernel that has started early. `early` is what it did before it waited for `before`.
  static std::optional<Finding> check_early_start(const Trace& before, const Trace& early);

 private:
  std::vector<const Trace*> rivals_of(const Task& task) const;
  void forget_settled();

  const Agenda& agenda_;
  std::map<Timeline, std::deque<std::shared_ptr<Trace>>> traces_;
};

}  // namespace kernelproof::sim
