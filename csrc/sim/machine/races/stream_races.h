// Happens-before between tasks. Streams and events order whole tasks, and the launches that they
// leave unordered share one graph of signals, so that flags order them as they do blocks.
#pragma once

#include "sim/machine/launch.h"
#include "sim/machine/races/trace.h"

namespace kernelproof::sim {

// Only tasks that are pending together are traced, so one stream alone costs nothing here.
class StreamRaces {
 public:
  // Adds what the host has done since the task was issued, but for the times that `is_known`, and
  // returns the last of the others. Its time is the number of the last task issued.
  using HostAccesses =
      std::function<uint64_t(Footprint&, const std::function<bool(uint64_t)>& is_known)>;

  struct Running {
    const Task& task;
    std::shared_ptr<Trace> trace;
    HostAccesses host_accesses;
    std::unique_ptr<Trace> host;  // made when it is first needed
  };

  explicit StreamRaces(const Agenda& agenda, Suspects* suspects = nullptr)
      : agenda_(agenda), suspects_(suspects) {}

  // For a task that is about to run. Null if nothing can race with it.
  std::shared_ptr<Running> begin(const Task& task, const Job& job, HostAccesses host_accesses);
  // Before and after its launch runs.
  void join(Running& running, Launch& launch, std::shared_ptr<const Listing> listing);
  void leave(Running& running, const Launch& launch);
  // Gives at most one finding for each task that it races with.
  std::vector<Finding> end(Running& running);

  // For a kernel that has ended while the host polled. If it has set a flag there, the host may go
  // on to use what that flag covers, and `check_host` must follow before the next task.
  bool awaits_host(Running& running, HostAccesses host_accesses);
  std::optional<Finding> check_host();

  uint64_t steps() const { return board_.signals.steps; }

  // Drops what no task that is still to run can race with.
  void forget_settled();

 private:
  struct Line {
    std::deque<std::shared_ptr<Trace>> traces;
    std::map<Footprint::Part, LastUsers> users;  // by kind; they are the tasks' numbers
    size_t forgotten = 0;                        // of those in `users`

    void index(const Trace& trace);
    Trace* rival(uint64_t serial, const Task& task) const;
    bool has_rivals(const Task& task) const { return !task.follows(traces.back()->moment); }
  };

  void place(Trace& trace);
  Trace* host_of(Running& running);
  Link told_by_writers(Running& running, uint64_t address, FenceScope scope);
  void check_rivals(const Running& running, std::vector<Finding>& findings);

  const Agenda& agenda_;
  Suspects* const suspects_;
  std::map<Timeline, Line> lines_;
  std::vector<std::weak_ptr<Running>> running_;
  std::map<Timeline, std::vector<std::shared_ptr<Trace>>> unfinished_;  // as the next kernel starts
  std::shared_ptr<Trace> polled_;
  HostAccesses polling_host_;
  Board board_;
  Hearsay settled_;  // what the tasks that all pending ones follow have heard
  size_t stamps_ = 0;
  uint64_t moments_ = 0;
};

}  // namespace kernelproof::sim
