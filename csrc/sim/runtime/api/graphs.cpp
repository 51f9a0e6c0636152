// Capturing a stream's work as a graph, and replaying it.
#include "sim/runtime/api/per_thread.h"

namespace kernelproof::sim::api {
namespace {

struct UpdateResult {
  enum { Success = 0, TopologyChanged = 2 } outcome;
  void* nodes[2];
};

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

// The arguments after the graph differ between versions of CUDA.
KP_EXPORT Status cudaStreamGetCaptureInfo(void* handle, int* status, uint64_t* id, void** graph) {
  if (graph) lacks("the graph of a capture that has not ended");
  const Status result = cudaStreamIsCapturing(handle, status);
  if (result != Status::Success || !*status || !id) return result;
  return call([&](Runtime& cuda) { *id = cuda.stream(handle).capture->id; });
}

KP_EXPORT Status cudaStreamGetCaptureInfo_v2(void* handle, int* status, uint64_t* id,
                                             void** graph) {
  return cudaStreamGetCaptureInfo(handle, status, id, graph);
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

KP_EXPORT Status cudaGraphLaunch(void* executable, void* handle) {
  return launching_call([&](Runtime& cuda) {
    const Graph& graph = cuda.executables[executable];
    Stream& stream = cuda.stream(handle);
    cuda.machine.streams.launch(graph, stream);
    for (const Work& node : *graph) cuda.note_queued(stream, node);
  });
}

// Only the number of nodes is compared, so some updates that hardware refuses succeed here.
KP_EXPORT Status cudaGraphExecUpdate(void* executable, void* graph, UpdateResult* result) {
  return call([&](Runtime& cuda) {
    const bool fits = cuda.executables[executable]->size() == cuda.graphs[graph]->size();
    out(result) = {fits ? UpdateResult::Success : UpdateResult::TopologyChanged};
    require(fits, Status::GraphExecUpdateFailure, "the graphs differ in their number of nodes");
    cuda.executables[executable] = cuda.graphs[graph];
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
KP_PER_THREAD(cudaStreamGetCaptureInfo, _ptsz);
KP_PER_THREAD(cudaStreamGetCaptureInfo_v2, _ptsz);
KP_PER_THREAD(cudaGraphLaunch, _ptsz);

}  // namespace kernelproof::sim::api
