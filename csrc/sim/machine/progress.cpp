#include "sim/machine/progress.h"

#include <thread>

namespace kernelproof::sim {
namespace {

// A callback is there to be waited for. A host that spins on memory is rarer than one that forgot
// to wait, and is slow.
constexpr std::chrono::milliseconds kForCallbacks(20), kForMemory(1000), kNap(5);

}  // namespace

void Progress::watch(const TaskRef& task) {
  while (!due_.empty() && due_.begin()->second->done) due_.erase(due_.begin());
  due_.emplace(Clock::now() + (task->job.kind == JobKind::Callback ? kForCallbacks : kForMemory),
               task);
  if (!has_thread_) std::thread(&Progress::keep_watch, this).detach();
  has_thread_ = true;
}

void Progress::keep_watch() {
  for (;;) {
    std::this_thread::sleep_for(kNap);
    const std::lock_guard guard(lock_);
    while (!due_.empty() && (due_.begin()->second->done || due_.begin()->first < Clock::now())) {
      const TaskRef task = due_.extract(due_.begin()).mapped();
      if (!complete_(task)) due_.emplace(Clock::now() + kForCallbacks, task);
    }
    if (due_.empty()) return void(has_thread_ = false);
  }
}

}  // namespace kernelproof::sim
