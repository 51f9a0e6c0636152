// The simulator's own entry points, which kernelproof.sim.control calls. Those that answer in text,
// which lasts until the thread's next call, give records or the reason for a refusal.
#include "sim/abi/common/runtime.h"
#include "sim/ptx/parse/fatbin.h"

namespace kernelproof::sim::abi {
namespace {

template <class Make>
const char* answer(Make make) {
  thread_local std::string reply;
  Machine& machine = runtime().machine;
  const std::lock_guard lock(machine.mutex);
  try {
    reply = make(machine);
  } catch (const Error& error) {
    reply = error.what();
  }
  return reply.c_str();
}

// Work that was issued earlier runs first, so the change takes its place in program order.
template <class Change>
const char* change_range(uint64_t address, uint64_t bytes, Change change) {
  return answer([&](Machine& machine) {
    if (const Allocation* owner = machine.memory.find(address)) {
      machine.streams.drain(owner->device);
    }
    Allocation* allocation = machine.memory.resolve(address, bytes);
    require(allocation && allocation->kind == MemoryKind::Device, Status::InvalidValue,
            "the address is not device memory");
    change(*allocation);
    return "";
  });
}

}  // namespace

// A line for each, with its name and its architecture.
KP_EXPORT const char* kernelproof_sim_chips() {
  thread_local std::string lines;
  lines.clear();
  for (const Chip& chip : kChips) lines += text({chip.name, " ", chip.arch, "\n"});
  return lines.c_str();
}

KP_EXPORT uint32_t kernelproof_sim_capability_needed(const char* images, size_t bytes) {
  return ptx::capability_needed_by({images, bytes});
}

KP_EXPORT const char* kernelproof_sim_take_findings() {
  return answer([](Machine& machine) { return machine.journal.take_findings(); });
}

KP_EXPORT const char* kernelproof_sim_take_launches(uint64_t with_sites) {
  return answer([=](Machine& machine) { return machine.journal.take_launches(with_sites); });
}

KP_EXPORT const char* kernelproof_sim_forbid(uint64_t address, uint64_t bytes) {
  return change_range(address, bytes,
                      [&](Allocation& in) { in.forbid({address, address + bytes}); });
}

KP_EXPORT const char* kernelproof_sim_mark_uninitialised(uint64_t address, uint64_t bytes) {
  return change_range(address, bytes,
                      [&](Allocation& in) { in.set_uninitialised(address, bytes); });
}

// After someone else's call: runs what is pending, and forgets every failure, so that the next call
// is not blamed for it.
KP_EXPORT Status kernelproof_sim_settle() {
  return call([&](Runtime& cuda) {
    cuda.drain_all_devices();
    for (int device = 0; device < cuda.machine.devices; ++device) cuda.machine.revive(device);
    thread().last_error = Status::Success;
  });
}

}  // namespace kernelproof::sim::abi
