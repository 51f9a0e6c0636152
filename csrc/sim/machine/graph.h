// Jobs with an order among them, to be issued any number of times.
#pragma once

#include <any>

#include "sim/machine/agenda.h"

namespace kernelproof::sim {

// The numbers are those of the CUDA runtime.
enum class NodeKind {
  Kernel = 0,
  Copy = 1,
  Fill = 2,
  Host = 3,
  Child = 4,
  Empty = 5,
  Wait = 6,
  Record = 7,
  Allocate = 10,
  Free = 11,
};

struct Event;
struct Graph;

// A node keeps its handle in an executable graph, and gets a new one in a clone.
using NodeHandle = void*;

struct Node {
  NodeKind kind;
  Job job;
  std::any parameters;  // as the program gave them
  std::shared_ptr<Event> event;
  std::shared_ptr<Graph> child;
  std::vector<NodeHandle> after;
  NodeHandle original = nullptr;  // of a clone's node
  bool enabled = true;
};

struct Graph {
  NodeHandle add(Node node, std::vector<NodeHandle> after);
  Node& operator[](NodeHandle handle);
  std::vector<NodeHandle> dependents_of(NodeHandle handle) const;
  // Each node comes after those that it depends on. Throws if they form a cycle.
  std::vector<NodeHandle> in_order() const;
  std::shared_ptr<Graph> clone() const;
  bool has_shape_of(const Graph& other) const;

  std::map<NodeHandle, Node> nodes;  // handles rise, so these are in the order of their making
  std::vector<std::shared_ptr<void>> possessions;  // what lives as long as it, or a copy, does
  std::weak_ptr<Task> last_launch;                 // which the next waits for, on any stream
};

}  // namespace kernelproof::sim
