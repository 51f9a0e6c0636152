// Work that has been asked for, and runs only when something waits for it.
#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/machine/listing.h"
#include "sim/machine/origin.h"

namespace kernelproof::sim {

using Work = std::function<void()>;

enum class JobKind { Kernel, Copy, Fill, Callback, HostOp, Upkeep };

// Memory that the host has too, and that a job may read or write.
struct HostUse {
  uint64_t begin, end;
  bool writes;
};

struct Job {
  JobKind kind = JobKind::Upkeep;
  std::string name;
  Work run;                    // empty in a job that only joins others
  Origin origin;               // of the call that asked for it
  bool shows_on_host = false;  // the host may wait for its effects without calling the runtime
  std::vector<HostUse> host_uses;
  bool starts_early = false;  // a kernel that may overlap the one before it
  Habits habits;              // of a kernel
};

// A timeline is a series of tasks of which each comes after the one before, as on a stream.
using Timeline = uint64_t;

// When a task that has run was issued, and how many had been issued by the time that it ran.
struct Moment {
  Timeline timeline;
  uint64_t serial, ran_at;
};

struct Task;
using TaskRef = std::shared_ptr<Task>;

struct Task {
  // Work mostly runs because the host waits for it. Whatever is issued later then comes after it.
  bool follows(const Moment& earlier) const;

  Job job;
  std::vector<TaskRef> after;
  Timeline timeline;
  uint64_t serial;
  std::map<Timeline, uint64_t> clock;      // of each timeline, the last task that it comes after
  std::map<Timeline, uint64_t> unawaited;  // of each, the first that had run with no such wait
  bool done = false;
  bool queried = false;
  uint32_t times_a_rival = 0;  // in a rehearsal
  uint64_t rehearsed_at = 0;   // how many had been issued when it last ran in one
  std::optional<std::chrono::steady_clock::time_point> held_since;
  // About how long it would wait on a device before it gives up, if it does.
  std::optional<std::chrono::microseconds> patience;
};

class Agenda {
 public:
  using Perform = std::function<void(const Task&, const Job&)>;
  // Sees each task just before it runs, and may hold it back. `is_awaited` in `complete`.
  using Admit = std::function<bool(const TaskRef&, bool is_awaited)>;

  // `pause` lets time pass while a task that is awaited is held back.
  explicit Agenda(Perform perform, Admit admit = {}, Work pause = {})
      : perform_(std::move(perform)), admit_(std::move(admit)), pause_(std::move(pause)) {}

  Timeline new_timeline() { return ++timelines_; }
  // `after` holds the timeline's last task, and may hold nulls and finished tasks.
  TaskRef add(Job job, Timeline timeline, std::vector<TaskRef> after);

  // Performs `goal` and all that it depends on, and nothing else. Where the dependencies leave a
  // choice, the task issued last goes first, so that a missing one shows.
  void complete(const TaskRef& goal) {
    while (!advance(goal, true)) pause_();
  }
  // The same, but it gives up at a task that is held back.
  bool try_to_complete(const TaskRef& goal) { return advance(goal, false); }
  // Performs the oldest task that is pending. False if there is none.
  bool complete_oldest();

  // For one that starts only because a running kernel waits. The host may not know of it.
  void note_helper(const Task& task);
  // The host knows that the task has run, and so all that it comes after.
  void note_awaited(const Task& task);
  bool has_unawaited() const { return !unawaited_.empty(); }

  // The oldest task that is pending and comes after none of these, or null. With `only_waiters`, it
  // is one that may wait, and that the host is waiting for anyway.
  TaskRef oldest(const std::vector<Moment>& beside = {}, bool only_waiters = false) const;
  // The task that is next to run, and pending ones that pass the test and could run now, one after
  // the other, without those moments. Of many timelines, it takes only those that signal.
  std::vector<TaskRef> ready_with(const TaskRef& next, const std::vector<Moment>& beside,
                                  size_t most, const std::function<bool(const Task&)>& test) const;
  // Those with a pending kernel whose flags or fences reach other kernels.
  size_t timelines_that_signal() const { return signalling_.size(); }

  uint64_t issued() const { return serial_; }
  size_t pending() const { return pending_count_; }
  // Every task before this number has run.
  uint64_t first_pending() const;
  // Also those that are yet to be issued.
  bool all_pending_follow(const Moment& earlier) const;
  bool has_pending_beside(Timeline timeline) const {
    return pending_.size() > pending_.count(timeline);
  }

  bool next_starts_early(Timeline timeline) const {
    return pending_.count(timeline) && pending_.at(timeline).front()->job.starts_early;
  }

 private:
  bool advance(const TaskRef& goal, bool is_awaited);

  const Perform perform_;
  const Admit admit_;
  const Work pause_;
  std::map<Timeline, std::deque<TaskRef>> pending_;  // the tasks with work; no entry is empty
  std::map<Timeline, size_t> signalling_;            // how many such kernels each has; none has 0
  std::map<Timeline, std::pair<uint64_t, uint64_t>> unawaited_;  // the first and the last
  const Task* goal_ = nullptr;                                   // the outermost
  uint64_t serial_ = 0, timelines_ = 0;
  size_t pending_count_ = 0;
};

}  // namespace kernelproof::sim
