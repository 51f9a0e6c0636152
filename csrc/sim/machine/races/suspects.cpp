#include "sim/machine/races/suspects.h"

#include <algorithm>
#include <deque>

namespace kernelproof::sim {
namespace {

constexpr size_t kMostOfAPair = 256;

// The first, the last, and then those halfway between the ones before.
std::vector<Trial> spread_out(const std::set<Trial>& trials) {
  const std::vector<Trial> all(trials.begin(), trials.end());
  std::vector<Trial> spread{all.front(), all.back()};
  for (std::deque<std::pair<size_t, size_t>> gaps{{0, all.size() - 1}}; !gaps.empty();
       gaps.pop_front()) {
    const auto [low, high] = gaps.front();
    if (high - low < 2) continue;
    const size_t middle = (low + high) / 2;
    spread.push_back(all[middle]);
    gaps.emplace_back(low, middle), gaps.emplace_back(middle, high);
  }
  return spread;
}

}  // namespace

void Suspects::note_signal(Actor warp, Time time) {
  signals_[warp].push_back(time), signals_[{warp.task, warp.block}].push_back(time);
}

uint32_t Suspects::signals_of(Actor actor, Time before) const {
  const auto found = signals_.find(actor);
  if (found == signals_.end()) return 0;
  const std::vector<Time>& times = found->second;
  return std::lower_bound(times.begin(), times.end(), before) - times.begin();
}

// A signal at the access's own time may be before it or after. The delay then only starts sooner.
Delay Suspects::delay_after(const Access& access) const {
  return {access.actor, access.time ? signals_of(access.actor, *access.time) : Delay::kAll};
}

void Suspects::note(const Access& earlier, const Access& later) {
  const auto add = [&](const Trial& trial) {
    std::set<Trial>& trials =
        by_pair_[{earlier.instruction, later.instruction, bool(trial.second)}];
    if (trials.size() < kMostOfAPair) trials.insert(trial);
  };
  const Delay delay = delay_after(earlier);
  add({delay});
  if (earlier.time && delay.signals) add({{delay.actor, delay.signals - 1}, delay_after(later)});
}

std::vector<std::vector<Trial>> Suspects::in_rounds() const {
  std::vector<std::vector<Trial>> pairs, rounds;
  for (const auto& entry : by_pair_) pairs.push_back(spread_out(entry.second));
  std::stable_sort(pairs.begin(), pairs.end(),
                   [](auto& a, auto& b) { return a.size() < b.size(); });
  std::set<Trial> taken;
  for (size_t round = 0; !pairs.empty() && round < pairs.back().size(); ++round) {
    rounds.emplace_back();
    for (const std::vector<Trial>& trials : pairs) {
      if (round < trials.size() && taken.insert(trials[round]).second) {
        rounds.back().push_back(trials[round]);
      }
    }
  }
  return rounds;
}

}  // namespace kernelproof::sim
