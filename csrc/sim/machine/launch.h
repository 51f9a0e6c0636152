// One running launch, and one block's view of it.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <unordered_map>

#include "sim/machine/address_space.h"
#include "sim/machine/counters.h"
#include "sim/machine/finding.h"
#include "sim/machine/status.h"

namespace kernelproof::sim {

// Which block wrote each byte of the few sectors that several blocks write.
struct SharedSectors {
  using Writers = std::array<uint32_t, kSectorBytes>;
  std::mutex mutex;
  std::unordered_map<uint64_t, Writers> writers;
};

class Launch {
 public:
  Launch(uint32_t id, int device, const DeviceModel& model, const AddressSpace& memory,
         const Listing& listing, LaunchShape shape)
      : id(id), device(device), model(model), memory(memory), listing(listing), shape(shape) {}

  void report(FindingKind kind, uint32_t site, uint64_t block, uint32_t thread,
              std::optional<uint64_t> address, std::string detail);
  std::vector<Finding> findings() const;

  // Ends the launch early. The first status given is the one that the runtime returns.
  void stop(Status status);
  Status status() const { return status_.load(std::memory_order_relaxed); }
  bool stopped() const { return status() != Status::Success; }

  const uint32_t id;  // never 0
  const int device;
  const DeviceModel& model;
  const AddressSpace& memory;
  const Listing& listing;
  const LaunchShape shape;

  bool is_threaded = false;           // until it is, no access needs a locked instruction
  std::atomic<bool> released{false};  // some block has published its writes with a fence
  SharedSectors shared_sectors;

 private:
  struct Earliest {
    uint64_t block;
    uint32_t site;
    Finding finding;
  };

  std::atomic<Status> status_{Status::Success};
  std::mutex mutex_;
  std::map<std::tuple<FindingKind, uint32_t, uint32_t>, Earliest> findings_;
};

struct BlockContext {
  Launch& launch;
  Counters& counters;  // of the host thread that runs the block
  uint64_t index = 0;

  bool acquired = false;    // it has read global memory in a way that can synchronise
  bool polled = false;      // in this time slice, it read memory that others may change
  bool progressed = false;  // in this time slice, it did work that a waiting loop would not
  uint64_t accesses = 0;    // in this time slice, one for each lane

  void report(FindingKind kind, uint32_t site, uint32_t thread, std::optional<uint64_t> address,
              std::string detail) const {
    launch.report(kind, site, index, thread, address, std::move(detail));
  }
};

}  // namespace kernelproof::sim
