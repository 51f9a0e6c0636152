#include "sim/machine/races/footprint.h"

namespace kernelproof::sim {

uint64_t Footprint::next_turn() {
  static std::atomic<uint64_t> turns;
  return ++turns;
}

Footprint::Part Footprint::part_for(Use use, bool signals, Origin origin) {
  constexpr Traits kOfUse[] = {kPlain, kWrites, kWrites | kSilent, kWrites | kStrong | kUpdates};
  return {kOfUse[int(use)], signals && use == Use::Write, origin.number};
}

void Footprint::stamp(Part part, const Stamp& stamp) {
  if (detail != Detail::Stamped) return;
  if (++stamps <= most_stamps) return parts[part].stamps.push_back(stamp);
  detail = Detail::Blurred, stamps = 0;
  for (auto& entry : parts) entry.second.stamps = std::vector<Stamp>();
}

}  // namespace kernelproof::sim
