// Barriers and streams order two accesses in every run. A flag may do so only in this one, as when
// a lock happened to be free. Such pairs are suspects, and each says how it could be made to race.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "sim/machine/races/clock.h"

namespace kernelproof::sim {

// Those who can be made late.
struct Actor {
  static constexpr int kWholeBlock = -1;

  uint32_t task;  // its number among those that are rehearsed together, and 0 for one alone
  uint32_t block = 0;
  int warp = kWholeBlock;

  auto key() const { return std::tuple(task, block, warp); }
  bool operator<(const Actor& other) const { return key() < other.key(); }
};

// Once it has given so many signals, the actor gives further ones only while all others wait.
struct Delay {
  static constexpr uint32_t kAll = UINT32_MAX;  // so it is the tasks after its own that are late

  Actor actor;
  uint32_t signals = kAll;

  bool operator<(const Delay& other) const {
    return std::tie(actor, signals) < std::tie(other.actor, other.signals);
  }
};

// The second delay ends the first.
struct Trial {
  Delay first;
  std::optional<Delay> second;

  bool operator<(const Trial& other) const {
    return std::tie(first, second) < std::tie(other.first, other.second);
  }
};

class Suspects {
 public:
  struct Access {
    uint64_t instruction;
    Actor actor;
    std::optional<Time> time;  // if it has one within its task
  };

  // A warp has changed a flag.
  void note_signal(Actor warp, Time time);
  uint32_t signals_of(Actor actor, Time before = UINT32_MAX) const;

  // Two trials follow. In one, the earlier actor is late to tell of its access. But it may hold a
  // lock that the later one needs first. So in the other it is late to take that, and the later one
  // is then late to tell.
  void note(const Access& earlier, const Access& later);
  bool empty() const { return by_pair_.empty(); }

  // Round by round, each has one more trial of each kind for each pair of instructions. Rare pairs
  // come first, since what a lock guards meets at every turn, and a mistake beside it seldom.
  std::vector<std::vector<Trial>> in_rounds() const;

 private:
  Delay delay_after(const Access& access) const;

  std::map<Actor, std::vector<Time>> signals_;
  std::map<std::tuple<uint64_t, uint64_t, bool>, std::set<Trial>> by_pair_;
};

}  // namespace kernelproof::sim
