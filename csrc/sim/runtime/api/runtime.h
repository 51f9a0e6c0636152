// The state behind a stand-in, and the frame around each of its calls. The calls in this folder
// bear CUDA's names. HIP mirrors them, so its stand-in exports the same code under its own.
#pragma once

#include <memory>
#include <set>

#include "sim/machine/handles.h"
#include "sim/machine/text.h"
#include "sim/runtime/api/vendor.h"
#include "sim/runtime/control.h"

namespace kernelproof::sim::api {

struct ThreadState {
  int device = 0;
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

// The work of a launch, which can be told from the other work in a graph.
struct KernelWork {
  void operator()() const;

  std::string name;
  Work run;
};

struct Runtime {
  // The calling thread's device. Throws if a kernel has failed it.
  int device();
  // Also takes the null stream, cudaStreamLegacy and cudaStreamPerThread.
  Stream& stream(void* handle);
  void synchronize(Stream& stream);
  void drain_all_devices();
  // Tells the journal of a kernel that the stream now has to run.
  void note_queued(const Stream& stream, const Work& work);
  // For calls that a graph would not replay.
  void refuse_during_capture() { machine.streams.refuse_during_capture(thread().capture_mode); }

  Kernel& kernel(const void* handle);
  AddressRange variable(const void* handle);

  Machine machine{device_model()};
  std::set<int> devices_with_context;  // those that were selected or used since their last reset
  Handles<Stream*> streams{"the stream does not exist"};
  Handles<Event> events{"the event does not exist"};
  Handles<Graph> graphs{"the graph does not exist"};
  Handles<Graph> executables{"the executable graph does not exist"};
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

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }
inline void* pointer_to(uint64_t address) { return reinterpret_cast<void*>(address); }

// For the stand-ins' own calls to build on.
KP_EXPORT Status cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments,
                                  size_t shared, void* stream);
KP_EXPORT Status cudaMallocAsync(void** pointer, size_t bytes, void* stream);

// Files a finding that names what the simulator lacks, and ends the process: a program that did
// not look at the status would otherwise go on as if the call had worked.
[[noreturn]] void lacks(const std::string& what);

}  // namespace kernelproof::sim::api
