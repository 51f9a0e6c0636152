// What one launch did. These are counts; the simulator knows no timing.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sim/machine/device_model.h"
#include "sim/machine/listing.h"

namespace kernelproof::sim {

struct SiteCounters {
  uint64_t executed = 0;  // once per warp
  uint64_t sectors_read = 0, sectors_written = 0;
  uint64_t global_loads = 0, global_stores = 0;  // once per lane
  uint64_t bank_conflicts = 0;
  uint32_t width = 0;  // bytes per lane of the global accesses
};

struct Counters {
  explicit Counters(size_t site_count) : sites(site_count) {}
  void add(const Counters& other);

  std::vector<SiteCounters> sites;
  uint64_t distinct_sectors_read = 0, distinct_sectors_written = 0;
  // The most mbarriers of one block whose bulk copies were issued, and not yet waited for.
  uint32_t stages_in_flight = 0;
};

struct LaunchShape {
  Dim3 grid, block;
  uint32_t shared_bytes = 0;  // static and dynamic together
  Dim3 cluster;

  Dim3 clusters() const { return {grid.x / cluster.x, grid.y / cluster.y, grid.z / cluster.z}; }
  uint64_t block_in(uint64_t cluster_index, uint32_t rank) const {
    const Dim3 at = clusters().at(cluster_index), within = cluster.at(rank);
    const uint64_t y = at.y * cluster.y + within.y, z = at.z * cluster.z + within.z;
    return (z * grid.y + y) * grid.x + at.x * cluster.x + within.x;
  }
};

struct LaunchRecord {
  std::shared_ptr<const Listing> listing;
  int device;
  LaunchShape shape;
  Counters counters;

  std::string totals_json() const;
  std::string sites_json() const;
};

}  // namespace kernelproof::sim
