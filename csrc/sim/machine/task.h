// Work that has been asked for, and runs only when something waits for it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace kernelproof::sim {

using Work = std::function<void()>;

struct Task;
using TaskRef = std::shared_ptr<Task>;

struct Task {
  Work work;  // empty in a task that only joins others
  std::vector<TaskRef> after;
  uint64_t serial = 0;
  bool done = false;
  bool queried = false;
};

// `after` may hold nulls and finished tasks.
TaskRef make_task(Work work, std::vector<TaskRef> after);

// Hands `perform` the work of `goal` and of all that it depends on, and nothing else. Where the
// dependencies leave a choice, the task issued last goes first, so that a missing one shows.
void complete(const TaskRef& goal, const std::function<void(Work&)>& perform);

}  // namespace kernelproof::sim
