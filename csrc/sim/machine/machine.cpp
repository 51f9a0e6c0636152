#include "sim/machine/machine.h"

#include <sched.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "sim/machine/log_file.h"
#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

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

uint32_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Machine::Machine(const DeviceModel& model)
    : model(model),
      devices(setting("KERNELPROOF_SIM_DEVICES", 2, 0, 64)),
      memory(devices, model.memory_bytes),
      streams(devices),
      journal(variable(kLogVariable)),
      limits_{uint32_t(setting("KERNELPROOF_SIM_THREADS", usable_cores(), 1, 1024)),
              setting("KERNELPROOF_SIM_MAX_INSTRUCTIONS", 250'000'000, 1, INT64_MAX)},
      failures_(devices) {}

void Machine::check_device(int device) const {
  require(devices > 0, Status::NoDevice, "the simulator was started with no devices");
  require(device >= 0 && device < devices, Status::InvalidDevice, "there is no such device");
}

void Machine::check_shape(Dim3 grid, Dim3 block) const {
  const auto refuse = [](const char* what, Dim3 size) {
    throw Error(Status::InvalidConfiguration, text({"a ", what, " of (", size.x, ", ", size.y, ", ",
                                                    size.z, ") is empty or too large"}));
  };
  if (!grid.fits(model.max_grid)) refuse("grid", grid);
  if (!block.fits(model.max_block) || block.volume() > kMaxBlockThreads) refuse("block", block);
}

void Machine::execute(int device, const std::shared_ptr<const Listing>& listing, LaunchShape shape,
                      const RunnerFactory& make_runner) {
  if (failures_[device]) return;
  Launch launch(++launches_, device, model, memory, *listing, shape);
  Counters counters = run_blocks(launch, make_runner, limits_);
  for (const Finding& finding : launch.findings()) journal.add(finding);
  journal.add({listing, device, shape, std::move(counters)});
  if (launch.stopped()) fail(device, {launch.status(), "the simulator stopped " + listing->name});
}

void Machine::fail(int device, const Error& error) {
  if (!failures_[device]) failures_[device].emplace(error);
}

void Machine::check_alive(int device) const {
  if (failures_[device]) throw *failures_[device];
}

}  // namespace kernelproof::sim
