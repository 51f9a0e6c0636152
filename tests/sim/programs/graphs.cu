// Graphs, captured and built node by node: `graphs NAME` checks its own results.
#include <vector>

#include "streams.h"

template <class Work>
cudaGraph_t captured(cudaStream_t stream, Work work) {
  cudaGraph_t graph;
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work();
  OK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

SCENARIO(a_graph_replays_what_was_captured) {
  int* number = pinned_zero();
  const cudaStream_t stream = new_stream(), branch = new_stream();
  const auto with_digit = [&](int digit) {
    return captured(stream, [&] {
      append<<<1, 1, 0, stream>>>(number, digit);
      OK(cudaStreamWaitEvent(branch, recorded(stream)));
      append<<<1, 1, 0, branch>>>(number, 2);
      OK(cudaStreamWaitEvent(stream, recorded(branch)));
    });
  };
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, with_digit(1)));
  OK(cudaDeviceSynchronize());
  EXPECT(*number == 0);
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaGraphLaunch(executable, stream));
  cudaGraphExecUpdateResultInfo result;
  OK(cudaGraphExecUpdate(executable, with_digit(7), &result));
  FAILS(GraphExecUpdateFailure, cudaGraphExecUpdate(executable, captured(stream, [] {}), &result));
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*number == 121272);
}

SCENARIO(a_graph_may_hold_its_own_scratch) {
  int *number = pinned_zero(), *scratch;
  const cudaStream_t stream = new_stream();
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, captured(stream, [&] {
    OK(cudaMallocAsync(&scratch, 4, stream));
    OK(cudaMemcpyAsync(scratch, number, 4, cudaMemcpyDefault, stream));
    append<<<1, 1, 0, stream>>>(scratch, 5);
    OK(cudaMemcpyAsync(number, scratch, 4, cudaMemcpyDefault, stream));
    OK(cudaFreeAsync(scratch, stream));
  })));
  for (int replay = 0; replay < 3; ++replay) OK(cudaGraphLaunch(executable, stream));
  OK(cudaStreamSynchronize(stream));
  EXPECT(*number == 555);
}

SCENARIO(each_launch_allocates_what_is_freed_outside) {
  int* result;
  const cudaStream_t stream = new_stream();
  const cudaGraph_t graph = captured(stream, [&] {
    OK(cudaMallocAsync(&result, 4, stream));
    OK(cudaMemsetAsync(result, 0, 4, stream));
    append<<<1, 1, 0, stream>>>(result, 5);
  });
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  for (const bool is_async : {true, false}) {
    OK(cudaGraphLaunch(executable, stream));
    OK(is_async ? cudaFreeAsync(result, stream) : cudaStreamSynchronize(stream));
    OK(is_async ? cudaStreamSynchronize(stream) : cudaFree(result));
  }
  OK(cudaGraphLaunch(executable, stream));
  OK(cudaGraphExecDestroy(executable)), OK(cudaGraphDestroy(graph));
  OK(cudaStreamSynchronize(stream));
  EXPECT(fetch(result) == 5);
  OK(cudaFree(result));
}

SCENARIO(what_a_graph_cannot_hold_spoils_the_capture) {
  const cudaStream_t stream = new_stream(cudaStreamDefault), branch = new_stream();
  const auto ends_with = [&](cudaError_t error, auto work) {
    cudaGraph_t graph;
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    work();
    return cudaStreamEndCapture(stream, &graph) == error && cudaGetLastError() == error && !graph;
  };
  constexpr cudaError_t kSpoiled = cudaErrorStreamCaptureInvalidated;
  void* memory;
  EXPECT(ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaMalloc(&memory, 4)); }));
  EXPECT(ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaDeviceSynchronize()); }));
  EXPECT(
      ends_with(kSpoiled, [&] { FAILS(StreamCaptureUnsupported, cudaStreamSynchronize(stream)); }));
  EXPECT(ends_with(kSpoiled, [&] {
    LAUNCH_FAILS(StreamCaptureImplicit, nothing<<<1, 1, 0, cudaStreamLegacy>>>());
  }));
  EXPECT(ends_with(cudaErrorStreamCaptureUnjoined, [&] {
    OK(cudaStreamWaitEvent(branch, recorded(stream)));
    nothing<<<1, 1, 0, branch>>>();
  }));
  FAILS(StreamCaptureUnsupported,
        cudaStreamBeginCapture(cudaStreamLegacy, cudaStreamCaptureModeGlobal));
}

cudaGraph_t new_graph() {
  cudaGraph_t graph;
  OK(cudaGraphCreate(&graph, 0));
  return graph;
}

cudaGraphNode_t add_digit(cudaGraph_t graph, std::vector<cudaGraphNode_t> after, int* number,
                          int digit) {
  void* arguments[] = {&number, &digit};
  const cudaKernelNodeParams launch{(void*)append, 1, 1, 0, arguments};
  cudaGraphNode_t node;
  OK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &launch));
  return node;
}

cudaGraphExec_t instantiated(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  OK(cudaGraphInstantiate(&executable, graph));
  return executable;
}

void run(cudaGraphExec_t executable) {
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaDeviceSynchronize());
}

SCENARIO(nodes_of_each_kind) {
  int *number = device_array<int>(1), *seen = pinned_zero();
  const cudaGraph_t graph = new_graph(), inner = new_graph();
  cudaGraphNode_t fill, child, copy, callback;
  const cudaMemsetParams seven{number, 0, 7, sizeof(int), 1, 1};
  OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &seven));
  add_digit(inner, {add_digit(inner, {}, number, 1)}, number, 2);
  OK(cudaGraphAddChildGraphNode(&child, graph, &fill, 1, inner));
  cudaMemcpy3DParms back{};
  back.srcPtr = {number, 4, 1, 1}, back.dstPtr = {seen, 4, 1, 1}, back.extent = {4, 1, 1};
  back.kind = cudaMemcpyDeviceToHost;
  OK(cudaGraphAddMemcpyNode(&copy, graph, &child, 1, &back));
  const cudaHostNodeParams negate{[](void* at) { *(int*)at *= -1; }, seen};
  OK(cudaGraphAddHostNode(&callback, graph, &copy, 1, &negate));

  cudaGraph_t clone;
  OK(cudaGraphClone(&clone, graph));
  OK(cudaGraphDestroy(graph));
  size_t nodes, roots;
  OK(cudaGraphGetNodes(clone, nullptr, &nodes));
  OK(cudaGraphGetRootNodes(clone, nullptr, &roots));
  run(instantiated(clone));
  EXPECT(nodes == 4 && roots == 1 && *seen == -712);
}

#if CUDART_VERSION >= 13000
#define EDGES(...) __VA_ARGS__, nullptr
#else
#define EDGES(...) __VA_ARGS__
#endif

SCENARIO(edges_decide_the_order) {
  int* number = pinned_zero();
  const cudaGraph_t graph = new_graph();
  const cudaGraphNode_t last = add_digit(graph, {}, number, 2),
                        first = add_digit(graph, {}, number, 1);
  OK(cudaGraphAddDependencies(EDGES(graph, &first, &last), 1));
  run(instantiated(graph));
  cudaGraphNode_t from[2], to[2];
  size_t count = 2;
  OK(cudaGraphGetEdges(EDGES(graph, from, to), &count));
  EXPECT(*number == 12 && count == 1 && from[0] == first && to[0] == last && !to[1]);
  OK(cudaGraphAddDependencies(EDGES(graph, &last, &first), 1));
  cudaGraphExec_t executable;
  FAILS(InvalidValue, cudaGraphInstantiate(&executable, graph));
}

SCENARIO(a_missing_edge) {  // stream-race
  int* number = pinned_zero();
  const cudaGraph_t graph = new_graph();
  const cudaGraphNode_t root = add_digit(graph, {}, number, 1);
  add_digit(graph, {root}, number, 2), add_digit(graph, {root}, number, 3);
  run(instantiated(graph));
  EXPECT(*number == 132);
}

SCENARIO(an_executable_graph_changes_apart_from_its_graph) {
  int *number = pinned_zero(), digit = 5;
  const cudaGraph_t graph = new_graph();
  const cudaGraphNode_t node = add_digit(graph, {}, number, 1);
  const cudaGraphExec_t executable = instantiated(graph);
  cudaKernelNodeParams launch;
  OK(cudaGraphKernelNodeGetParams(node, &launch));
  EXPECT(*(int*)launch.kernelParams[1] == 1);
  void* arguments[] = {&number, &digit};
  launch.kernelParams = arguments;
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaGraphExecKernelNodeSetParams(executable, node, &launch));
  run(executable);
  run(instantiated(graph));
  OK(cudaGraphNodeSetEnabled(executable, node, 0));
  run(executable);
  EXPECT(*number == 151);
}

SCENARIO(nodes_allocate_for_every_launch) {
  int* seen = pinned_zero();
  const cudaGraph_t graph = new_graph();
  cudaMemAllocNodeParams memory{{cudaMemAllocationTypePinned, {}, {cudaMemLocationTypeDevice, 0}}};
  memory.bytesize = 4;
  cudaGraphNode_t nodes[2];
  OK(cudaGraphAddMemAllocNode(nodes, graph, nullptr, 0, &memory));
  OK(cudaGraphAddMemcpyNode1D(nodes + 1, graph, nodes, 1, memory.dptr, seen, 4, cudaMemcpyDefault));
  add_digit(graph, {nodes[1]}, (int*)memory.dptr, 3);
  const cudaGraphExec_t executable = instantiated(graph);
  for (int turn = 0; turn < 2; ++turn) {
    run(executable);
    *seen = fetch((int*)memory.dptr);
    OK(cudaFree(memory.dptr));
  }
  EXPECT(*seen == 33);
}

SCENARIO(a_graph_keeps_a_users_object) {
  static bool destroyed;
  cudaUserObject_t object;
  OK(cudaUserObjectCreate(
      &object, &destroyed, [](void* at) { *(bool*)at = true; }, 1, cudaUserObjectNoDestructorSync));
  const cudaGraph_t graph = new_graph();
  OK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  const cudaGraphExec_t executable = instantiated(graph);
  OK(cudaGraphDestroy(graph));
  OK(cudaGraphLaunch(executable, nullptr));
  OK(cudaGraphExecDestroy(executable));
  EXPECT(!destroyed);
  OK(cudaDeviceSynchronize());
  EXPECT(destroyed);
}

int main(int, char** argv) { scenarios.at(argv[1])(); }
