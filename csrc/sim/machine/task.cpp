#include "sim/machine/task.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace kernelproof::sim {

TaskRef make_task(Work work, std::vector<TaskRef> after) {
  static std::atomic<uint64_t> serial{0};
  const auto settled = [](const TaskRef& task) { return !task || task->done; };
  after.erase(std::remove_if(after.begin(), after.end(), settled), after.end());
  std::sort(after.begin(), after.end(),
            [](const TaskRef& a, const TaskRef& b) { return a->serial < b->serial; });
  return std::make_shared<Task>(Task{std::move(work), std::move(after), ++serial});
}

// A stream can be very long, so this keeps its own stack. Dependencies are dropped only once they
// are done, so that an exception from `perform` loses none.
void complete(const TaskRef& goal, const std::function<void(Work&)>& perform) {
  std::vector<TaskRef> stack;
  if (goal) stack.push_back(goal);
  while (!stack.empty()) {
    Task& task = *stack.back();
    while (!task.after.empty() && task.after.back()->done) task.after.pop_back();
    if (!task.after.empty()) {
      stack.push_back(task.after.back());
      continue;
    }
    Work work = std::exchange(task.work, nullptr);
    task.done = true;
    stack.pop_back();
    if (work) perform(work);
  }
}

}  // namespace kernelproof::sim
