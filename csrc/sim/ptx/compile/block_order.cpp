#include "sim/ptx/compile/block_order.h"

#include <algorithm>

namespace kernelproof::sim::ptx {
namespace {

using Nodes = std::vector<uint32_t>;

// The nodes that `roots` reach through `open` ones, in postorder. Closes them.
Nodes explore(const Edges& edges, const Nodes& roots, std::vector<bool>& open) {
  Nodes finished;
  std::vector<std::pair<uint32_t, size_t>> stack;
  const auto enter = [&](uint32_t node) {
    if (open[node]) open[node] = false, stack.emplace_back(node, 0);
  };
  for (const uint32_t root : roots) {
    for (enter(root); !stack.empty();) {
      auto& [node, followed] = stack.back();
      if (followed < edges[node].size()) {
        enter(edges[node][followed++]);
      } else {
        finished.push_back(node);
        stack.pop_back();
      }
    }
  }
  return finished;
}

Edges successors_of(const std::vector<BasicBlock>& blocks) {
  Edges edges;
  for (const BasicBlock& block : blocks) edges.push_back(block.successors());
  return edges;
}

struct Sorter {
  Edges forward, backward;
  std::vector<bool> open;  // all false between steps
  Nodes sorted;

  // Kosaraju's algorithm gives the loops among `nodes` in topological order.
  void sort(const Nodes& nodes, const Nodes& roots) {
    for (const uint32_t node : nodes) open[node] = true;
    const Nodes postorder = explore(forward, roots, open);
    for (const uint32_t node : nodes) open[node] = false;

    for (const uint32_t node : postorder) open[node] = true;
    std::vector<Nodes> components;
    for (auto node = postorder.rbegin(); node != postorder.rend(); ++node) {
      if (open[*node]) components.push_back(explore(backward, {*node}, open));
    }
    for (Nodes& component : components) {
      const uint32_t header = component.back();
      component.pop_back();
      if (!component.empty()) sort(component, forward[header]);
      sorted.push_back(header);
    }
  }
};

// The entries of the functions, callees first.
Nodes functions_in_call_order(const Program& program) {
  std::map<Reg, uint64_t> constants;
  for (const Preset& preset : program.presets) constants[preset.reg] = preset.value;
  std::map<uint32_t, uint32_t> entry_of{{program.blocks[program.entry].function, program.entry}};
  for (const auto& [address, entry] : program.function_entries) {
    entry_of[program.blocks[entry].function] = entry;
  }

  Edges calls(program.blocks.size());
  for (const BasicBlock& block : program.blocks) {
    if (block.ending != Ending::Call) continue;
    const auto direct = constants.find(block.last.src[0]);
    for (const auto& [address, entry] : program.function_entries) {
      if (direct == constants.end() || direct->second == address) {
        calls[entry_of[block.function]].push_back(entry);
      }
    }
  }
  Nodes roots{program.entry};
  for (const auto& function : program.function_entries) roots.push_back(function.second);
  std::vector<bool> open(program.blocks.size(), true);
  return explore(calls, roots, open);
}

}  // namespace

Edges predecessors_of(const std::vector<BasicBlock>& blocks) {
  Edges edges(blocks.size());
  for (uint32_t block = 0; block < blocks.size(); ++block) {
    for (const uint32_t next : blocks[block].successors()) edges[next].push_back(block);
  }
  return edges;
}

std::vector<bool> reachable_from(const Program& program, uint32_t start) {
  std::vector<bool> open(program.blocks.size(), true);
  explore(successors_of(program.blocks), {start}, open);
  open.flip();
  return open;
}

void order_blocks(Program& program) {
  const size_t count = program.blocks.size();
  Sorter sorter{successors_of(program.blocks), predecessors_of(program.blocks),
                std::vector<bool>(count)};
  Nodes all(count);
  for (uint32_t block = 0; block < count; ++block) all[block] = block;
  for (const uint32_t entry : functions_in_call_order(program)) sorter.sort(all, {entry});

  Nodes place(count);
  std::vector<BasicBlock> blocks;
  for (const uint32_t block : sorter.sorted) {
    place[block] = blocks.size();
    blocks.push_back(std::move(program.blocks[block]));
  }
  for (BasicBlock& block : blocks) {
    block.next = place[block.next];
    for (uint32_t& target : block.targets) target = place[target];
  }
  program.blocks = std::move(blocks);
  program.entry = place[program.entry];
  for (auto& function : program.function_entries) function.second = place[function.second];
}

}  // namespace kernelproof::sim::ptx
