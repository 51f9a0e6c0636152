#include "sim/ptx/run/presets.h"

#include <algorithm>

namespace kernelproof::sim::ptx {
namespace {

std::optional<uint64_t> uniform_value(const Warp& warp, const Preset& preset) {
  const Launch& launch = warp.block.context.launch;
  const LaunchShape& shape = launch.shape;
  const uint64_t block = warp.block.context.index;
  const Arguments& arguments = warp.block.arguments;
  switch (preset.source) {
    case Special::Constant: return preset.value;
    case Special::DynamicSharedBase:
      return warp.block.program.dynamic_shared_address + preset.value;
    case Special::BlockSizeX: return shape.block.x;
    case Special::BlockSizeY: return shape.block.y;
    case Special::BlockSizeZ: return shape.block.z;
    case Special::BlockX: return shape.grid.at(block).x;
    case Special::BlockY: return shape.grid.at(block).y;
    case Special::BlockZ: return shape.grid.at(block).z;
    case Special::GridSizeX: return shape.grid.x;
    case Special::GridSizeY: return shape.grid.y;
    case Special::GridSizeZ: return shape.grid.z;
    case Special::Multiprocessor: return block % launch.model.multiprocessors;
    case Special::Multiprocessors: return launch.model.multiprocessors;
    case Special::ClusterX: return shape.grid.at(block).x / shape.cluster.x;
    case Special::ClusterY: return shape.grid.at(block).y / shape.cluster.y;
    case Special::ClusterZ: return shape.grid.at(block).z / shape.cluster.z;
    case Special::InClusterX: return shape.cluster.at(warp.block.rank).x;
    case Special::InClusterY: return shape.cluster.at(warp.block.rank).y;
    case Special::InClusterZ: return shape.cluster.at(warp.block.rank).z;
    case Special::Rank: return warp.block.rank;
    case Special::ClustersX: return shape.clusters().x;
    case Special::ClustersY: return shape.clusters().y;
    case Special::ClustersZ: return shape.clusters().z;
    case Special::ClusterSizeX: return shape.cluster.x;
    case Special::ClusterSizeY: return shape.cluster.y;
    case Special::ClusterSizeZ: return shape.cluster.z;
    case Special::Ranks: return shape.cluster.volume();
    case Special::WarpIndex: return warp.index;
    case Special::MaxWarps: return launch.model.threads_per_multiprocessor / kWarpSize;
    case Special::DynamicSharedBytes: return arguments.dynamic_shared_bytes;
    case Special::TotalSharedBytes: return shape.shared_bytes;
    case Special::LaunchNumber: return launch.id;
    case Special::WorkspaceHigh: return arguments.grid_workspace >> 32;
    case Special::WorkspaceLow: return uint32_t(arguments.grid_workspace);
    case Special::Frame: return 0;
    default: return {};
  }
}

uint32_t lane_value(const Warp& warp, Special source, int lane) {
  const Dim3 block = warp.block.context.launch.shape.block;
  switch (source) {
    case Special::ThreadX: return block.at(warp.first_thread + lane).x;
    case Special::ThreadY: return block.at(warp.first_thread + lane).y;
    case Special::ThreadZ: return block.at(warp.first_thread + lane).z;
    case Special::LanesEq: return lane_bit(lane);
    case Special::LanesLt: return low_bits(lane);
    case Special::LanesLe: return low_bits(lane + 1);
    case Special::LanesGt: return ~low_bits(lane + 1);
    case Special::LanesGe: return ~low_bits(lane);
    default: return lane;
  }
}

}  // namespace

void fill_preset(Warp& warp, const Preset& preset) {
  const std::optional<uint64_t> uniform = uniform_value(warp, preset);
  if (!uniform) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      warp.values<uint32_t>(preset.reg)[lane] = lane_value(warp, preset.source, lane);
    }
  } else if (warp.kind(preset.reg) == RegKind::Predicate) {
    warp.predicate(preset.reg) = *uniform ? kAllLanes : 0;
  } else if (warp.kind(preset.reg) == RegKind::Wide) {
    std::fill_n(warp.values<uint64_t>(preset.reg), kWarpSize, *uniform);
  } else {
    std::fill_n(warp.values<uint32_t>(preset.reg), kWarpSize, *uniform);
  }
}

}  // namespace kernelproof::sim::ptx
