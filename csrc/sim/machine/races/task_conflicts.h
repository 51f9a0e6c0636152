// Whether two tasks that no stream orders race, by the rules that hold within a launch.
#pragma once

#include "sim/machine/races/suspects.h"
#include "sim/machine/races/trace.h"

namespace kernelproof::sim {

enum class Meeting {
  Streams,
  EarlyStart,  // of the second, which is the next kernel of the first's stream
  AfterAFlag,  // the second is the host, and has polled a flag of the first
};

// The first ended before the second did. What only flags order is added to the suspects.
std::optional<Finding> race_between(Signals& signals, const Trace& first, const Trace& second,
                                    Meeting meeting = Meeting::Streams,
                                    Suspects* suspects = nullptr);

// Whether accesses of these kinds, in either order and on any devices, can race at all.
bool may_conflict(Footprint::Part one, Footprint::Part other);

}  // namespace kernelproof::sim
