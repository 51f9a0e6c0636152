// Happens-before, as one block's threads know it: from barriers, and from fences around flags.
#pragma once

#include "sim/machine/launch.h"
#include "sim/machine/races/touch.h"

namespace kernelproof::sim {

enum class Fence { Acquire = 1, Release = 2, Both = 3 };

// What a thread knows, or what has arrived at a barrier.
// Barriers pass on all of it, so one thread may fence and another use the flag.
struct Knowledge : Hearsay {
  Clock seen;            // through barriers, since the last one of the whole block
  Link fenced[kScopes];  // a strong store tells its readers this
};

class Ordering {
 public:
  static constexpr LaneMask kWholeWarp = ~LaneMask{0};

  explicit Ordering(BlockContext& block);
  void begin_block();

  Time now() const { return now_; }
  // Every access before this time precedes all that the block does from now on.
  Time last_barrier() const { return last_barrier_; }
  // The first time that no release has covered.
  Time era() const { return era_; }
  uint32_t warp_of(uint32_t thread) const { return thread >> warp_shift_; }

  void sync_block();
  void sync_lanes(uint32_t warp, LaneMask lanes);
  // A shuffle, a vote or a matrix product is no barrier, but its lanes' loads have been issued, so
  // their own later stores cannot overtake those.
  void meet(uint32_t warp, LaneMask lanes) {
    ++meetings_;
    if (habits_.has_relaxed_flags || habits_.has_block_atomic) share_hearsay(warp, lanes);
    if (lanes == kWholeWarp) return void(whole_meetings_[warp] = now_++);
    meet_in_part(warp, lanes);
  }
  // The two halves of a barrier between some of the threads.
  void release(uint32_t warp, LaneMask lanes, Knowledge& into);
  void acquire(uint32_t warp, LaneMask lanes, const Knowledge& from);
  // The first half, at a barrier of another block of the cluster.
  void release_afar(uint32_t warp, LaneMask lanes, Knowledge& into);
  void release_copies(Agent copier, Knowledge& into);

  void fence(uint32_t warp, LaneMask lanes, FenceScope scope, Fence fence);
  // For hardware that reads shared memory on its own, and sees only stores that a fence follows.
  void proxy_fence(uint32_t warp, LaneMask lanes);
  bool is_proxy_fenced(uint32_t thread, Time time) const {
    return time < proxy_barrier_ ||
           proxied_.seen.lanes_past(warp_of(thread), time) >> lane_of(thread) & 1;
  }
  // After a strong access. An atomic adds to what the flag tells, and a store replaces that.
  void set_flags(const Access& access, LaneMask lanes, bool replaces, bool is_shared);
  void read_flags(const Access& access, bool is_shared);

  // Calls visit(lanes, hearsay) for the lanes of the warp, as an access at this site knows it.
  template <class Visit>
  void for_each_hearsay(uint32_t warp, uint32_t site, Visit visit) const {
    if (!block_.launch.heeds_flags(site)) return visit(kWholeWarp, block_.launch.company->start);
    for (const View& view : views_[warp]) visit(view.lanes, view.knows);
  }

  // Whether a barrier of the block has come since the last flag that told a thread something.
  bool has_barrier_after(const Hearsay& knows) const {
    return knows.observed[kDeviceScope] == heard_at_barrier_.observed[kDeviceScope] &&
           knows.observed[kSystemScope] == heard_at_barrier_.observed[kSystemScope];
  }

  // A wait that asks for too little is safe if the signals have gone further by then. So a block's
  // first few signals, after a release or at an mbarrier, let all who wait go first.
  bool pauses_before_signal(uint32_t warp, bool is_at_barrier);

  // A loop that waits repeats one read, which is worth remembering only once.
  bool repeats_poll(const Access& access, const Payload& seen);
  void note_access(const Placed& placed) {
    busy_warps_ |= 1u << warp_of(placed.access.first_thread), news_ += !(placed.traits & kStrong);
  }
  // A strong store or an atomic has changed memory.
  void note_change(const Access& access);
  uint32_t vain_polls() const { return vain_polls_; }  // counted in rehearsals only
  // It stays the same while the block only polls, and sees what it saw before.
  uint64_t news() const { return news_ + changes_ + last_barrier_; }

  // As find_conflict asks. It may say no wrongly for several later threads, but not for one.
  bool precedes(const Touch& earlier, uint32_t bytes, const Touch& later, bool any);
  // For one later thread that `earlier` does not precede.
  const char* what_is_missing(const Touch& earlier, uint32_t bytes, const Touch& later);

 private:
  struct View {
    LaneMask lanes;
    Knowledge knows;
    int fenced_up_to = -1;  // the widest scope in which another fence would release nothing new
  };
  struct Origin {
    uint32_t block;
    Agent agent;
    LaneMask lanes;
  };

  // That some lanes' accesses precede a thread's, which stays so.
  struct Proof {
    uint64_t later_block = UINT64_MAX;
    LaneMask lanes;
    uint32_t block, agent, time, thread, earlier_traits, later_traits;
  };

  template <class Change>
  void change_views(uint32_t warp, LaneMask lanes, Change change);
  void gather(const Knowledge& from, LaneMask lanes, Knowledge& into);
  void meet_in_part(uint32_t warp, LaneMask lanes);
  LaneMask lanes_met_since(Time time, uint32_t thread, bool is_alone) const;
  Origin origin_of(const Touch& earlier, uint32_t bytes) const;
  Flags& flags_of(FenceScope scope);
  Link read_flag(uint64_t address, FenceScope scope);
  Signals::Release release_by(Agent agent) {
    return {block_.launch.first_block() + uint32_t(block_.index), agent, now_++, last_barrier_};
  }
  Signals::Coverage cover(Link link, Origin origin, Time time) {
    return signals_.cover(link, block_.launch.first_block() + origin.block, origin.agent, time,
                          origin.lanes);
  }
  Actor actor(int warp) const { return {block_.launch.rehearsed_as, uint32_t(block_.index), warp}; }
  bool pauses_as_delayed(uint32_t warp);
  void suspect(const Touch& earlier, Origin origin, const Touch& later);
  bool is_guess(const Touch& touch, const Touch& beside) const;
  bool is_known_before(const Touch& earlier, uint32_t bytes, const Touch& later, bool any,
                       bool heeds_flags);
  bool is_proved_before(const Touch& earlier, uint32_t bytes, const Touch& later);
  void share_hearsay(uint32_t warp, LaneMask lanes);
  Link own_finished_loads();
  int lane_of(uint32_t thread) const { return thread - (warp_of(thread) << warp_shift_); }
  bool uses_flags(const Access& access, FenceScope scope, bool is_shared) const;

  BlockContext& block_;
  const Habits habits_;
  const uint32_t warp_shift_;
  Signals own_signals_;
  Flags own_flags_;
  Signals& signals_;  // the launch's, if blocks signal to each other
  Time now_ = 1, last_barrier_ = 1, era_ = 1;
  std::vector<std::vector<View>> views_;  // by warp: its lanes, in groups that know the same
  uint32_t changed_warps_ = 0;            // since the last barrier of the whole block
  uint32_t busy_warps_ = 0;               // since their last fence
  std::pair<Time, Link> loads_before_barrier_;
  uint32_t pauses_left_ = 0, rounds_ = 0;
  bool has_signalled_ = false;  // since the last pause
  Time paused_era_ = 0;
  Time proxy_barrier_ = 0;
  Knowledge proxied_;
  Hearsay heard_at_barrier_;
  Time meetings_ = 0;
  Time whole_meetings_[kMaxBlockWarps] = {};
  std::vector<std::pair<Time, LaneMask>> last_meetings_;  // by thread, of part of its warp
  std::vector<uint64_t> polls_;
  std::vector<Proof> proofs_;  // a cache

  // For rehearsals.
  std::unordered_map<uint64_t, uint64_t> last_polled_;  // by warp and instruction: what it saw
  uint64_t news_ = 0, changes_ = 0, changes_at_late_pause_ = 0;
  uint32_t vain_polls_ = 0, late_pauses_left_ = 0;
};

}  // namespace kernelproof::sim
