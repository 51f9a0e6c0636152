#include "sim/machine/races/ensemble.h"

#include "sim/machine/setting.h"

namespace kernelproof::sim {

Ensemble::Ensemble(const std::vector<TaskRef>& tasks, std::vector<size_t> order,
                   Rehearsal& rehearsal, Perform perform)
    : order_(std::move(order)),
      rehearsal_(rehearsal),
      perform_(std::move(perform)),
      agenda_([this](const Task& twin, const Job& job) { play(twin, job); }),
      races_(agenda_, rehearsal.trial ? nullptr : &rehearsal.suspects) {
  players_.reserve(tasks.size());
  for (const TaskRef& task : tasks) {
    Player player{task};
    std::vector<TaskRef> twins;
    for (const Player& other : players_) {
      if (!task->follows({other.task->timeline, other.task->serial, UINT64_MAX})) continue;
      player.after.push_back(&other), twins.push_back(other.twin);
    }
    const Job& job = task->job;
    player.twin = agenda_.add({job.kind, job.name, [] {}, job.origin}, task->timeline, twins);
    players_.push_back(std::move(player));
  }
}

std::vector<Finding> Ensemble::run() {
  while (Player* const player = findings_.empty() ? next_player() : nullptr) hand_over_to(*player);
  is_over_ = true;
  for (Player& player : players_) {
    if (player.state == Player::Ready || player.state == Player::Stalled) hand_over_to(player);
  }
  strands_.rethrow();
  rehearsal_.work += Rehearsal::kWorkOfAStep * races_.steps();
  return std::move(findings_);
}

Ensemble::Player* Ensemble::next_player() {
  const auto has_ended = [](const Player* other) { return other->state == Player::Ended; };
  for (const bool takes_late : {false, true}) {
    for (const size_t index : order_) {
      Player& player = players_[index];
      const bool can_start = player.state == Player::Pending &&
                             std::all_of(player.after.begin(), player.after.end(), has_ended);
      if ((can_start || player.state == Player::Ready) && is_late(player) == takes_late)
        return &player;
    }
  }
  return nullptr;
}

void Ensemble::hand_over_to(Player& player) {
  if (player.state == Player::Pending) {
    strands_.start([&] {
      const Setting own(turn_, &player);
      player.state = Player::CutShort;  // if it throws
      agenda_.complete(player.twin);
    });
  } else {
    turn_ = &player;
  }
  while (turn_) strands_.pass();
  if (rehearsal_.order != Rehearsal::Mixed) return;
  const auto own = std::find(order_.begin(), order_.end(), &player - players_.data());
  std::rotate(own, own + 1, order_.end());
}

void Ensemble::play(const Task& twin, const Job& job) {
  Player& player = *turn_;
  const auto traced = races_.begin(twin, job, nullptr);
  const Role role{uint32_t(twin.serial), races_, traced.get(),
                  [&](Lull lull) { return give_way(player, lull); }};
  if (perform_(*player.task, role) == Progression::Ended) player.state = Player::Ended;
  note_progress(player);
  if (!traced) return;
  for (Finding& race : races_.end(*traced)) findings_.push_back(std::move(race));
}

bool Ensemble::give_way(Player& player, Lull lull) {
  if (is_over_) return false;
  if (lull != Lull::GoesOn) note_progress(player);
  player.state = lull == Lull::BeforeSignal ? Player::Ready : Player::Stalled;
  for (turn_ = nullptr; turn_ != &player;) strands_.pass();
  player.state = Player::CutShort;
  return !is_over_;
}

void Ensemble::note_progress(const Player& player) {
  const Delay* const next = rehearsal_.next_delay();
  if (next && next->actor.task == player.twin->serial && player.state == Player::Ended) {
    rehearsal_.delay = next;
  }
  for (Player& other : players_) {
    if (other.state == Player::Stalled) other.state = Player::Ready;
  }
}

bool Ensemble::is_late(const Player& player) const {
  if (!rehearsal_.delay) return false;
  const Player* const late = &players_[rehearsal_.delay->actor.task - 1];
  return late == &player || std::count(player.after.begin(), player.after.end(), late);
}

}  // namespace kernelproof::sim
