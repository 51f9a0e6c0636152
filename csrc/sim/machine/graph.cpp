#include "sim/machine/graph.h"

#include <algorithm>
#include <set>

#include "sim/machine/handles.h"

namespace kernelproof::sim {

NodeHandle Graph::add(Node node, std::vector<NodeHandle> after) {
  for (const NodeHandle earlier : after) (*this)[earlier];
  node.after = std::move(after);
  return nodes.emplace(fresh_handle(), std::move(node)).first->first;
}

Node& Graph::operator[](NodeHandle handle) {
  const auto found = nodes.find(handle);
  require(found != nodes.end(), Status::InvalidValue, "the node is not in the graph");
  return found->second;
}

std::vector<NodeHandle> Graph::dependents_of(NodeHandle handle) const {
  std::vector<NodeHandle> found;
  for (const auto& [other, node] : nodes) {
    if (std::count(node.after.begin(), node.after.end(), handle)) found.push_back(other);
  }
  return found;
}

std::vector<NodeHandle> Graph::in_order() const {
  std::map<NodeHandle, size_t> waiting;
  std::multimap<NodeHandle, NodeHandle> edges;
  std::set<NodeHandle> ready;
  for (const auto& [handle, node] : nodes) {
    for (const NodeHandle earlier : node.after) edges.emplace(earlier, handle);
    if (!(waiting[handle] = node.after.size())) ready.insert(handle);
  }
  std::vector<NodeHandle> order;
  while (!ready.empty()) {
    order.push_back(ready.extract(ready.begin()).value());
    for (auto [edge, end] = edges.equal_range(order.back()); edge != end; ++edge) {
      if (!--waiting[edge->second]) ready.insert(edge->second);
    }
  }
  require(order.size() == nodes.size(), Status::InvalidValue, "the graph has a cycle");
  return order;
}

std::shared_ptr<Graph> Graph::clone() const {
  const auto copy = std::make_shared<Graph>(Graph{{}, possessions});
  std::map<NodeHandle, NodeHandle> twins;
  for (const auto& entry : nodes) twins[entry.first] = fresh_handle();
  for (const auto& [handle, node] : nodes) {
    Node& twin = copy->nodes[twins[handle]] = node;
    twin.original = handle;
    if (twin.child) twin.child = twin.child->clone();
    for (NodeHandle& earlier : twin.after) earlier = twins[earlier];
  }
  return copy;
}

bool Graph::has_shape_of(const Graph& other) const {
  const auto shape = [](const Graph& graph) {
    std::map<NodeHandle, size_t> places;
    for (const auto& entry : graph.nodes) places.emplace(entry.first, places.size());
    std::vector<std::pair<NodeKind, std::set<size_t>>> outline;
    for (const auto& [handle, node] : graph.nodes) {
      outline.push_back({node.kind, {}});
      for (const NodeHandle earlier : node.after) outline.back().second.insert(places[earlier]);
    }
    return outline;
  };
  return shape(*this) == shape(other);
}

}  // namespace kernelproof::sim
