#include "sim/machine/races/other_orders.h"

#include <numeric>

#include "sim/machine/setting.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

// How many pending tasks are rehearsed together, and how often each is beside another stream's.
constexpr size_t kMostTogether = 24;
constexpr uint32_t kMostTimesARival = 3;

// The work that one order's trials may take: the first for each pair of instructions, and the rest.
constexpr uint64_t kWorkOfFirstTrials = 1 << 22, kWorkOfFurtherTrials = 1 << 18;
constexpr uint32_t kMostTrials = 64;

// Whether finds(rehearsal) holds for some trial of the suspects that `plain` has met.
template <class Finds>
bool finds_with_a_delay(const Rehearsal& plain, size_t tasks, Finds finds) {
  uint64_t work = 0, most_work = kWorkOfFirstTrials, trials = 0;
  for (const std::vector<Trial>& round : plain.suspects.in_rounds()) {
    for (const Trial& trial : round) {
      if (work + plain.work > most_work || ++trials > kMostTrials) return false;
      Rehearsal delayed(plain.order, trial);
      if (finds(delayed)) return true;
      work += delayed.work;
    }
    most_work = kWorkOfFurtherTrials * std::min<size_t>(tasks, 4);
  }
  return false;
}

// Of tasks that are in the order of issue: one stream's first, its last, and all as they stand.
std::vector<std::vector<size_t>> orders_of(const std::vector<TaskRef>& tasks, Timeline own) {
  std::vector<size_t> issued(tasks.size());
  std::iota(issued.begin(), issued.end(), 0);
  std::vector<std::vector<size_t>> orders(2, issued);
  for (const bool is_own_first : {false, true}) {
    std::vector<size_t>& order = orders[is_own_first];
    std::stable_partition(order.begin(), order.end(), [&](size_t index) {
      return (tasks[index]->timeline == own) == is_own_first;
    });
  }
  if (issued != orders[0] && issued != orders[1]) orders.push_back(issued);
  return orders;
}

}  // namespace

bool OtherOrders::is_race(const Finding& finding) {
  return finding.kind == FindingKind::SharedRace || finding.kind == FindingKind::GlobalRace ||
         finding.kind == FindingKind::StreamRace;
}

void OtherOrders::perform(const Task& task, Stage& stage) {
  const bool is_kernel = task.job.kind == JobKind::Kernel;
  StreamRaces::Running* const traced = stage.role ? stage.role->traced : nullptr;
  stage.rehearsal.work += Rehearsal::kWorkOfATask;
  stage_ = &stage, memory_.now = task.serial;
  memory_.footprint = traced ? &traced->trace->footprint : nullptr;
  try {
    const Setting copies(memory_.rehearsal, is_kernel ? nullptr : &stage.rehearsal);
    task.job.run();
    if (!is_kernel) stage.progression = Progression::Ended;
  } catch (Rehearsal::CutShort) {
  }
  for (Finding& finding : stage.findings) finding.launched_from = task.job.origin.lines();
}

void OtherOrders::run(const Execution& what, uint32_t id, const RunnerFactory& make_runner) {
  Stage& stage = *stage_;
  const Ensemble::Role* const role = stage.role;
  if (spare_touches_.empty()) spare_touches_.push_back(std::make_unique<TouchStore>());
  std::unique_ptr<TouchStore> touches = std::move(spare_touches_.back());
  spare_touches_.pop_back();
  Launch launch(id + (role ? role->number : 0), what.device, what.model, memory_, *what.listing,
                what.shape, *touches);
  launch.rehearsal = &stage.rehearsal;
  if (role) {
    launch.rehearsed_as = role->number;
    launch.give_way = [&](Lull lull) {
      const Setting now(memory_.now, memory_.now);
      const Setting footprint(memory_.footprint, memory_.footprint);
      return role->give_way(lull);
    };
  }
  if (role && role->traced) role->races.join(*role->traced, launch, what.listing);
  stage.progression = rehearse_blocks(launch, make_runner);
  if (role && role->traced) role->races.leave(*role->traced, launch);
  if (!role) stage.rehearsal.work += Rehearsal::kWorkOfAStep * launch.board->signals.steps;

  // A watchdog is meant to trap if others are as late as a rehearsal makes them.
  const auto is_watchdog = [&](const Finding& trap) {
    const auto is_its_block = [&](uint64_t block) {
      const Dim3 at = what.shape.grid.at(block);
      return at.x == trap.block->x && at.y == trap.block->y && at.z == trap.block->z;
    };
    const std::set<uint64_t>& spinners = stage.rehearsal.spinners;
    return stage.rehearsal.hurries || std::any_of(spinners.begin(), spinners.end(), is_its_block);
  };
  for (Finding& finding : launch.findings()) {
    if (finding.kind == FindingKind::Trap ? is_watchdog(finding) : !is_race(finding)) continue;
    stage.findings.push_back(std::move(finding));
  }
  touches->clear();
  spare_touches_.push_back(std::move(touches));
}

OtherOrders::Need OtherOrders::rehearse_alone(const TaskRef& task) {
  Need need = Need::Nothing;
  if (!task->job.habits.observes) return need;
  const Setting on_stage(stage_, nullptr);
  const Setting now(memory_.now, memory_.now);
  const Setting footprint(memory_.footprint, nullptr);
  Progression progression{};
  const auto finds = [&](Rehearsal& rehearsal) {
    Stage stage{rehearsal};
    perform(*task, stage);
    progression = stage.progression;
    return keep({task}, std::move(stage.findings),
                rehearsal.hurries ? "a wait gives up" : "its threads go in another order");
  };
  const auto finds_in_a_hurry = [&](const Rehearsal& plain) {
    if (!plain.has_waited || !task->job.habits.waits) return false;
    Rehearsal hurried(plain.order);
    hurried.hurries = true,
    hurried.waits_for_the_end = need != Need::Nothing && plain.order == Rehearsal::Backwards;
    const bool has_found = finds(hurried);
    if (progression == Progression::Ended && plain.order == Rehearsal::Backwards) {
      task->patience = std::chrono::microseconds(hurried.skipped_polls);
    }
    return has_found;
  };

  Rehearsal first(Rehearsal::Backwards);
  const bool has_found = finds(first);
  if (progression == Progression::Stalled) {
    need = first.uses_host_memory ? Need::TheHostOrOtherWork : Need::OtherWork;
  }
  if (need != Need::Nothing && task->held_since) return need;  // the rest has been done
  if (has_found || finds_in_a_hurry(first) || finds_with_a_delay(first, 1, finds)) return need;

  std::vector<Rehearsal::Order> further;
  if (first.has_paused || first.has_waited || !first.suspects.empty())
    further = {Rehearsal::Forwards};
  if (first.has_paused) further.push_back(Rehearsal::LateAtFirst);
  if (first.has_rounds) further.push_back(Rehearsal::Mixed);
  if (first.has_rounds && first.has_paused) further.push_back(Rehearsal::LateAtSecond);
  for (const Rehearsal::Order order : further) {
    Rehearsal plain(order);
    if (finds(plain)) break;
    if (order != Rehearsal::Forwards) continue;
    if (finds_in_a_hurry(plain) || finds_with_a_delay(plain, 1, finds)) break;
  }
  return need;
}

void OtherOrders::rehearse_with_rivals(const TaskRef& task, const std::vector<Moment>& running) {
  const auto can_be_rehearsed = [](const Task& it) {
    return it.job.kind == JobKind::Kernel || it.job.kind == JobKind::Copy ||
           it.job.kind == JobKind::Fill;
  };
  if (agenda_.timelines_that_signal() < 2 || task->rehearsed_at == agenda_.issued()) return;
  if (!can_be_rehearsed(*task)) return;
  std::vector<TaskRef> tasks =
      agenda_.ready_with(task, running, kMostTogether, [&](const Task& it) {
        return can_be_rehearsed(it) &&
               (it.timeline == task->timeline || it.times_a_rival < kMostTimesARival);
      });
  std::set<Timeline> signalling;
  for (const TaskRef& it : tasks) {
    if (it->job.habits.signals_afar()) signalling.insert(it->timeline);
  }
  if (signalling.size() < 2) return;
  for (const TaskRef& it : tasks) it->times_a_rival += it->timeline != task->timeline;
  std::sort(tasks.begin(), tasks.end(), [](auto& a, auto& b) { return a->serial < b->serial; });

  const Setting on_stage(stage_, nullptr);
  const Setting now(memory_.now, memory_.now);
  const Setting footprint(memory_.footprint, nullptr);
  const auto finds = [&](const std::vector<size_t>& order, Rehearsal& rehearsal) {
    std::vector<Finding> within;  // as when two launches draw from one counter
    Ensemble ensemble(tasks, order, rehearsal, [&](const Task& it, const Ensemble::Role& role) {
      Stage stage{rehearsal, &role};
      perform(it, stage);
      if (within.empty() && rehearsal.order == Rehearsal::Mixed) within = std::move(stage.findings);
      tasks[role.number - 1]->rehearsed_at = agenda_.issued();
      return stage.progression;
    });
    const std::vector<Finding> across = ensemble.run();
    return keep(tasks, across.empty() ? within : across, "the streams go in another order");
  };
  const std::vector<std::vector<size_t>> orders = orders_of(tasks, task->timeline);
  for (const std::vector<size_t>& order : orders) {
    const auto finds_so = [&](Rehearsal& rehearsal) { return finds(order, rehearsal); };
    Rehearsal plain(Rehearsal::Forwards);
    if (finds_so(plain) || finds_with_a_delay(plain, tasks.size(), finds_so)) return;
  }
  Rehearsal mixed(Rehearsal::Mixed);
  finds(orders[0], mixed);
}

bool OtherOrders::keep(std::vector<TaskRef> tasks, std::vector<Finding> findings,
                       const char* when) {
  if (findings.empty()) return false;
  for (Finding& finding : findings) finding.detail += text({", as shows if ", when});
  foreseen_.push_back({std::move(tasks), races_, traps_, std::move(findings)});
  return true;
}

std::vector<Finding> OtherOrders::take_due() {
  std::vector<Finding> due;
  for (auto next = foreseen_.begin(); next != foreseen_.end();) {
    if (!std::all_of(next->tasks.begin(), next->tasks.end(), [](auto& it) { return it->done; })) {
      ++next;
      continue;
    }
    const bool has_raced = next->races != races_, has_trapped = next->traps != traps_;
    for (Finding& finding : next->findings) {
      if (has_raced || (has_trapped && !is_race(finding))) continue;
      note(finding), due.push_back(std::move(finding));
    }
    next = foreseen_.erase(next);
  }
  return due;
}

}  // namespace kernelproof::sim
