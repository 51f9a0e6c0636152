#include "sim/machine/agenda.h"

#include <algorithm>
#include <utility>

#include "sim/machine/setting.h"

namespace kernelproof::sim {

bool Task::follows(const Moment& earlier) const {
  const auto seen = clock.find(earlier.timeline);
  if (seen != clock.end() && seen->second >= earlier.serial) return true;
  const auto unknown = unawaited.find(earlier.timeline);
  return serial > earlier.ran_at &&
         (unknown == unawaited.end() || earlier.serial < unknown->second);
}

TaskRef Agenda::add(Job job, Timeline timeline, std::vector<TaskRef> after) {
  const auto task = std::make_shared<Task>(Task{std::move(job), {}, timeline, ++serial_});
  for (const auto& [other, serials] : unawaited_) task->unawaited[other] = serials.first;
  for (const TaskRef& earlier : after) {
    if (!earlier || (earlier->done && unawaited_.empty())) continue;
    for (const auto& [other, serial] : earlier->clock) {
      if (!pending_.count(other) && !unawaited_.count(other)) continue;
      task->clock[other] = std::max(task->clock[other], serial);
    }
  }
  const auto settled = [](const TaskRef& it) { return !it || it->done; };
  after.erase(std::remove_if(after.begin(), after.end(), settled), after.end());
  std::sort(after.begin(), after.end(),
            [](const TaskRef& a, const TaskRef& b) { return a->serial < b->serial; });
  task->clock[timeline] = task->serial;
  task->after = std::move(after);
  task->done = !task->job.run && task->after.empty();
  if (task->job.run) pending_[timeline].push_back(task), ++pending_count_;
  if (task->job.run && task->job.habits.signals_afar()) ++signalling_[timeline];
  return task;
}

// A stream can be very long, so this keeps its own stack. Dependencies are dropped only once they
// are done, so that an exception from a job loses none.
bool Agenda::advance(const TaskRef& goal, bool is_awaited) {
  const Setting outermost(goal_, goal_ ? goal_ : goal.get());
  std::vector<TaskRef> stack;
  if (goal) stack.push_back(goal);
  while (!stack.empty()) {
    const TaskRef task = stack.back();
    while (!task->after.empty() && task->after.back()->done) task->after.pop_back();
    if (!task->after.empty()) {
      stack.push_back(task->after.back());
      continue;
    }
    if (task->job.run && admit_ && !admit_(task, is_awaited)) return false;
    stack.pop_back();
    task->done = true;
    if (!task->job.run) continue;
    const auto line = pending_.find(task->timeline);
    line->second.pop_front(), --pending_count_;
    if (line->second.empty()) pending_.erase(line);
    if (task->job.habits.signals_afar() && !--signalling_[task->timeline])
      signalling_.erase(task->timeline);
    perform_(*task, std::exchange(task->job, {}));
  }
  if (goal && goal_ == goal.get()) note_awaited(*goal);
  return true;
}

void Agenda::note_helper(const Task& task) {
  if (goal_->follows({task.timeline, task.serial, UINT64_MAX})) return;
  unawaited_.try_emplace(task.timeline, task.serial, 0).first->second.second = task.serial;
}

void Agenda::note_awaited(const Task& task) {
  for (auto next = unawaited_.begin(); next != unawaited_.end();) {
    auto& [first, last] = next->second;
    const auto seen = task.clock.find(next->first);
    if (seen != task.clock.end()) first = std::max(first, seen->second + 1);
    next = first > last ? unawaited_.erase(next) : std::next(next);
  }
}

TaskRef Agenda::oldest(const std::vector<Moment>& beside, bool only_waiters) const {
  TaskRef found;
  for (const auto& line : pending_) {
    const TaskRef& first = line.second.front();
    const auto holds_it_back = [&](const Moment& other) { return first->follows(other); };
    if (std::any_of(beside.begin(), beside.end(), holds_it_back)) continue;
    const Moment not_yet_run{first->timeline, first->serial, UINT64_MAX};
    if (only_waiters &&
        !(first->job.habits.waits_for_global_flags() && goal_->follows(not_yet_run)))
      continue;
    if (!found || first->serial < found->serial) found = first;
  }
  return found;
}

std::vector<TaskRef> Agenda::ready_with(const TaskRef& next, const std::vector<Moment>& beside,
                                        size_t most,
                                        const std::function<bool(const Task&)>& test) const {
  std::vector<TaskRef> ready{next};
  std::map<Timeline, size_t> taken{{next->timeline, 1}};
  const bool has_few = 3 * pending_.size() <= most;
  const auto next_of = [&](const auto& line) {
    const size_t index = taken[line.first];
    return index < line.second.size() ? line.second[index] : nullptr;
  };
  const auto is_ready = [&](const Task& task) {
    const auto holds_it_back = [&](const Moment& other) { return task.follows(other); };
    const auto is_before_it = [&](const auto& line) {
      const TaskRef other = line.first == task.timeline ? nullptr : next_of(line);
      return other && task.follows({other->timeline, other->serial, UINT64_MAX});
    };
    return std::none_of(beside.begin(), beside.end(), holds_it_back) &&
           std::none_of(pending_.begin(), pending_.end(), is_before_it);
  };
  for (size_t before = SIZE_MAX; std::exchange(before, ready.size()) != ready.size();) {
    for (const auto& line : pending_) {
      if (!has_few && line.first != next->timeline && !signalling_.count(line.first)) continue;
      const TaskRef task = ready.size() < most ? next_of(line) : nullptr;
      if (task && test(*task) && is_ready(*task)) ready.push_back(task), ++taken[line.first];
    }
  }
  return ready;
}

bool Agenda::complete_oldest() {
  const TaskRef task = oldest();
  complete(task);
  return bool(task);
}

uint64_t Agenda::first_pending() const {
  const TaskRef task = oldest();
  return task ? task->serial : serial_ + 1;
}

bool Agenda::all_pending_follow(const Moment& earlier) const {
  const auto unknown = unawaited_.find(earlier.timeline);
  if (unknown != unawaited_.end() && earlier.serial >= unknown->second.first) return false;
  return std::all_of(pending_.begin(), pending_.end(),
                     [&](const auto& line) { return line.second.front()->follows(earlier); });
}

}  // namespace kernelproof::sim
