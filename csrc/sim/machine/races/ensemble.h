// Pending tasks of several streams, as they take turns in one rehearsal.
#pragma once

#include "sim/machine/races/stream_races.h"
#include "sim/machine/scheduler.h"
#include "sim/machine/strands.h"

namespace kernelproof::sim {

// Of the tasks that can go on, the one that is first in the order does. Those that a delay has made
// late come after all others. In a mixed rehearsal, a task goes to the back after each turn.
class Ensemble {
 public:
  // What a task's launch needs to take part.
  struct Role {
    uint32_t number;  // from 1 on, in the order of issue
    StreamRaces& races;
    StreamRaces::Running* traced;
    // Returns when it is the task's turn again, and then whether it may go on.
    std::function<bool(Lull)> give_way;
  };
  using Perform = std::function<Progression(const Task&, const Role&)>;

  // The tasks are in the order of issue, and `order` has their indices.
  Ensemble(const std::vector<TaskRef>& tasks, std::vector<size_t> order, Rehearsal& rehearsal,
           Perform perform);

  // Returns the races between the tasks.
  std::vector<Finding> run();

 private:
  struct Player {
    enum State { Pending, Ready, Stalled, Ended, CutShort };

    TaskRef task, twin;
    std::vector<const Player*> after;
    State state = Pending;
  };

  bool is_late(const Player& player) const;
  Player* next_player();
  void hand_over_to(Player& player);
  void play(const Task& twin, const Job& job);
  bool give_way(Player& player, Lull lull);
  void note_progress(const Player& player);

  std::vector<size_t> order_;
  Rehearsal& rehearsal_;
  const Perform perform_;
  Agenda agenda_;  // of the twins, which it orders as the real one does their tasks
  StreamRaces races_;
  Strands strands_;
  std::vector<Player> players_;
  Player* turn_ = nullptr;
  bool is_over_ = false;
  std::vector<Finding> findings_;
};

}  // namespace kernelproof::sim
