// Once a kernel has started, nothing can be issued until it ends. So one that would only wait for
// other work is held back for as long as that work may still come.
#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <thread>

#include "sim/machine/agenda.h"

namespace kernelproof::sim {

class Holdback {
 public:
  void note_issue() {
    last_issue_ = Clock::now();
    note_thread();
  }

  // `is_awaited` if the calling thread does nothing until the kernel has run. `has_rivals` if work
  // is pending that could run beside it. Work that comes after the kernel's `patience` would be too
  // late on a device as well.
  bool holds(Task& task, bool is_awaited, bool has_rivals) {
    using namespace std::chrono_literals;
    if (is_awaited) note_thread();
    const auto now = Clock::now();
    if (!task.held_since) task.held_since = now;
    if (has_rivals && (!has_threads_ || now - last_issue_ >= 200ms)) return false;
    if (task.patience && now - *task.held_since > *task.patience + kLeastHold) return false;
    // A loop that only looks for a request to stop seems to wait too, at each of its launches.
    int& haste = hastes_.try_emplace(task.job.name, 1).first->second;
    const Clock::duration longest = is_awaited && !has_threads_ ? 1s : 10s;
    if (now - *task.held_since <= longest / (has_rivals ? 1 : haste)) return true;
    if (!has_rivals) haste = std::min(haste * 4, kMostHaste);
    return false;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLeastHold{50};
  static constexpr int kMostHaste = 64;

  void note_thread() {
    const std::thread::id own = std::this_thread::get_id();
    has_threads_ |= last_thread_ != std::thread::id() && last_thread_ != own;
    last_thread_ = own;
  }

  std::map<std::string, int> hastes_;  // by kernel; grows each time that no work has come
  Clock::time_point last_issue_;
  std::thread::id last_thread_;
  bool has_threads_ = false;  // several have issued work or waited for it
};

}  // namespace kernelproof::sim
