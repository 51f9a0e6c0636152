// The simulated devices. Callers hold `mutex` for everything that they do here.
#pragma once

#include <optional>

#include "sim/machine/address_space.h"
#include "sim/machine/chips.h"
#include "sim/machine/holdback.h"
#include "sim/machine/journal.h"
#include "sim/machine/progress.h"
#include "sim/machine/races/callback_watch.h"
#include "sim/machine/races/host_guard.h"
#include "sim/machine/races/other_orders.h"
#include "sim/machine/races/stream_races.h"
#include "sim/machine/scheduler.h"
#include "sim/machine/strands.h"
#include "sim/machine/streams.h"

namespace kernelproof::sim {

void check_shape(const DeviceModel& model, Dim3 grid, Dim3 block);

class Machine {
 public:
  // Reads the KERNELPROOF_SIM_* variables, and ends the process if one makes no sense. They name
  // the chip too, unless this does.
  explicit Machine(const char* chip_name);

  // The chosen chip answers its own vendor's calls, and the other vendor's default the rest.
  const Chip& chip(Vendor vendor) const;
  void check_device(int device) const;

  // Runs a kernel now, and files its findings and counters. Does nothing on a failed device.
  void execute(const Execution& what, const RunnerFactory& make_runner);
  // Frees device memory at once for the host, and for each task that is issued from now on.
  void retire(uint64_t address);
  // Runs the oldest tasks if too many are pending, or they keep too much memory from being freed.
  void limit_backlog();
  bool is_performing() const { return memory.now != UINT64_MAX; }

  // A launch that was stopped fails its device, as on hardware, until it is revived. One that met
  // something that the simulator lacks fails only the next check.
  void check_alive(int device);
  void fail(int device, const Error& error);
  void revive(int device) { failures_[device].reset(); }

  // Before the host goes on with its own code.
  void return_to_host();
  void after_fork();

  const int devices;
  HostLock mutex;
  AddressSpace memory;
  Agenda agenda;
  Streams streams;
  Journal journal;

 private:
  void note_issued(const TaskRef& task);
  bool admit(const TaskRef& task, bool is_awaited);
  void file(const Finding& finding);
  void perform(const Task& task, const Job& job);
  void perform_checked(const Task& task, const Job& job);
  bool give_way(Lull lull);
  void finish_strands();
  StreamRaces::HostAccesses host_accesses(uint64_t task, bool omits_polls);
  void check_poller();
  bool complete_unasked(const TaskRef& task);
  void excuse_outputs(const std::vector<uint8_t>& arguments);

  const Chip& chosen_chip_;
  const SchedulerLimits limits_;
  TouchStore touches_;
  StreamRaces races_;
  StreamRaces::Running* traced_ = nullptr;  // the task that is running
  OtherOrders other_orders_;
  Holdback holdback_;
  HostGuard host_guard_;
  CallbackWatch callback_watch_;
  bool is_unasked_ = false, is_polled_ = false;
  uint64_t polled_task_ = 0;  // it has run, and its memory is still guarded
  Strands strands_;
  std::vector<Moment> running_;
  uint32_t idle_turns_ = 0, host_jobs_ = 0;
  Progress progress_;
  std::vector<std::optional<Error>> failures_;
  uint32_t launches_ = 0;
};

}  // namespace kernelproof::sim
