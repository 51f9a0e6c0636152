// Capturing a stream's work as a graph, and launching graphs.
#include "sim/abi/common/calls.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

struct UpdateResult {
  enum { Success = 0, TopologyChanged = 2 } outcome;
  void* nodes[2];
};

struct InstantiateParameters {
  uint64_t flags;
  void *upload_stream, *failed_node;
  int outcome;
};

// It is destroyed once neither the program nor a graph refers to it.
struct UserObject {
  std::weak_ptr<void> object;
  std::vector<std::shared_ptr<void>> references;  // the program's own
};

Handles<UserObject>& user_objects() {
  static auto& all = *new Handles<UserObject>("the user object does not exist");
  return all;
}

void drop_references(void* handle, unsigned count) {
  auto& references = user_objects()[handle].references;
  require(count <= references.size(), Status::InvalidValue, "there are not so many references");
  references.resize(references.size() - count);
}

CaptureMode mode_numbered(int mode) {
  require(mode >= 0 && mode <= int(CaptureMode::Relaxed), Status::InvalidValue,
          "there is no such capture mode");
  return CaptureMode(mode);
}

// Later changes to the graph do not reach it.
std::shared_ptr<Graph> snapshot_of(const Graph& graph) {
  graph.in_order();
  const auto snapshot = std::make_shared<Graph>(graph);
  for (auto& entry : snapshot->nodes) {
    if (entry.second.child) entry.second.child = snapshot_of(*entry.second.child);
  }
  return snapshot;
}

}  // namespace

KP_EXPORT Status cudaStreamBeginCapture(void* stream, int mode) {
  return call([&](Runtime& cuda) {
    const auto graph = std::make_shared<Graph>();
    Stream& captured = cuda.stream(stream);
    cuda.machine.streams.begin_capture(captured, mode_numbered(mode), graph, nullptr);
    captured.capture->graph_handle = cuda.graphs.add(graph);
    captured.capture->allocations_before = cuda.machine.memory.allocations();
  });
}

KP_EXPORT Status cudaStreamBeginCaptureToGraph(void* stream, void* graph, const NodeHandle* after,
                                               const void*, size_t count, int mode) {
  return call([&](Runtime& cuda) {
    Stream& captured = cuda.stream(stream);
    for (size_t index = 0; index < count; ++index) (*cuda.graphs[graph])[given(after + index)];
    cuda.machine.streams.begin_capture(captured, mode_numbered(mode), cuda.graphs[graph], graph);
    captured.frontier.assign(after, after + count);
  });
}

KP_EXPORT Status cudaStreamEndCapture(void* handle, void** graph) {
  return call([&](Runtime& cuda) {
    out(graph) = nullptr;
    Stream& stream = cuda.stream(handle);
    const std::shared_ptr<Capture> capture = stream.capture;
    try {
      cuda.machine.streams.end_capture(stream);
    } catch (const Error&) {
      if (capture && capture->ended) cuda.graphs.remove(capture->graph_handle);
      throw;
    }
    *graph = capture->graph_handle;
  });
}

KP_EXPORT Status cudaStreamGetCaptureInfo_v3(void* handle, int* status, uint64_t* id, void** graph,
                                             const NodeHandle** frontier, const void** edge_data,
                                             size_t* count) {
  enum { kNone, kActive, kInvalidated };
  return call([&](Runtime& cuda) {
    const Stream& stream = cuda.stream(handle);
    cuda.machine.streams.check_implicit_capture(stream, false);
    out(status) = !stream.capture ? kNone : stream.capture->invalidated ? kInvalidated : kActive;
    if (!stream.capture) return;
    if (id) *id = stream.capture->id;
    if (graph) *graph = stream.capture->graph_handle;
    if (frontier) *frontier = stream.frontier.data();
    if (edge_data) *edge_data = nullptr;
    if (count) *count = stream.frontier.size();
  });
}

KP_EXPORT Status cudaStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id, void** graph,
                                             const NodeHandle** frontier, size_t* count) {
  return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, frontier, nullptr, count);
}

KP_EXPORT Status cudaStreamIsCapturing(void* stream, int* status) {
  return cudaStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

KP_EXPORT Status cudaStreamUpdateCaptureDependencies_v2(void* handle, const NodeHandle* nodes,
                                                        const void*, size_t count,
                                                        unsigned replaces) {
  return call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    require(bool(stream.capture), Status::IllegalState, "the stream is not being captured");
    std::set<NodeHandle> frontier;
    if (!replaces) frontier.insert(stream.frontier.begin(), stream.frontier.end());
    for (size_t index = 0; index < count; ++index) {
      (*stream.capture->graph)[given(nodes + index)];
      frontier.insert(nodes[index]);
    }
    stream.frontier.assign(frontier.begin(), frontier.end());
  });
}

KP_EXPORT Status cudaThreadExchangeStreamCaptureMode(int* mode) {
  return call([&](Runtime&) {
    *mode = int(std::exchange(thread().capture_mode, mode_numbered(out(mode))));
  });
}

KP_EXPORT Status cudaGraphCreate(void** graph, unsigned) {
  return call([&](Runtime& cuda) { out(graph) = cuda.graphs.add(std::make_shared<Graph>()); });
}

KP_EXPORT Status cudaGraphClone(void** clone, void* graph) {
  return call([&](Runtime& cuda) { out(clone) = cuda.graphs.add(cuda.graphs[graph]->clone()); });
}

// The flags concern priorities, launches from the device and when memory is freed.
KP_EXPORT Status cudaGraphInstantiate(void** executable, void* graph, uint64_t) {
  return call([&](Runtime& cuda) {
    out(executable) = cuda.executables.add(snapshot_of(*cuda.graphs[graph]));
  });
}

KP_EXPORT Status cudaGraphInstantiateWithFlags(void** executable, void* graph, uint64_t flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

KP_EXPORT Status cudaGraphInstantiateWithParams(void** executable, void* graph,
                                                InstantiateParameters* parameters) {
  const Status status = cudaGraphInstantiate(executable, graph, 0);
  if (parameters)
    parameters->failed_node = nullptr, parameters->outcome = status != Status::Success;
  return status;
}

KP_EXPORT Status cudaGraphLaunch(void* executable, void* handle) {
  return launching_call([&](Runtime& cuda) {
    Stream& stream = cuda.stream(handle);
    const std::shared_ptr<Graph> graph = cuda.executables[executable];
    Node node{NodeKind::Child};
    node.child = stream.capture ? snapshot_of(*graph) : graph;
    cuda.enqueue(stream, std::move(node));
  });
}

KP_EXPORT Status cudaGraphExecUpdate(void* executable, void* graph, UpdateResult* result) {
  return call([&](Runtime& cuda) {
    Graph& old = *cuda.executables[executable];
    const std::shared_ptr<Graph> fresh = snapshot_of(*cuda.graphs[graph]);
    const bool fits = old.has_shape_of(*fresh);
    out(result) = {fits ? UpdateResult::Success : UpdateResult::TopologyChanged};
    require(fits, Status::GraphExecUpdateFailure, "the graphs differ in their nodes or edges");
    auto replacement = fresh->nodes.begin();
    for (auto& [handle, node] : old.nodes) {
      replacement->second.after = node.after, replacement->second.enabled = node.enabled;
      node = (replacement++)->second;
    }
    old.possessions = fresh->possessions;
  });
}

KP_EXPORT Status cudaGraphDestroy(void* graph) {
  return call([&](Runtime& cuda) { cuda.graphs.remove(graph); });
}

KP_EXPORT Status cudaGraphExecDestroy(void* executable) {
  return call([&](Runtime& cuda) { cuda.executables.remove(executable); });
}

KP_EXPORT Status cudaUserObjectCreate(void** handle, void* object, void (*destroy)(void*),
                                      unsigned references, unsigned) {
  return call([&](Runtime&) {
    require(handle && destroy && references, Status::InvalidValue, "the arguments are not valid");
    const std::shared_ptr<void> owner(object, destroy);
    *handle = user_objects().add({owner, {references, owner}});
  });
}

KP_EXPORT Status cudaUserObjectRetain(void* handle, unsigned count) {
  return call([&](Runtime&) {
    UserObject& user = user_objects()[handle];
    user.references.insert(user.references.end(), count, user.object.lock());
  });
}

KP_EXPORT Status cudaUserObjectRelease(void* handle, unsigned count) {
  return call([&](Runtime&) { drop_references(handle, count); });
}

KP_EXPORT Status cudaGraphRetainUserObject(void* graph, void* handle, unsigned count,
                                           unsigned moves) {
  return call([&](Runtime& cuda) {
    auto& possessions = cuda.graphs[graph]->possessions;
    possessions.insert(possessions.end(), count, user_objects()[handle].object.lock());
    if (moves) drop_references(handle, count);
  });
}

KP_PER_THREAD(cudaStreamBeginCapture, _ptsz);
KP_PER_THREAD(cudaStreamBeginCaptureToGraph, _ptsz);
KP_PER_THREAD(cudaStreamEndCapture, _ptsz);
KP_PER_THREAD(cudaStreamIsCapturing, _ptsz);
KP_PER_THREAD(cudaStreamGetCaptureInfo_v2, _ptsz);
KP_PER_THREAD(cudaStreamGetCaptureInfo_v3, _ptsz);
KP_PER_THREAD(cudaStreamUpdateCaptureDependencies_v2, _ptsz);
KP_PER_THREAD(cudaGraphInstantiateWithParams, _ptsz);
KP_PER_THREAD(cudaGraphLaunch, _ptsz);

KP_DRIVER_PER_THREAD(cudaStreamBeginCapture, cuStreamBeginCapture_v2, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamEndCapture, cuStreamEndCapture, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamIsCapturing, cuStreamIsCapturing, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v3, _ptsz);
KP_DRIVER_PER_THREAD(cudaStreamUpdateCaptureDependencies_v2, cuStreamUpdateCaptureDependencies_v2,
                     _ptsz);
KP_DRIVER_PER_THREAD(cudaGraphInstantiateWithParams, cuGraphInstantiateWithParams, _ptsz);
KP_DRIVER_PER_THREAD(cudaGraphLaunch, cuGraphLaunch, _ptsz);
KP_DRIVER(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode);
KP_DRIVER(cudaGraphCreate, cuGraphCreate);
KP_DRIVER(cudaGraphClone, cuGraphClone);
KP_DRIVER(cudaGraphInstantiate, cuGraphInstantiateWithFlags);
KP_DRIVER(cudaGraphExecUpdate, cuGraphExecUpdate_v2);
KP_DRIVER(cudaGraphDestroy, cuGraphDestroy);
KP_DRIVER(cudaGraphExecDestroy, cuGraphExecDestroy);
KP_DRIVER(cudaUserObjectCreate, cuUserObjectCreate);
KP_DRIVER(cudaUserObjectRetain, cuUserObjectRetain);
KP_DRIVER(cudaUserObjectRelease, cuUserObjectRelease);
KP_DRIVER(cudaGraphRetainUserObject, cuGraphRetainUserObject);

}  // namespace kernelproof::sim::abi
