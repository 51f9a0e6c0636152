// The simulator's own entry points, which kernelproof.sim.control calls. Each returns text that
// lasts until the thread's next call: records, or the reason for a refusal (empty if none).
#include "sim/runtime/control.h"

namespace kernelproof::sim {
namespace {

template <class Make>
const char* answer(Make make) {
  thread_local std::string reply;
  Machine& machine = the_machine();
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

}  // namespace kernelproof::sim
