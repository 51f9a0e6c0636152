#include "sim/machine/machine.h"

#include <sched.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "sim/machine/log_file.h"
#include "sim/machine/setting.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

constexpr const char* kChipVariable = "KERNELPROOF_SIM_ARCH";

// Hardware's queues have an end too, at which the host waits.
constexpr size_t kMostPendingTasks = 1 << 15;
constexpr uint64_t kMostRetiredBytes = 1 << 30;

// How often a launch polls in vain before another starts beside it, and how many may wait at once.
constexpr uint32_t kPatience = 16, kMostStrands = 64;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

uint64_t setting(const char* name, uint64_t fallback, uint64_t least, uint64_t most) {
  const std::string value = variable(name);
  if (value.empty()) return fallback;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
  if (error == std::errc() && !*end && number >= least && number <= most) return number;
  std::fputs(text({"kernelproof simulator: ", name, " is `", value,
                   "`; expected a whole number from ", least, " to ", most, "\n"})
                 .c_str(),
             stderr);
  std::_Exit(2);
}

const Chip& chip_called(const std::string& name) {
  if (const Chip* chip = name.empty() ? kChips : chip_named(name)) return *chip;
  std::string known;
  for (const Chip& chip : kChips) known += text({known.empty() ? "" : ", ", chip.name});
  std::fprintf(stderr, "kernelproof simulator: %s is `%s`; expected one of %s\n", kChipVariable,
               name.c_str(), known.c_str());
  std::_Exit(2);
}

// What the simulator lacks is no fault of the device's.
bool is_lasting(const Error& error) { return error.status != Status::NotSupported; }

uint32_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Machine::Machine(const char* chip_name)
    : devices(setting("KERNELPROOF_SIM_DEVICES", 2, 0, 64)),
      memory(devices),
      agenda([this](const Task& task, const Job& job) { perform(task, job); },
             [this](const TaskRef& task, bool is_awaited) { return admit(task, is_awaited); },
             [this] { return_to_host(), mutex.nap(); }),
      streams(devices, agenda, [this](const TaskRef& task) { note_issued(task); }),
      journal(variable(kLogVariable)),
      chosen_chip_(chip_called(chip_name ? chip_name : variable(kChipVariable))),
      limits_{uint32_t(setting("KERNELPROOF_SIM_THREADS", usable_cores(), 1, 1024)),
              setting("KERNELPROOF_SIM_MAX_INSTRUCTIONS", 250'000'000, 1, INT64_MAX)},
      races_(agenda),
      other_orders_(memory, agenda),
      host_guard_(memory),
      callback_watch_(memory),
      progress_(mutex, [this](const TaskRef& task) { return complete_unasked(task); }),
      failures_(devices) {}

const Chip& Machine::chip(Vendor vendor) const {
  return chosen_chip_.vendor == vendor ? chosen_chip_ : default_chip(vendor);
}

void Machine::after_fork() {
  new (&mutex) HostLock;
  progress_.forget_thread();
  host_guard_.after_fork();
}

void Machine::note_issued(const TaskRef& task) {
  if (task->job.kind == JobKind::Kernel) journal.add_queued(task->job.name);
  if (task->job.shows_on_host) progress_.watch(task);
  host_guard_.claim(*task);
  holdback_.note_issue();
}

StreamRaces::HostAccesses Machine::host_accesses(uint64_t task, bool omits_polls) {
  return [=](Footprint& footprint, const std::function<bool(uint64_t)>& is_known) {
    return host_guard_.add_accesses(task, omits_polls, footprint, is_known);
  };
}

// The host's next call, or the next task, ends the time in which only a flag has ordered it.
void Machine::check_poller() {
  if (!polled_task_) return;
  host_guard_.lift();
  if (const auto race = races_.check_host()) journal.add(*race);
  host_guard_.end_claim(std::exchange(polled_task_, 0));
}

void Machine::return_to_host() {
  if (is_performing()) return;
  if (!is_unasked_) check_poller();
  host_guard_.restore();
}

bool Machine::admit(const TaskRef& task, bool is_awaited) {
  using Need = OtherOrders::Need;
  const Habits& habits = task->job.habits;
  if (!habits.observes && agenda.timelines_that_signal() < 2) return true;
  check_poller();
  host_guard_.lift(), callback_watch_.lift();
  const Need need = other_orders_.rehearse_alone(task);
  // The host can set a flag while the kernel runs, unless it is inside a query.
  const bool is_query = !is_awaited && !is_unasked_;
  if ((need == Need::OtherWork || (need == Need::TheHostOrOtherWork && is_query)) &&
      !is_performing() && mutex.can_nap()) {
    const bool has_rivals = bool(agenda.oldest({{task->timeline, task->serial, UINT64_MAX}}));
    if (holdback_.holds(*task, is_awaited, has_rivals)) return false;
  }
  other_orders_.rehearse_with_rivals(task, running_);
  return true;
}

void Machine::file(const Finding& finding) {
  other_orders_.note(finding);
  journal.add(finding);
}

// A callback may call the runtime, and so run other tasks inside its own.
void Machine::perform(const Task& task, const Job& job) {
  const bool is_outermost = !is_performing();
  running_.push_back({task.timeline, task.serial, agenda.issued()});
  std::exception_ptr failure;
  try {
    perform_checked(task, job);
  } catch (...) {
    failure = std::current_exception();
  }
  running_.erase(std::find_if(running_.begin(), running_.end(),
                              [&](const Moment& it) { return it.serial == task.serial; }));
  if (is_outermost) finish_strands();
  races_.forget_settled();
  if (is_outermost) {
    for (const Finding& race : other_orders_.take_due()) journal.add(race);
  }
  if (failure) std::rethrow_exception(failure);
  if (is_outermost) strands_.rethrow(), memory.release_retired(agenda.first_pending());
}

void Machine::perform_checked(const Task& task, const Job& job) {
  check_poller();
  host_guard_.lift(), callback_watch_.lift();
  const bool meets_host = host_guard_.has_touched(task);
  const bool is_host_job = job.kind == JobKind::Callback || job.kind == JobKind::HostOp;
  if (is_host_job) host_guard_.release_poller();  // which may have the interpreter's lock
  const auto running =
      races_.begin(task, job, meets_host ? host_accesses(task.serial, is_unasked_) : nullptr);
  {
    const Setting now(memory.now, task.serial);
    const Setting footprint(memory.footprint, running ? &running->trace->footprint : nullptr);
    const Setting origin(journal.origin, job.origin);
    const Setting traced(traced_, running.get());
    const Setting inside(host_jobs_, host_jobs_ + is_host_job);
    const bool is_watched = running && job.kind == JobKind::Callback;
    is_watched ? callback_watch_.run(job.run, *memory.footprint) : job.run();
  }
  const std::vector<Finding> races = running ? races_.end(*running) : std::vector<Finding>();
  for (const Finding& race : races) file(race);
  // What a task stores in the host's memory may tell the host that it has run.
  const auto writes = [](Footprint::Part part) { return part.writes(); };
  if (is_host_job ||
      (running && running->trace->footprint.has_part_in(0, kDeviceAddressBase, writes))) {
    agenda.note_awaited(task);
  }
  check_poller();
  if (meets_host && is_polled_ && races.empty() &&
      races_.awaits_host(*running, host_accesses(task.serial, false))) {
    polled_task_ = task.serial;
  } else {
    host_guard_.end_claim(task.serial);
  }
  if (job.kind == JobKind::Kernel) journal.add_ran(job.name);
}

// The launches that wait take turns. Once all of them are idle, one more task starts.
bool Machine::give_way(Lull lull) {
  idle_turns_ = lull == Lull::GoesOn ? idle_turns_ + 1 : 0;
  const bool is_stuck = lull == Lull::Busy || idle_turns_ > kPatience + strands_.others();
  if (is_stuck) host_guard_.release_poller();
  if (host_jobs_) return false;
  const bool may_start =
      (is_stuck || lull == Lull::BeforeSignal) && strands_.others() < kMostStrands;
  const TaskRef next = may_start ? agenda.oldest(running_, !is_stuck) : nullptr;
  if (!next && !strands_.others()) return false;

  const Setting now(memory.now, memory.now);
  const Setting footprint(memory.footprint, memory.footprint);
  const Setting origin(journal.origin, journal.origin);
  const Setting traced(traced_, traced_);
  if (!next) return strands_.pass(), false;
  if (!memory.released) memory.released.emplace();
  idle_turns_ = kPatience;
  agenda.note_helper(*next);
  strands_.start([this, next] { agenda.complete(next); });
  return true;
}

void Machine::finish_strands() {
  const Setting performing(memory.now, agenda.issued());
  while (strands_.others()) give_way(Lull::GoesOn);
  memory.released.reset(), idle_turns_ = 0;
}

bool Machine::complete_unasked(const TaskRef& task) {
  if (task->done) return true;
  const Setting unasked(is_unasked_, true);
  const Setting polled(is_polled_, host_guard_.hold_poller());
  bool is_held_back = false;
  try {
    is_held_back = !agenda.try_to_complete(task);
  } catch (const Error& error) {
    journal.add_refusal(error.what());
  }
  return_to_host();
  host_guard_.release_poller();
  return !is_held_back;
}

void Machine::limit_backlog() {
  if (is_performing()) return;
  while ((agenda.pending() > kMostPendingTasks || memory.retired_weight() > kMostRetiredBytes) &&
         agenda.complete_oldest()) {
  }
}

void Machine::retire(uint64_t address) {
  Allocation* allocation = memory.find(address);
  if (!allocation || allocation->freed_at != UINT64_MAX) return;  // its device was reset
  memory.retire(*allocation, agenda.issued());
  if (!is_performing()) memory.release_retired(agenda.first_pending());
}

void Machine::check_device(int device) const {
  require(devices > 0, Status::NoDevice, "the simulator was started with no devices");
  require(device >= 0 && device < devices, Status::InvalidDevice, "there is no such device");
}

void check_shape(const DeviceModel& model, Dim3 grid, Dim3 block) {
  const auto refuse = [](const char* what, Dim3 size) {
    throw Error(Status::InvalidConfiguration, text({"a ", what, " of (", size.x, ", ", size.y, ", ",
                                                    size.z, ") is empty or too large"}));
  };
  if (!grid.fits(model.max_grid)) refuse("grid", grid);
  if (!block.fits(model.max_block) || block.volume() > kMaxBlockThreads) refuse("block", block);
}

void Machine::execute(const Execution& what, const RunnerFactory& make_runner) {
  const int device = what.device;
  if (failures_[device] && is_lasting(*failures_[device])) return;
  if (other_orders_.is_rehearsing()) return other_orders_.run(what, launches_ + 1, make_runner);
  const auto own_touches = running_.size() > 1 ? std::make_unique<TouchStore>() : nullptr;
  Launch launch(++launches_, device, what.model, memory, *what.listing, what.shape,
                own_touches ? *own_touches : touches_);
  if (traced_) races_.join(*traced_, launch, what.listing);
  if (launch.company) launch.give_way = [this](Lull lull) { return give_way(lull); };
  Counters counters = run_blocks(launch, make_runner, limits_);
  if (traced_) races_.leave(*traced_, launch);
  std::string cause = "the simulator stopped " + what.listing->name;
  for (const Finding& finding : launch.findings()) {
    file(finding);
    if (finding.kind == FindingKind::Unsupported) cause += ": " + finding.detail;
  }
  journal.add({what.listing, device, what.shape, std::move(counters)});
  if (!launch.stopped()) return;
  fail(device, {launch.status(), cause});
  excuse_outputs(what.arguments);
}

// What a kernel left unwritten because it was stopped is not its readers' mistake.
void Machine::excuse_outputs(const std::vector<uint8_t>& arguments) {
  for (size_t at = 0; at + sizeof(uint64_t) <= arguments.size(); at += sizeof(uint64_t)) {
    uint64_t word;
    std::memcpy(&word, &arguments[at], sizeof word);
    if (Allocation* allocation = memory.find(word)) {
      const AddressRange range = allocation->range;
      allocation->set_initialised(range.begin, range.end - range.begin);
    }
  }
}

void Machine::fail(int device, const Error& error) {
  if (!failures_[device] || !is_lasting(*failures_[device])) failures_[device].emplace(error);
}

void Machine::check_alive(int device) {
  if (!failures_[device]) return;
  const Error error = *failures_[device];
  if (!is_lasting(error)) revive(device);
  throw error;
}

}  // namespace kernelproof::sim
