#include "sim/runtime/api/runtime.h"

#include <cstdio>
#include <cstdlib>

namespace kernelproof::sim {

Machine& the_machine() { return api::runtime().machine; }

namespace api {
namespace {

constexpr uint64_t kLegacyStream = 1, kPerThreadStream = 2;

Status remember(const Error& error) {
  if (error.status == Status::NotReady) return error.status;  // an answer, not a failure
  runtime().machine.journal.add_refusal(error.what());
  thread().latest = error;
  return thread().last_error = error.status;
}

}  // namespace

// Neither is ever destroyed: programs call the runtime from their own destructors.
Runtime& runtime() {
  static Runtime& only = *new Runtime;
  return only;
}

ThreadState& thread() {
  thread_local ThreadState& own = *new ThreadState;
  return own;
}

Status guarded_call(void (*invoke)(void*, Runtime&), void* body) noexcept {
  const std::lock_guard lock(runtime().machine.mutex);
  try {
    invoke(body, runtime());
    return Status::Success;
  } catch (const Error& error) {
    return remember(error);
  } catch (const std::bad_alloc&) {
    return remember({Status::MemoryAllocation, "the host is out of memory"});
  }
}

void lacks(const std::string& what) {
  const std::string detail = "the simulator lacks " + what;
  runtime().machine.mutex.lock();
  runtime().machine.journal.add(Finding{FindingKind::Unsupported, detail});
  std::fflush(nullptr);
  std::fprintf(stderr, "kernelproof: %s\n", detail.c_str());
  std::_Exit(2);
}

int Runtime::device() {
  machine.check_device(thread().device);
  machine.check_alive(thread().device);
  devices_with_context.insert(thread().device);
  return thread().device;
}

Stream& Runtime::stream(void* handle) {
  uint64_t number = address_of(handle);
  if (number == 0) number = thread().defaults_to_own_stream ? kPerThreadStream : kLegacyStream;
  if (number == kLegacyStream) return machine.streams.legacy(device());
  if (number == kPerThreadStream) {
    void*& own = thread().own_streams[device()];
    if (!streams.has(own)) own = streams.add(&machine.streams.create(device(), true));
    handle = own;
  }
  Stream& found = *streams[handle];
  machine.check_alive(found.device);
  return found;
}

void Runtime::synchronize(Stream& stream) {
  machine.streams.synchronize(stream);
  machine.check_alive(stream.device);
}

void Runtime::drain_all_devices() {
  for (int device = 0; device < machine.devices; ++device) machine.streams.drain(device);
}

void KernelWork::operator()() const {
  run();
  runtime().machine.journal.add_ran(name);
}

void Runtime::note_queued(const Stream& stream, const Work& work) {
  const KernelWork* kernel = work.target<KernelWork>();
  if (kernel && !stream.capture) machine.journal.add_queued(kernel->name);
}

Kernel& Runtime::kernel(const void* handle) {
  const auto found = kernels.find(handle);
  require(found != kernels.end(), Status::InvalidDeviceFunction, "the function is not a kernel");
  return *found->second;
}

AddressRange Runtime::variable(const void* handle) {
  const auto found = variables.find(handle);
  require(found != variables.end(), Status::InvalidSymbol, "the symbol is not a device variable");
  return found->second.library->variable(machine, device(), found->second.name);
}

}  // namespace api
}  // namespace kernelproof::sim
