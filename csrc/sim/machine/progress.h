// Runs the work that a host may be waiting for outside the runtime.
#pragma once

#include <chrono>

#include "sim/machine/agenda.h"
#include "sim/machine/host_lock.h"

namespace kernelproof::sim {

// Only after a while, so that a host that does not wait at all still sees stale results. Its
// thread lives only while there is such work.
class Progress {
 public:
  Progress(HostLock& lock, std::function<bool(const TaskRef&)> complete)
      : lock_(lock), complete_(std::move(complete)) {}

  void watch(const TaskRef& task);
  void forget_thread() { has_thread_ = false; }  // in the child of a fork

 private:
  using Clock = std::chrono::steady_clock;

  void keep_watch();

  HostLock& lock_;
  const std::function<bool(const TaskRef&)> complete_;
  std::multimap<Clock::time_point, TaskRef> due_;
  bool has_thread_ = false;
};

}  // namespace kernelproof::sim
