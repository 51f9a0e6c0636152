#include "sim/abi/common/runtime.h"

#include <pthread.h>

#include <cstdlib>

#include "sim/machine/setting.h"

namespace kernelproof::sim::abi {
namespace {

// A machine that no program's calls reach. Its callers take turns, and so share one thread's state.
struct PrivateRuntime {
  explicit PrivateRuntime(const char* chip) : runtime(chip) {
    thread.vendor = chip_named(chip)->vendor;
  }

  Runtime runtime;
  ThreadState thread;
};

std::atomic<Runtime*> shared_runtime{nullptr};
thread_local PrivateRuntime* in_private = nullptr;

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
  if (in_private) return in_private->runtime;
  static Runtime& only = *(shared_runtime = new Runtime(nullptr));
  [[maybe_unused]] static const int watches_forks =
      pthread_atfork(nullptr, nullptr, [] { only.machine.after_fork(); });
  return only;
}

ThreadState& thread() {
  if (in_private) return in_private->thread;
  thread_local ThreadState& own = *new ThreadState;
  return own;
}

// Any other call would count the process among those that use the simulator.
KP_EXPORT bool kernelproof_sim_is_in_use() { return shared_runtime; }

// For kernelproof.sim.launch: makes one call, whose arguments are integers or pointers, on the
// chip's private machine.
KP_EXPORT uint64_t kernelproof_sim_privately(const char* chip, void* function, const uint64_t* a) {
  static auto& all = *new std::map<std::string, PrivateRuntime>;
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  const Setting chosen(in_private, &all.try_emplace(chip, chip).first->second);
  lock.unlock();
  using W = uint64_t;
  return reinterpret_cast<W (*)(W, W, W, W, W, W)>(function)(a[0], a[1], a[2], a[3], a[4], a[5]);
}

Status guarded_call(void (*invoke)(void*, Runtime&), void* body) noexcept {
  const std::lock_guard lock(runtime().machine.mutex);
  Status status = Status::Success;
  try {
    invoke(body, runtime());
  } catch (const Error& error) {
    status = remember(error);
  } catch (const std::bad_alloc&) {
    status = remember({Status::MemoryAllocation, "the host is out of memory"});
  }
  runtime().machine.return_to_host();
  return status;
}

void lacks(const std::string& what) {
  const std::string detail = "the simulator lacks " + what;
  Finding finding{FindingKind::Unsupported, detail};
  finding.launched_from = runtime().origin().lines();
  runtime().machine.journal.add(finding);
  throw Error(Status::NotSupported, detail);
}

Status lacking_call(const char* name) {
  return call([&](Runtime&) { lacks(text({"the call ", name})); });
}

int Runtime::device() {
  machine.check_device(thread().device);
  machine.check_alive(thread().device);
  devices_with_context.insert(thread().device);
  thread().has_context = true;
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

void Runtime::enqueue(Stream& stream, Node node) {
  // At exit, this runs and checks the work that the program never waited for.
  if (!in_private) {
    [[maybe_unused]] static const int drains =
        std::atexit([] { call([](Runtime& cuda) { cuda.drain_all_devices(); }); });
  }
  machine.streams.enqueue(stream, std::move(node));
  machine.limit_backlog();
}

void Runtime::synchronize(Stream& stream) {
  machine.streams.synchronize(stream);
  machine.check_alive(stream.device);
}

void Runtime::drain_all_devices() {
  for (int device = 0; device < machine.devices; ++device) machine.streams.drain(device);
}

uint64_t Runtime::allocate(int device, MemoryKind kind, uint64_t bytes) {
  const uint64_t capacity = chip().model.memory_bytes;
  require(kind != MemoryKind::Device ||
              (bytes <= capacity && machine.memory.used(device) <= capacity - bytes),
          Status::MemoryAllocation, "the device is out of memory");
  return bytes ? machine.memory.allocate(kind, device, bytes) : 0;
}

Origin Runtime::origin() const {
  char line[1024];
  line[0] = 0;
  if (describe_origin) describe_origin(line, sizeof line);
  return Origin::here(line);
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

}  // namespace kernelproof::sim::abi
