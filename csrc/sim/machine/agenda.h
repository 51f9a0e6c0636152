// Work that has been asked for, and runs only when something waits for it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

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
  std::string origin;          // the line of Python that asked for it
  bool shows_on_host = false;  // the host may wait for its effects without calling the runtime
  std::vector<HostUse> host_uses;
  bool starts_early = false;  // a kernel that may overlap the one before it
  bool may_wait = false;      // a kernel that may wait for a flag in global memory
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
  // Work runs because the host waits for it, so whatever is issued later comes after it.
  bool follows(const Moment& earlier) const;

  Job job;
  std::vector<TaskRef> after;
  Timeline timeline;
  uint64_t serial;
  std::map<Timeline, uint64_t> clock;  // of each timeline, the last task that it comes after
  bool done = false;
  bool queried = false;
};

class Agenda {
 public:
  using Perform = std::function<void(const Task&, const Job&)>;

  explicit Agenda(Perform perform) : perform_(std::move(perform)) {}

  Timeline new_timeline() { return ++timelines_; }
  // `after` holds the timeline's last task, and may hold nulls and finished tasks.
  TaskRef add(Job job, Timeline timeline, std::vector<TaskRef> after);

  // Performs `goal` and all that it depends on, and nothing else. Where the dependencies leave a
  // choice, the task issued last goes first, so that a missing one shows.
  void complete(const TaskRef& goal);
  // Performs the oldest task that is pending. False if there is none.
  bool complete_oldest();

  // The oldest task that is pending and comes after none of these, or null. With `only_waiters`, it
  // is one that may wait, and that the host is waiting for anyway.
  TaskRef oldest(const std::vector<Moment>& beside = {}, bool only_waiters = false) const;

  uint64_t issued() const { return serial_; }
  size_t pending() const { return pending_count_; }
  // Every task before this number has run.
  uint64_t first_pending() const;
  bool all_pending_follow(const Moment& earlier) const;
  bool has_pending_beside(Timeline timeline) const {
    return pending_.size() > pending_.count(timeline);
  }

  bool next_starts_early(Timeline timeline) const {
    return pending_.count(timeline) && pending_.at(timeline).front()->job.starts_early;
  }

 private:
  const Perform perform_;
  std::map<Timeline, std::deque<TaskRef>> pending_;  // the tasks with work; no entry is empty
  const Task* goal_ = nullptr;                       // the outermost
  uint64_t serial_ = 0, timelines_ = 0;
  size_t pending_count_ = 0;
};

}  // namespace kernelproof::sim
