// What is known of one task while others may race with it.
#pragma once

#include "sim/machine/agenda.h"
#include "sim/machine/finding.h"
#include "sim/machine/listing.h"
#include "sim/machine/races/footprint.h"

namespace kernelproof::sim {

// The host's own accesses are a trace too, of a callback on this timeline.
constexpr Timeline kHostTimeline = 0;

struct Trace {
  Moment moment;
  JobKind kind;
  std::string name;
  Origin origin;
  Footprint footprint;
  uint64_t began = 0, ended = UINT64_MAX;  // counted among traces

  // In the graph of signals, a timeline is a block whose time is its tasks' numbers.
  Link begun, done;
  Hearsay known;  // what the tasks before it had heard through flags
  Link tells;     // that, and those tasks themselves: its flags say so even without a fence

  // Of a kernel.
  std::shared_ptr<const Listing> listing;
  int device = 0;
  uint64_t first_block = 0;
  Company company;
  // If it may start early: the kernels that may still run, and what it did before it waited.
  std::vector<std::shared_ptr<Trace>> unfinished;
  Footprint early;
  bool passes_on_unfinished = false;

  static uint64_t block_of(Timeline timeline) { return timeline | uint64_t{1} << 63; }
  bool is_host() const { return moment.timeline == kHostTimeline; }
  bool runs_on_host() const { return kind == JobKind::Callback; }
  std::string subject() const { return kind == JobKind::Kernel ? "kernel " + name : name; }
};

}  // namespace kernelproof::sim
