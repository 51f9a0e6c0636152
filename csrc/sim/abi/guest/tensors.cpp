// The allocator of torch and CuPy. Each tensor is an allocation of its own, with the lifetime that
// the caching allocator promises: freeing waits for nothing, and work that was issued before may go
// on.
#include <stdexcept>

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {
namespace {

constexpr uint64_t kBlockBytes = 512;  // the caching allocator rounds sizes up to this
constexpr size_t kMostReusable = 4096;

struct Tensors {
  struct Tensor {
    std::shared_ptr<void> owner;  // a graph shares that of a tensor made during its capture
    uint64_t bytes;
    bool is_recorded = false;  // record_stream has been told of other streams
  };
  struct Usage {
    uint64_t now = 0, peak = 0;
  };
  using Bin = std::pair<Timeline, uint64_t>;  // a stream, and a size in blocks

  std::map<uint64_t, Tensor> live;
  std::map<int, Usage> usage;
  // Freed while other streams had work. The allocator would give them to the bin's next tensor.
  std::map<Bin, AddressRange> reusable;
};

Tensors& tensors() {
  static auto& all = *new Tensors;
  return all;
}

uint64_t blocks_in(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes; }

// Unlike the runtime's own calls, these go on after a kernel has failed the device.
Stream* stream_on(Runtime& cuda, int device, void* handle) {
  if (address_of(handle) <= 1) return &cuda.machine.streams.legacy(device);
  return cuda.streams.has(handle) ? cuda.streams[handle] : nullptr;
}

// The new tensor gets an address of its own, but is checked as if it were written over the old one.
void reuse(Runtime& cuda, Stream& stream, uint64_t bytes) {
  auto old = tensors().reusable.extract({stream.timeline, blocks_in(bytes)});
  if (!old || !cuda.machine.agenda.has_pending_beside(stream.timeline)) return;
  const Work overwrite = [&memory = cuda.machine.memory, range = old.mapped()] {
    if (memory.footprint) memory.footprint->add(Use::Write, range.begin, range.end - range.begin);
  };
  const char* name = "a new tensor, in the place of one that was freed without record_stream,";
  cuda.machine.streams.enqueue(
      stream, {NodeKind::Empty, {JobKind::Upkeep, name, overwrite, cuda.origin()}});
}

}  // namespace

// torch looks for no null pointer, but turns an exception into one of Python's.
KP_EXPORT void* kernelproof_sim_allocate_tensor(size_t bytes, int device, void* handle) {
  if (!bytes) return nullptr;
  Runtime& cuda = runtime();
  const std::lock_guard lock(cuda.machine.mutex);
  uint64_t address;
  try {
    cuda.machine.check_device(device);
    address = cuda.allocate(device, MemoryKind::Device, bytes);
  } catch (const Error& error) {
    throw std::runtime_error(text({"CUDA out of memory. Tried to allocate ", bytes,
                                   " bytes on the simulator: ", error.what()}));
  }
  const std::shared_ptr<void> owner(nullptr,
                                    [&cuda, address](void*) { cuda.machine.retire(address); });
  cuda.machine.memory.has_tensors = true;
  tensors().live[address] = {owner, bytes};
  Tensors::Usage& usage = tensors().usage[device];
  usage.peak = std::max(usage.peak, usage.now += blocks_in(bytes) * kBlockBytes);

  if (Stream* stream = stream_on(cuda, device, handle); stream && stream->capture) {
    stream->capture->graph->possessions.push_back(owner);
  } else if (stream) {
    const Status before = thread().last_error;
    call([&](Runtime&) { reuse(cuda, *stream, bytes); });
    thread().last_error = before;
  }
  return pointer_to(address);
}

KP_EXPORT void* kernelproof_sim_try_to_allocate(size_t bytes, int device, void* handle) try {
  return kernelproof_sim_allocate_tensor(bytes, device, handle);
} catch (const std::exception&) {
  return nullptr;
}

KP_EXPORT void kernelproof_sim_free_tensor(void* pointer, size_t, int device, void* handle) {
  Runtime& cuda = runtime();
  const std::lock_guard lock(cuda.machine.mutex);
  const auto tensor = tensors().live.extract(address_of(pointer));
  if (!tensor) return;
  const uint64_t bytes = tensor.mapped().bytes;
  tensors().usage[device].now -= blocks_in(bytes) * kBlockBytes;
  const Stream* stream = stream_on(cuda, device, handle);
  if (!stream || tensor.mapped().is_recorded || tensor.mapped().owner.use_count() > 1 ||
      !cuda.machine.agenda.has_pending_beside(stream->timeline)) {
    return;
  }
  if (tensors().reusable.size() == kMostReusable) tensors().reusable.clear();
  tensors().reusable[{stream->timeline, blocks_in(bytes)}] = {tensor.key(), tensor.key() + bytes};
}

KP_EXPORT void kernelproof_sim_record_stream(void* pointer, void*) {
  const std::lock_guard lock(runtime().machine.mutex);
  const auto found = tensors().live.find(address_of(pointer));
  if (found != tensors().live.end()) found->second.is_recorded = true;
}

// The bytes that tensors take now, and the most that they took since the last reset.
KP_EXPORT void kernelproof_sim_tensor_bytes(int device, bool reset, uint64_t* now_and_peak) {
  const std::lock_guard lock(runtime().machine.mutex);
  Tensors::Usage& usage = tensors().usage[device];
  if (reset) usage.peak = usage.now;
  now_and_peak[0] = usage.now, now_and_peak[1] = usage.peak;
}

}  // namespace kernelproof::sim::abi
