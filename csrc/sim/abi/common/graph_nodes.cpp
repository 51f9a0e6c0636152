// Building a graph node by node, changing it, and asking about it.
#include <algorithm>

#include "sim/abi/common/nodes.h"
#include "sim/abi/common/twins.h"

namespace kernelproof::sim::abi {
namespace {

struct AllocationParameters {
  int type, handle_types, location_type, device;
  char rest_of_the_pool[72];
  const void* accessors;
  size_t accessor_count, bytes;
  void* pointer;  // the result
};

struct AnyParameters {
  NodeKind kind;
  int reserved[3];
  uint64_t content[29];
};

// What the graph's owner passes for the nodes that a new one comes after.
struct Predecessors {
  const NodeHandle* nodes;
  size_t count;
};

Node node_of_event(Runtime& cuda, NodeKind kind, void* event) {
  Node node{kind};
  node.event = cuda.events[event];
  return node;
}

Node node_of_child(Runtime& cuda, void* graph) {
  Node node{NodeKind::Child};
  node.child = cuda.graphs[graph]->clone();
  return node;
}

Node node_that_allocates(Runtime& cuda, AllocationParameters& allocation) {
  cuda.machine.check_device(allocation.device);
  const uint64_t address = cuda.allocate(allocation.device, MemoryKind::Device, allocation.bytes);
  allocation.pointer = pointer_to(address);
  return node_that_allocates(cuda, AddressRange{address, address + allocation.bytes});
}

Node node_of_any_kind(Runtime& cuda, AnyParameters& any) {
  void* const content = any.content;
  switch (any.kind) {
    case NodeKind::Kernel: return node_for(cuda, *static_cast<KernelParameters*>(content));
    case NodeKind::Copy: return node_for(cuda, *reinterpret_cast<CopyParameters*>(any.content + 2));
    case NodeKind::Fill: return node_for(cuda, *static_cast<FillParameters*>(content));
    case NodeKind::Host: return node_for(cuda, *static_cast<HostParameters*>(content));
    case NodeKind::Child: return node_of_child(cuda, pointer_to(any.content[0]));
    case NodeKind::Empty: return {NodeKind::Empty};
    case NodeKind::Wait:
    case NodeKind::Record: return node_of_event(cuda, any.kind, pointer_to(any.content[0]));
    case NodeKind::Allocate:
      return node_that_allocates(cuda, *static_cast<AllocationParameters*>(content));
    case NodeKind::Free: return node_that_frees(cuda, pointer_to(any.content[0]));
  }
  lacks("conditional and semaphore nodes");
}

template <class Make>
Status add(NodeHandle* node, void* graph, Predecessors after, Make make) {
  return call([&](Runtime& cuda) {
    require(node && (after.nodes || !after.count), Status::InvalidValue, "a pointer is null");
    *node = cuda.graphs[graph]->add(make(cuda), {after.nodes, after.nodes + after.count});
  });
}

template <class Parameters>
Status add_described(NodeHandle* node, void* graph, const NodeHandle* after, size_t count,
                     const Parameters* parameters) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_for(cuda, given(parameters)); });
}

Graph& graph_holding(Runtime& cuda, NodeHandle node) {
  for (const auto& [handle, graph] : cuda.graphs) {
    if (graph->nodes.count(node)) return *graph;
  }
  throw Error(Status::InvalidValue, "the node is in no graph");
}

Node& node_named(Runtime& cuda, NodeHandle node) { return graph_holding(cuda, node)[node]; }

void replace(Node& node, const Node& replacement) {
  require(node.kind == replacement.kind, Status::InvalidValue, "the node is of another kind");
  node.job = replacement.job, node.parameters = replacement.parameters;
}

template <class Parameters>
Status describe(NodeHandle node, Parameters* parameters) {
  return call([&](Runtime& cuda) {
    const auto* own = std::any_cast<Parameters>(&node_named(cuda, node).parameters);
    require(own, Status::InvalidValue, "the node is of another kind");
    out(parameters) = *own;
  });
}

template <class Parameters>
Status change(NodeHandle node, const Parameters* parameters) {
  return call(
      [&](Runtime& cuda) { replace(node_named(cuda, node), node_for(cuda, given(parameters))); });
}

template <class Parameters>
Status change_executable(void* executable, NodeHandle node, const Parameters* parameters) {
  return call([&](Runtime& cuda) {
    replace((*cuda.executables[executable])[node], node_for(cuda, given(parameters)));
  });
}

// Without a list, it only counts. With one, `count` is its room, and what is left of that is null.
void list(const std::vector<NodeHandle>& found, NodeHandle* into, size_t* count) {
  const size_t room = into ? out(count) : found.size();
  for (size_t index = 0; into && index < room; ++index) {
    into[index] = index < found.size() ? found[index] : nullptr;
  }
  out(count) = std::min(room, found.size());
}

// Every edge here is of the default kind, which orders all of one node before all of the next.
void describe_edges(uint64_t* edge_data, size_t count) {
  if (edge_data) std::fill_n(edge_data, count, 0);
}

}  // namespace

// clang-format off
#define KP_NODE_CALLS(Kind, Parameters)                                                            \
  KP_EXPORT Status cudaGraphAdd##Kind##Node(NodeHandle* node, void* graph, const NodeHandle* after,\
                                            size_t count, const Parameters* parameters) {          \
    return add_described(node, graph, after, count, parameters);                                   \
  }                                                                                                \
  KP_EXPORT Status cudaGraph##Kind##NodeGetParams(NodeHandle node, Parameters* parameters) {       \
    return describe(node, parameters);                                                             \
  }                                                                                                \
  KP_EXPORT Status cudaGraph##Kind##NodeSetParams(NodeHandle node, const Parameters* parameters) { \
    return change(node, parameters);                                                               \
  }                                                                                                \
  KP_EXPORT Status cudaGraphExec##Kind##NodeSetParams(void* executable, NodeHandle node,           \
                                                      const Parameters* parameters) {              \
    return change_executable(executable, node, parameters);                                        \
  }
KP_NODE_CALLS(Kernel, KernelParameters)
KP_NODE_CALLS(Memcpy, CopyParameters)
KP_NODE_CALLS(Memset, FillParameters)
KP_NODE_CALLS(Host, HostParameters)
#undef KP_NODE_CALLS
// clang-format on

KP_EXPORT Status cudaGraphAddMemcpyNode1D(NodeHandle* node, void* graph, const NodeHandle* after,
                                          size_t count, void* to, const void* from, size_t bytes,
                                          int direction) {
  const CopyParameters copy = copy_of(to, from, bytes, direction);
  return add_described(node, graph, after, count, &copy);
}

KP_EXPORT Status cudaGraphMemcpyNodeSetParams1D(NodeHandle node, void* to, const void* from,
                                                size_t bytes, int direction) {
  const CopyParameters copy = copy_of(to, from, bytes, direction);
  return change(node, &copy);
}

KP_EXPORT Status cudaGraphExecMemcpyNodeSetParams1D(void* executable, NodeHandle node, void* to,
                                                    const void* from, size_t bytes, int direction) {
  const CopyParameters copy = copy_of(to, from, bytes, direction);
  return change_executable(executable, node, &copy);
}

KP_EXPORT Status cudaGraphAddEmptyNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                       size_t count) {
  return add(node, graph, {after, count}, [](Runtime&) { return Node{NodeKind::Empty}; });
}

KP_EXPORT Status cudaGraphAddChildGraphNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                            size_t count, void* child) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_of_child(cuda, child); });
}

KP_EXPORT Status cudaGraphAddEventRecordNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                             size_t count, void* event) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_of_event(cuda, NodeKind::Record, event); });
}

KP_EXPORT Status cudaGraphAddEventWaitNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                           size_t count, void* event) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_of_event(cuda, NodeKind::Wait, event); });
}

KP_EXPORT Status cudaGraphAddMemAllocNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                          size_t count, AllocationParameters* allocation) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_that_allocates(cuda, out(allocation)); });
}

KP_EXPORT Status cudaGraphAddMemFreeNode(NodeHandle* node, void* graph, const NodeHandle* after,
                                         size_t count, void* pointer) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_that_frees(cuda, pointer); });
}

KP_EXPORT Status cudaGraphAddNode_v2(NodeHandle* node, void* graph, const NodeHandle* after,
                                     const void*, size_t count, AnyParameters* parameters) {
  return add(node, graph, {after, count},
             [&](Runtime& cuda) { return node_of_any_kind(cuda, out(parameters)); });
}

KP_EXPORT Status cudaGraphDestroyNode(NodeHandle node) {
  return call([&](Runtime& cuda) {
    Graph& graph = graph_holding(cuda, node);
    graph.nodes.erase(node);
    for (auto& entry : graph.nodes) {
      auto& after = entry.second.after;
      after.erase(std::remove(after.begin(), after.end(), node), after.end());
    }
  });
}

KP_EXPORT Status cudaGraphAddDependencies_v2(void* handle, const NodeHandle* from,
                                             const NodeHandle* to, const void*, size_t count) {
  return call([&](Runtime& cuda) {
    Graph& graph = *cuda.graphs[handle];
    for (size_t edge = 0; edge < count; ++edge) {
      graph[given(from + edge)];
      auto& after = graph[given(to + edge)].after;
      require(!std::count(after.begin(), after.end(), from[edge]), Status::InvalidValue,
              "the graph has that edge already");
      after.push_back(from[edge]);
    }
  });
}

KP_EXPORT Status cudaGraphRemoveDependencies_v2(void* handle, const NodeHandle* from,
                                                const NodeHandle* to, const void*, size_t count) {
  return call([&](Runtime& cuda) {
    for (size_t edge = 0; edge < count; ++edge) {
      auto& after = (*cuda.graphs[handle])[given(to + edge)].after;
      const auto found = std::find(after.begin(), after.end(), given(from + edge));
      require(found != after.end(), Status::InvalidValue, "the graph has no such edge");
      after.erase(found);
    }
  });
}

KP_EXPORT Status cudaGraphNodeSetEnabled(void* executable, NodeHandle node, unsigned enabled) {
  return call([&](Runtime& cuda) { (*cuda.executables[executable])[node].enabled = enabled; });
}

KP_EXPORT Status cudaGraphNodeGetEnabled(void* executable, NodeHandle node, unsigned* enabled) {
  return call([&](Runtime& cuda) { out(enabled) = (*cuda.executables[executable])[node].enabled; });
}

KP_EXPORT Status cudaGraphNodeGetType(NodeHandle node, NodeKind* kind) {
  return call([&](Runtime& cuda) { out(kind) = node_named(cuda, node).kind; });
}

KP_EXPORT Status cudaGraphNodeFindInClone(NodeHandle* twin, NodeHandle original, void* clone) {
  return call([&](Runtime& cuda) {
    for (const auto& [handle, node] : cuda.graphs[clone]->nodes) {
      if (node.original == original) return void(out(twin) = handle);
    }
    throw Error(Status::InvalidValue, "the clone has no such node");
  });
}

KP_EXPORT Status cudaGraphGetNodes(void* graph, NodeHandle* nodes, size_t* count) {
  return call([&](Runtime& cuda) {
    std::vector<NodeHandle> found;
    for (const auto& entry : cuda.graphs[graph]->nodes) found.push_back(entry.first);
    list(found, nodes, count);
  });
}

KP_EXPORT Status cudaGraphGetRootNodes(void* graph, NodeHandle* nodes, size_t* count) {
  return call([&](Runtime& cuda) {
    std::vector<NodeHandle> found;
    for (const auto& [handle, node] : cuda.graphs[graph]->nodes) {
      if (node.after.empty()) found.push_back(handle);
    }
    list(found, nodes, count);
  });
}

KP_EXPORT Status cudaGraphGetEdges_v2(void* graph, NodeHandle* from, NodeHandle* to,
                                      uint64_t* edge_data, size_t* count) {
  return call([&](Runtime& cuda) {
    std::vector<NodeHandle> tails, heads;
    for (const auto& [handle, node] : cuda.graphs[graph]->nodes) {
      tails.insert(tails.end(), node.after.begin(), node.after.end());
      heads.resize(tails.size(), handle);
    }
    size_t room = out(count);
    list(tails, from, &room);
    list(heads, to, count);
    describe_edges(edge_data, *count);
  });
}

KP_EXPORT Status cudaGraphNodeGetDependencies_v2(NodeHandle node, NodeHandle* nodes,
                                                 uint64_t* edge_data, size_t* count) {
  return call([&](Runtime& cuda) {
    list(node_named(cuda, node).after, nodes, count);
    describe_edges(edge_data, *count);
  });
}

KP_EXPORT Status cudaGraphNodeGetDependentNodes_v2(NodeHandle node, NodeHandle* nodes,
                                                   uint64_t* edge_data, size_t* count) {
  return call([&](Runtime& cuda) {
    list(graph_holding(cuda, node).dependents_of(node), nodes, count);
    describe_edges(edge_data, *count);
  });
}

KP_DRIVER(cudaGraphAddKernelNode, cuGraphAddKernelNode_v2);
KP_DRIVER(cudaGraphKernelNodeGetParams, cuGraphKernelNodeGetParams_v2);
KP_DRIVER(cudaGraphKernelNodeSetParams, cuGraphKernelNodeSetParams_v2);
KP_DRIVER(cudaGraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2);
KP_DRIVER(cudaGraphAddMemsetNode, cuGraphAddMemsetNode);
KP_DRIVER(cudaGraphAddHostNode, cuGraphAddHostNode);
KP_DRIVER(cudaGraphAddEmptyNode, cuGraphAddEmptyNode);
KP_DRIVER(cudaGraphAddChildGraphNode, cuGraphAddChildGraphNode);
KP_DRIVER(cudaGraphAddEventRecordNode, cuGraphAddEventRecordNode);
KP_DRIVER(cudaGraphAddEventWaitNode, cuGraphAddEventWaitNode);
KP_DRIVER(cudaGraphAddMemAllocNode, cuGraphAddMemAllocNode);
KP_DRIVER(cudaGraphAddMemFreeNode, cuGraphAddMemFreeNode);
KP_DRIVER(cudaGraphDestroyNode, cuGraphDestroyNode);
KP_DRIVER(cudaGraphAddDependencies_v2, cuGraphAddDependencies_v2);
KP_DRIVER(cudaGraphRemoveDependencies_v2, cuGraphRemoveDependencies_v2);
KP_DRIVER(cudaGraphNodeSetEnabled, cuGraphNodeSetEnabled);
KP_DRIVER(cudaGraphNodeGetEnabled, cuGraphNodeGetEnabled);
KP_DRIVER(cudaGraphNodeGetType, cuGraphNodeGetType);
KP_DRIVER(cudaGraphNodeFindInClone, cuGraphNodeFindInClone);
KP_DRIVER(cudaGraphGetNodes, cuGraphGetNodes);
KP_DRIVER(cudaGraphGetRootNodes, cuGraphGetRootNodes);
KP_DRIVER(cudaGraphGetEdges_v2, cuGraphGetEdges_v2);
KP_DRIVER(cudaGraphNodeGetDependencies_v2, cuGraphNodeGetDependencies_v2);
KP_DRIVER(cudaGraphNodeGetDependentNodes_v2, cuGraphNodeGetDependentNodes_v2);

}  // namespace kernelproof::sim::abi
