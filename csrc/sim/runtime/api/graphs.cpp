// Capturing a stream's work as a graph, and replaying it.
#include "sim/runtime/api/per_thread.h"

namespace kernelproof::sim::api {
namespace {

CaptureMode mode_numbered(int mode) {
  require(mode >= 0 && mode <= int(CaptureMode::Relaxed), Status::InvalidValue,
          "there is no such capture mode");
  return CaptureMode(mode);
}

}  // namespace

KP_EXPORT Status cudaStreamBeginCapture(void* stream, int mode) {
  return call([&](Runtime& cuda) {
    cuda.machine.streams.begin_capture(cuda.stream(stream), mode_numbered(mode));
  });
}

KP_EXPORT Status cudaStreamEndCapture(void* stream, void** graph) {
  return call([&](Runtime& cuda) {
    out(graph) = nullptr;
    *graph = cuda.graphs.add(cuda.machine.streams.end_capture(cuda.stream(stream)));
  });
}

KP_EXPORT Status cudaStreamIsCapturing(void* handle, int* status) {
  enum { kNone, kActive, kInvalidated };
  return call([&](Runtime& cuda) {
    const Stream& stream = cuda.stream(handle);
    cuda.machine.streams.check_implicit_capture(stream, false);
    out(status) = !stream.capture ? kNone : stream.capture->invalidated ? kInvalidated : kActive;
  });
}

KP_EXPORT Status cudaThreadExchangeStreamCaptureMode(int* mode) {
  return call([&](Runtime&) {
    *mode = int(std::exchange(thread().capture_mode, mode_numbered(out(mode))));
  });
}

// The flags concern allocation nodes and launches from the device, which a graph here cannot hold.
KP_EXPORT Status cudaGraphInstantiate(void** executable, void* graph, uint64_t) {
  return call([&](Runtime& cuda) { out(executable) = cuda.executables.add(cuda.graphs[graph]); });
}

KP_EXPORT Status cudaGraphInstantiateWithFlags(void** executable, void* graph, uint64_t flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

KP_EXPORT Status cudaGraphLaunch(void* executable, void* stream) {
  return call([&](Runtime& cuda) {
    cuda.machine.streams.launch(cuda.executables[executable], cuda.stream(stream));
  });
}

KP_EXPORT Status cudaGraphGetNodes(void* graph, void** nodes, size_t* count) {
  if (nodes) lacks("the nodes of a graph; cudaGraphGetNodes only counts them");
  return call([&](Runtime& cuda) { out(count) = cuda.graphs[graph]->size(); });
}

KP_EXPORT Status cudaGraphDestroy(void* graph) {
  return call([&](Runtime& cuda) { cuda.graphs.remove(graph); });
}

KP_EXPORT Status cudaGraphExecDestroy(void* executable) {
  return call([&](Runtime& cuda) { cuda.executables.remove(executable); });
}

KP_PER_THREAD(cudaStreamBeginCapture, _ptsz);
KP_PER_THREAD(cudaStreamEndCapture, _ptsz);
KP_PER_THREAD(cudaStreamIsCapturing, _ptsz);
KP_PER_THREAD(cudaGraphLaunch, _ptsz);

}  // namespace kernelproof::sim::api
