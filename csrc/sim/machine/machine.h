// The simulated devices of one vendor. Callers hold `mutex` for everything that they do here.
#pragma once

#include <mutex>
#include <optional>

#include "sim/machine/address_space.h"
#include "sim/machine/journal.h"
#include "sim/machine/scheduler.h"
#include "sim/machine/streams.h"

namespace kernelproof::sim {

class Machine {
 public:
  // Reads the KERNELPROOF_SIM_* variables, and ends the process if one makes no sense.
  explicit Machine(const DeviceModel& model);

  void check_device(int device) const;
  void check_shape(Dim3 grid, Dim3 block) const;

  // Runs a kernel now, and files its findings and counters. Does nothing on a failed device.
  void execute(int device, const std::shared_ptr<const Listing>& listing, LaunchShape shape,
               const RunnerFactory& make_runner);

  // A launch that was stopped fails its device, as on hardware, until it is revived.
  void check_alive(int device) const;
  void fail(int device, const Error& error);
  void revive(int device) { failures_[device].reset(); }

  const DeviceModel model;
  const int devices;
  std::recursive_mutex mutex;
  AddressSpace memory;
  Streams streams;
  Journal journal;

 private:
  const SchedulerLimits limits_;
  std::vector<std::optional<Error>> failures_;
  uint32_t launches_ = 0;
};

}  // namespace kernelproof::sim
