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
      agenda([this](const Task& task, const Job& job) { perform(task, job); }),
      streams(devices, agenda, [this](const TaskRef& task) { note_issued(task); }),
      journal(variable(kLogVariable)),
      chosen_chip_(chip_called(chip_name ? chip_name : variable(kChipVariable))),
      limits_{uint32_t(setting("KERNELPROOF_SIM_THREADS", usable_cores(), 1, 1024)),
              setting("KERNELPROOF_SIM_MAX_INSTRUCTIONS", 250'000'000, 1, INT64_MAX)},
      races_(agenda),
      host_guard_(memory),
      progress_(mutex, [this](const TaskRef& task) { complete_unasked(task); }),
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
}

// A callback may call the runtime, and so run other tasks inside its own.
void Machine::perform(const Task& task, const Job& job) {
  host_guard_.lift();
  const bool meets_host = host_guard_.has_touched(task);
  const bool is_overlapped = job.kind == JobKind::Kernel && agenda.next_starts_early(task.timeline);
  std::shared_ptr<StreamRaces::Trace> trace = races_.begin(task, job, meets_host || is_overlapped);
  const auto before = overlapped_.extract(task.timeline);
  const auto early = before ? races_.begin(task, job, true) : nullptr;
  {
    const Setting traced_early(early_, early.get());
    const Setting now(memory.now, task.serial);
    const Setting footprint(memory.footprint, trace ? &trace->footprint : nullptr);
    const Setting origin(journal.origin, job.origin);
    const Setting traced(trace_, trace.get());
    job.run();
  }
  if (const auto race = meets_host ? host_guard_.check(*trace, is_unasked_) : std::nullopt) {
    journal.add(*race);
  }
  host_guard_.end_claim(task);
  if (const auto race =
          early ? StreamRaces::check_early_start(*before.mapped(), *early) : std::nullopt) {
    journal.add(*race);
  }
  if (is_overlapped) overlapped_[task.timeline] = trace;
  if (trace) {
    for (const Finding& race : races_.end(task, std::move(trace))) journal.add(race);
  }
  if (job.kind == JobKind::Kernel) journal.add_ran(job.name);
  if (!is_performing()) memory.release_retired(agenda.first_pending());
}

void Machine::complete_unasked(const TaskRef& task) {
  const Setting unasked(is_unasked_, true);
  try {
    agenda.complete(task);
  } catch (const Error& error) {
    journal.add_refusal(error.what());
  }
  return_to_host();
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
  if (trace_) trace_->listing = what.listing;
  Launch launch(++launches_, device, what.model, memory, *what.listing, what.shape, touches_);
  if (early_ && what.listing->habits.can_await_grid) {
    early_->listing = what.listing, launch.early_footprint = &early_->footprint;
  }
  Counters counters = run_blocks(launch, make_runner, limits_);
  if (trace_) trace_->footprint.drop_reads([&](uint32_t site) { return launch.is_retried(site); });
  std::string cause = "the simulator stopped " + what.listing->name;
  for (const Finding& finding : launch.findings()) {
    journal.add(finding);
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
