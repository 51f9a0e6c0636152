#include "sim/machine/races/other_orders.h"

#include "sim/machine/setting.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// How many pending kernels are rehearsed with one, and how often each of them is.
constexpr size_t kMostRivals = 4;
constexpr uint32_t kMostTimesARival = 2;

bool signals(const Job& job) {
  return job.habits.reads_global_flags || job.habits.has_device_fence;
}

}  // namespace

bool OtherOrders::is_race(const Finding& finding) {
  return finding.kind == FindingKind::SharedRace || finding.kind == FindingKind::GlobalRace ||
         finding.kind == FindingKind::StreamRace;
}

void OtherOrders::perform(const Task& task, Rehearsal& rehearsal) {
  const Setting rehearsing(rehearsal_, &rehearsal);
  const Setting now(memory_.now, task.serial);
  const Setting footprint(memory_.footprint, traced_ ? &traced_->trace->footprint : nullptr);
  progression_ = Progression::CutShort, races_.clear();
  task.job.run();
  for (Finding& race : races_) race.launched_from = task.job.origin.lines();
}

void OtherOrders::run(const Execution& what, uint32_t id, const RunnerFactory& make_runner) {
  Launch launch(id + launches_, what.device, what.model, memory_, *what.listing, what.shape,
                touches_);
  launch.rehearsal = rehearsal_;
  if (traced_) across_tasks_->join(*traced_, launch, what.listing);
  progression_ = rehearse_blocks(launch, make_runner);
  if (traced_) across_tasks_->leave(*traced_, launch);
  for (Finding& finding : launch.findings()) {
    if (is_race(finding)) races_.push_back(std::move(finding));
  }
  touches_.clear();
}

OtherOrders::Need OtherOrders::rehearse_alone(const TaskRef& task) {
  if (!task->job.habits.observes) return Need::Nothing;
  const auto finds_a_race = [&](Rehearsal& rehearsal) {
    perform(*task, rehearsal);
    return keep({task}, std::move(races_), "its threads");
  };
  Need need = Need::Nothing;
  std::vector<Rehearsal::Order> further;
  {
    Rehearsal first(Rehearsal::Backwards);
    const bool races = finds_a_race(first);
    if (progression_ == Progression::Stalled) {
      need = first.uses_host_memory ? Need::TheHostOrOtherWork : Need::OtherWork;
    }
    // Without pauses, the real run is the forward one.
    if (!races && first.has_paused) further = {Rehearsal::Forwards, Rehearsal::LateAtFirst};
    if (!races && first.has_rounds) further.push_back(Rehearsal::Mixed);
    if (!races && first.has_rounds && first.has_paused) further.push_back(Rehearsal::LateAtSecond);
  }
  for (const Rehearsal::Order order : further) {
    if (Rehearsal rehearsal(order); finds_a_race(rehearsal)) break;
  }
  return need;
}

void OtherOrders::rehearse_with_rivals(const TaskRef& task, std::vector<Moment> running) {
  if (!signals(task->job)) return;
  running.push_back({task->timeline, task->serial, UINT64_MAX});
  std::vector<TaskRef> tasks = agenda_.ready_beside(running, kMostRivals, [](const Task& rival) {
    return signals(rival.job) && rival.times_a_rival < kMostTimesARival;
  });
  if (tasks.empty()) return;
  for (const TaskRef& rival : tasks) ++rival->times_a_rival;
  tasks.push_back(task);
  std::sort(tasks.begin(), tasks.end(), [](auto& a, auto& b) { return a->serial < b->serial; });
  for (const bool is_own_first : {false, true}) {
    if (keep(tasks, rehearse_together(tasks, *task, is_own_first), "the streams")) return;
  }
}

// On an agenda of their own, which orders them as the real one does.
std::vector<Finding> OtherOrders::rehearse_together(const std::vector<TaskRef>& tasks,
                                                    const Task& own, bool is_own_first) {
  const auto follows = [](const Task& task, const Task& other) {
    return task.follows({other.timeline, other.serial, UINT64_MAX});
  };
  Rehearsal rehearsal(Rehearsal::Forwards);
  std::vector<Finding> races;
  std::vector<const Task*> unfinished;
  Agenda agenda([&](const Task& twin, const Job& job) {
    const Task& task = *tasks[twin.serial - 1];
    const auto holds_it_back = [&](const Task* other) { return follows(task, *other); };
    if (std::any_of(unfinished.begin(), unfinished.end(), holds_it_back)) return;
    const auto running = across_tasks_->begin(twin, job, nullptr);
    const Setting traced(traced_, running.get());
    const Setting launches(launches_, twin.serial);
    perform(task, rehearsal);
    if (progression_ != Progression::Ended) unfinished.push_back(&task);
    if (!running) return;
    for (Finding& race : across_tasks_->end(*running)) races.push_back(std::move(race));
  });
  StreamRaces across_tasks(agenda);
  const Setting checked(across_tasks_, &across_tasks);

  std::vector<TaskRef> twins;
  TaskRef own_twin;
  for (const TaskRef& task : tasks) {
    std::vector<TaskRef> after;
    for (const TaskRef& twin : twins) {
      if (follows(*task, *tasks[twin->serial - 1])) after.push_back(twin);
    }
    const Job job{JobKind::Kernel, task->job.name, [] {}, task->job.origin};
    twins.push_back(agenda.add(job, task->timeline, std::move(after)));
    if (task.get() == &own) own_twin = twins.back();
  }
  if (is_own_first) agenda.complete(own_twin);
  for (const TaskRef& twin : twins) {
    if (twin != own_twin) agenda.complete(twin);
  }
  agenda.complete(own_twin);
  return races;
}

bool OtherOrders::keep(std::vector<TaskRef> tasks, std::vector<Finding> races, const char* who) {
  if (races.empty()) return false;
  for (Finding& race : races) race.detail += text({", as shows if ", who, " go in another order"});
  foreseen_.push_back({std::move(tasks), real_races_, std::move(races)});
  return true;
}

std::vector<Finding> OtherOrders::take_due() {
  std::vector<Finding> due;
  for (auto next = foreseen_.begin(); next != foreseen_.end();) {
    if (!std::all_of(next->tasks.begin(), next->tasks.end(), [](auto& it) { return it->done; })) {
      ++next;
      continue;
    }
    if (next->real_races == real_races_) due = std::move(next->races), ++real_races_;
    next = foreseen_.erase(next);
  }
  return due;
}

}  // namespace kernelproof::sim
