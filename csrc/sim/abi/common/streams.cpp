// Streams and events.
#include <algorithm>

#include "sim/abi/common/nodes.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

constexpr unsigned kNonBlocking = 1;
constexpr unsigned kDisableTiming = 2, kEventFlags = 7;
constexpr int kHighestPriority = -5;

void require_ready(bool ready) { require(ready, Status::NotReady, "the work has not finished"); }

// With the flag for it, an event that a graph records or awaits is one that is seen outside it.
Status use_event(NodeKind kind, void* handle, void* event, bool is_external) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    Node node{kind};
    node.event = cuda.events[event];
    if (is_external && stream.capture) return cuda.enqueue(stream, std::move(node));
    kind == NodeKind::Wait ? cuda.machine.streams.wait(stream, *node.event)
                           : cuda.machine.streams.record(*node.event, stream);
  });
}

}  // namespace

Node node_for(Runtime& cuda, const HostParameters& callback) {
  require(callback.function, Status::InvalidValue, "the function is null");
  const Work run = [=] { callback.function(callback.data); };
  return {NodeKind::Host, {JobKind::Callback, "a callback", run, cuda.origin(), true}, callback};
}

KP_EXPORT Status cudaStreamCreateWithPriority(void** handle, unsigned flags, int priority) {
  return call([&](Runtime& cuda) {
    require(handle && flags <= kNonBlocking, Status::InvalidValue, "the arguments are not valid");
    Stream& stream = cuda.machine.streams.create(cuda.device(), flags != kNonBlocking);
    stream.priority = std::clamp(priority, kHighestPriority, 0);
    *handle = cuda.streams.add(&stream);
  });
}

KP_EXPORT Status cudaStreamCreateWithFlags(void** stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

KP_EXPORT Status cudaStreamCreate(void** stream) { return cudaStreamCreateWithFlags(stream, 0); }

KP_EXPORT Status cudaStreamDestroy(void* stream) {
  return call([&](Runtime& cuda) {
    cuda.machine.streams.destroy(*cuda.streams[stream]);
    cuda.streams.remove(stream);
  });
}

KP_EXPORT Status cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  if (lowest) *lowest = 0;
  if (highest) *highest = kHighestPriority;
  return Status::Success;
}

KP_EXPORT Status cudaStreamGetPriority(void* stream, int* priority) {
  return call([&](Runtime& cuda) { out(priority) = cuda.stream(stream).priority; });
}

KP_EXPORT Status cudaStreamGetFlags(void* stream, unsigned* flags) {
  return call([&](Runtime& cuda) { out(flags) = cuda.stream(stream).blocking ? 0 : kNonBlocking; });
}

KP_EXPORT Status cudaStreamGetDevice(void* stream, int* device) {
  return call([&](Runtime& cuda) { out(device) = cuda.stream(stream).device; });
}

KP_EXPORT Status cudaStreamGetId(void* handle, uint64_t* id) {
  return call([&](Runtime& cuda) {
    const Stream& stream = cuda.stream(handle);
    out(id) = stream.device + 1;
    for (const auto& [known_handle, known] : cuda.streams) {
      if (known == &stream) *id = address_of(known_handle);
    }
  });
}

KP_EXPORT Status cudaStreamSynchronize(void* stream) {
  return call([&](Runtime& cuda) { cuda.synchronize(cuda.stream(stream)); });
}

KP_EXPORT Status cudaStreamQuery(void* handle) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    require_ready(cuda.machine.streams.query(stream));
    cuda.machine.check_alive(stream.device);
  });
}

KP_EXPORT Status cudaStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return use_event(NodeKind::Wait, stream, event, flags);
}

KP_EXPORT Status cudaLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  return call([&](Runtime& cuda) {
    cuda.enqueue(cuda.stream(stream), node_for(cuda, HostParameters{function, data}));
  });
}

KP_EXPORT Status cudaStreamAddCallback(void* handle, void (*callback)(void*, Status, void*),
                                       void* data, unsigned flags) {
  return call([&](Runtime& cuda) {
    require(callback && !flags, Status::InvalidValue, "the arguments are not valid");
    Stream& stream = cuda.stream(handle);
    require(!stream.capture, Status::StreamCaptureUnsupported, "a graph cannot hold a callback");
    const Work run = [=, &cuda, device = stream.device] {
      callback(handle, call([&](Runtime&) { cuda.machine.check_alive(device); }), data);
    };
    cuda.enqueue(stream,
                 {NodeKind::Host, {JobKind::Callback, "a callback", run, cuda.origin(), true}});
  });
}

KP_EXPORT Status cudaEventCreateWithFlags(void** event, unsigned flags) {
  return call([&](Runtime& cuda) {
    require(event && flags <= kEventFlags, Status::InvalidValue, "the arguments are not valid");
    *event =
        cuda.events.add(std::make_shared<Event>(Event{cuda.device(), !(flags & kDisableTiming)}));
  });
}

KP_EXPORT Status cudaEventCreate(void** event) { return cudaEventCreateWithFlags(event, 0); }

KP_EXPORT Status cudaEventDestroy(void* event) {
  return call([&](Runtime& cuda) { cuda.events.remove(event); });
}

KP_EXPORT Status cudaEventRecord(void* event, void* stream) {
  return use_event(NodeKind::Record, stream, event, false);
}

KP_EXPORT Status cudaEventRecordWithFlags(void* event, void* stream, unsigned flags) {
  return use_event(NodeKind::Record, stream, event, flags);
}

KP_EXPORT Status cudaEventSynchronize(void* event) {
  return call([&](Runtime& cuda) {
    cuda.machine.streams.synchronize(*cuda.events[event]);
    cuda.machine.check_alive(cuda.events[event]->device);
  });
}

KP_EXPORT Status cudaEventQuery(void* event) {
  return call([&](Runtime& cuda) {
    require_ready(cuda.machine.streams.query(*cuda.events[event]));
    cuda.machine.check_alive(cuda.events[event]->device);
  });
}

// The simulator knows no timing. Benchmarks divide by this, and repeat until they have spent some
// milliseconds, so a whole second ends them at once.
KP_EXPORT Status cudaEventElapsedTime(float* milliseconds, void* start, void* end) {
  return call([&](Runtime& cuda) {
    for (const Event* event : {cuda.events[start].get(), cuda.events[end].get()}) {
      require(event->timed && event->task, Status::InvalidResourceHandle,
              "the event has timing disabled, or was never recorded");
      require_ready(cuda.machine.streams.query(*event));
    }
    out(milliseconds) = 1000;
    cuda.machine.journal.add_note(
        "events were timed: each interval reads 1000 ms, which is no measurement");
  });
}

KP_EXPORT Status cudaEventElapsedTime_v2(float* milliseconds, void* start, void* end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

KP_PER_THREAD(cudaStreamGetPriority, _ptsz);
KP_PER_THREAD(cudaStreamGetFlags, _ptsz);
KP_PER_THREAD(cudaStreamGetDevice, _ptsz);
KP_PER_THREAD(cudaStreamSynchronize, _ptsz);
KP_PER_THREAD(cudaStreamGetId, _ptsz);
KP_PER_THREAD(cudaStreamAddCallback, _ptsz);
KP_PER_THREAD(cudaStreamQuery, _ptsz);
KP_PER_THREAD(cudaStreamWaitEvent, _ptsz);
KP_PER_THREAD(cudaLaunchHostFunc, _ptsz);
KP_PER_THREAD(cudaEventRecord, _ptsz);
KP_PER_THREAD(cudaEventRecordWithFlags, _ptsz);

KP_DRIVER(cudaStreamCreateWithFlags, cuStreamCreate);
KP_DRIVER(cudaStreamCreateWithPriority, cuStreamCreateWithPriority);
KP_DRIVER(cudaStreamDestroy, cuStreamDestroy_v2);
KP_DRIVER(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange);
KP_DRIVER(cudaEventCreateWithFlags, cuEventCreate);
KP_DRIVER(cudaEventDestroy, cuEventDestroy_v2);
KP_DRIVER(cudaEventSynchronize, cuEventSynchronize);
KP_DRIVER(cudaEventQuery, cuEventQuery);
KP_DRIVER(cudaEventElapsedTime, cuEventElapsedTime);
KP_DRIVER(cudaEventElapsedTime, cuEventElapsedTime_v2);
KP_DRIVER_PER_THREAD(cudaStreamGetPriority, cuStreamGetPriority, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamGetFlags, cuStreamGetFlags, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamGetDevice, cuStreamGetDevice, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamSynchronize, cuStreamSynchronize, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamGetId, cuStreamGetId, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamAddCallback, cuStreamAddCallback, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamQuery, cuStreamQuery, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamWaitEvent, cuStreamWaitEvent, _ptsz);
KP_DRIVER_PER_THREAD(cudaLaunchHostFunc, cuLaunchHostFunc, _ptsz);
KP_DRIVER_PER_THREAD(cudaEventRecord, cuEventRecord, _ptsz);
KP_DRIVER_PER_THREAD(cudaEventRecordWithFlags, cuEventRecordWithFlags, _ptsz);

}  // namespace kernelproof::sim::abi
