#include "sim/machine/races/suspects.h"

#include <algorithm>
#include <deque>

namespace kernelproof::sim {
namespace {

// The first, the last, and then those halfway between the ones before.
std::vector<Delay> spread_out(const std::set<Delay>& delays) {
  const std::vector<Delay> all(delays.begin(), delays.end());
  std::vector<Delay> spread{all.front(), all.back()};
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

std::vector<std::vector<Delay>> Suspects::in_rounds() const {
  std::vector<std::vector<Delay>> pairs, rounds;
  for (const auto& entry : by_pair_) pairs.push_back(spread_out(entry.second));
  std::stable_sort(pairs.begin(), pairs.end(), [](auto& a, auto& b) { return a.size() < b.size(); });
  std::set<Delay> taken;
  for (size_t round = 0; !pairs.empty() && round < pairs.back().size(); ++round) {
    rounds.emplace_back();
    for (const std::vector<Delay>& delays : pairs) {
      if (round < delays.size() && taken.insert(delays[round]).second) {
        rounds.back().push_back(delays[round]);
      }
    }
  }
  return rounds;
}

}  // namespace kernelproof::sim
