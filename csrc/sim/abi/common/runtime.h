// The state behind every vendor's calls, and the frame around each of them. The calls in this
// folder bear the names of CUDA's runtime, which its driver and HIP mirror.
#pragma once

#include <memory>
#include <set>

#include "sim/abi/common/vendor.h"
#include "sim/machine/handles.h"
#include "sim/machine/text.h"

#define KP_EXPORT extern "C" __attribute__((visibility("default")))

namespace kernelproof::sim::abi {

struct ThreadState {
  int device = 0;
  bool has_context = false;  // as the driver sees it
  Vendor vendor = Vendor::Nvidia;
  Status last_error = Status::Success;
  Error latest{Status::Success, ""};  // outlives cudaGetLastError, for cudaGetErrorString
  CaptureMode capture_mode = CaptureMode::Global;
  std::map<int, void*> own_streams;  // cudaStreamPerThread, by device
  bool defaults_to_own_stream = false;
};

ThreadState& thread();

struct Symbol {
  std::shared_ptr<Library> library;
  std::string name;
  void** host_pointer = nullptr;  // through which the host reaches a managed variable
};

struct Runtime {
  explicit Runtime(const char* chip_name) : machine(chip_name) {}

  // Of the vendor whose call this is.
  const Chip& chip() const { return machine.chip(thread().vendor); }
  // The calling thread's device. Throws if a kernel has failed it.
  int device();
  // Also takes the null stream, cudaStreamLegacy and cudaStreamPerThread.
  Stream& stream(void* handle);
  void enqueue(Stream& stream, Node node);
  void synchronize(Stream& stream);
  void drain_all_devices();
  // For calls that a graph would not replay.
  void refuse_during_capture() { machine.streams.refuse_during_capture(thread().capture_mode); }
  uint64_t allocate(int device, MemoryKind kind, uint64_t bytes);
  // Where the program makes this call.
  Origin origin() const;

  Kernel& kernel(const void* handle);
  AddressRange variable(const void* handle);

  Machine machine;
  void (*describe_origin)(char* text, size_t room) = nullptr;
  std::set<int> devices_with_context;  // those that were selected or used since their last reset
  // What nodes allocate is there for every launch. With whether it is in use now.
  std::map<uint64_t, bool> graph_memory;
  std::set<uint64_t> pool_memory;  // what streams have allocated
  Handles<Stream*> streams{"the stream does not exist"};
  Handles<std::shared_ptr<Event>> events{"the event does not exist"};
  Handles<std::shared_ptr<Graph>> graphs{"the graph does not exist"};
  Handles<std::shared_ptr<Graph>> executables{"the executable graph does not exist"};
  Handles<std::shared_ptr<Library>> libraries{"the library is not loaded"};
  std::map<const void*, std::unique_ptr<Kernel>> kernels;  // by host function, or by handle
  std::map<const void*, Symbol> variables;                 // by host shadow
};

Runtime& runtime();

// Runs `body` under the machine's lock, and turns what it throws into the thread's last error.
Status guarded_call(void (*invoke)(void*, Runtime&), void* body) noexcept;

template <class Body>
Status call(Body body) noexcept {
  return guarded_call([](void* erased, Runtime& cuda) { (*static_cast<Body*>(erased))(cuda); },
                      &body);
}

// For a call that launches. No other error means that a kernel went unchecked.
template <class Body>
Status launching_call(Body body) noexcept {
  return call([&](Runtime& cuda) {
    try {
      body(cuda);
    } catch (const Error& error) {
      cuda.machine.journal.add_refused_launch(error.what());
      throw;
    }
  });
}

// Where a call puts a result.
template <class T>
T& out(T* pointer) {
  require(pointer, Status::InvalidValue, "the pointer for the result is null");
  return *pointer;
}

// Where a call finds its parameters.
template <class T>
const T& given(const T* pointer) {
  require(pointer, Status::InvalidValue, "the pointer to the parameters is null");
  return *pointer;
}

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

// Files a finding that names what the simulator lacks, as the program may not look at the status
// that this throws.
[[noreturn]] void lacks(const std::string& what);
Status lacking_call(const char* name);

}  // namespace kernelproof::sim::abi
