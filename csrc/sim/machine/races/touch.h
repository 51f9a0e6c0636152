// The history of a sector, and the one rule by which two accesses in it race.
#pragma once

#include <optional>

#include "sim/machine/races/clock.h"
#include "sim/machine/shape.h"

namespace kernelproof::sim {

// What the history adds to an access's own traits.
enum : Traits {
  kWrites = kFirstFreeTrait,
  kSilent = kWrites << 1,   // it stores what is there already
  kUpdates = kWrites << 2,  // an atomic; without kWrites it left the value as it was
  kRetries = kWrites << 3,  // an atomic that makes a stale read before it harmless
  kSpread = kWrites << 4,   // its threads share out its bytes, rather than each touch them all
  kCoarse = kWrites << 5,   // only its block is known, not its threads
  kNarrow = kWrites << 6,   // of less than a word
};

// An access whose lanes have passed the checks of their addresses.
struct Placed {
  const Access& access;
  Shape& shape;
  uint64_t base;
  uint64_t zones;  // a set that it shares with every access to the same bytes
  Traits traits;
  LaneMask silent = 0;
  bool repeats = false;  // it is a poll, and like the last
  // An asynchronous access is checked as it starts, and remembered as it ends.
  enum { Whole, Start, End } phase = Whole;

  // The lanes that set a flag: those that change it, and their neighbours that store the same. A
  // store of what it holds already tells nothing, as a reader may have seen the earlier one.
  LaneMask setting_lanes() const {
    LaneMask lanes = access.lanes & ~silent;
    for (int lane : EachLane(access.lanes & silent & ~LaneMask{1})) {
      const bool shares = access.address[lane - 1] == access.address[lane];
      lanes |= (lanes >> (lane - 1) & shares) << lane;
    }
    return lanes;
  }
  LaneMask setting_lanes(const AtomicUpdate& update) const {
    if (update.kind == AtomicUpdate::Compare) return access.lanes & ~silent;
    return update.kind == AtomicUpdate::Swap ? setting_lanes() : access.lanes;
  }
};

inline Traits traits_of(const Access& access, const AtomicUpdate& update) {
  const bool retries = update.kind == AtomicUpdate::Compare || update.kind == AtomicUpdate::Extreme;
  return access.traits | kWrites | kUpdates | (retries ? kRetries : 0);
}

inline bool is_plain_write(Traits traits) { return (traits & (kWrites | kStrong)) == kWrites; }

inline Traits with_width(Traits traits, uint32_t size) { return traits | (size < 4 ? kNarrow : 0); }

// Whether the one only reads a whole word, and the other is a plain access to a part. If the read
// is strong, or a guess that a swap will check, as in NarrowSwaps, they do not race.
inline bool lies_beside(Traits whole, Traits part) {
  return !(whole & (kWrites | kNarrow)) && (part & (kNarrow | kStrong)) == kNarrow;
}

// Neighbouring threads' use of one sector. It leads to the older ones, by their numbers, in one
// list for each kind, so that a check passes over the kinds that cannot conflict.
struct Touch {
  enum List { kReadList, kWriteList, kStrongList, kLists };

  uint32_t older[kLists];
  uint32_t bytes;
  uint32_t block;  // or the agent, with kAsync
  Time time;
  uint32_t site;
  Traits traits;
  uint16_t thread : 10, further_threads : 6;

  static Touch of(Touch whole, const Part& part) {
    whole.bytes = part.bytes;
    if (!(whole.traits & kBulk)) {
      whole.thread += part.lane, whole.further_threads = part.count - 1;
      if (part.spread) whole.traits |= kSpread;
    }
    if (part.silent) whole.traits ^= whole.traits & kUpdates ? kWrites : kSilent;
    return whole;
  }

  List list() const {
    return traits & kStrong ? kStrongList : traits & kWrites ? kWriteList : kReadList;
  }
  bool changes() const { return (traits & (kWrites | kSilent)) == kWrites; }
  // Whatever came before it had to be ordered with it, so later checks can stop here.
  bool replaces() const { return changes() && !(traits & kStrong); }
  uint32_t threads() const { return further_threads + 1; }
  uint32_t element_bytes() const { return lane_count(bytes) / (traits & kSpread ? threads() : 1); }

  // Which of its threads, counted from the first, touch some of these bytes of it.
  LaneMask threads_on(uint32_t some) const {
    if (!(traits & kSpread) || some == bytes) return low_bits(threads());
    const uint32_t size = element_bytes(), start = first_lane(bytes);
    return low_bits((31 - __builtin_clz(some) - start) / size + 1) &
           ~low_bits((first_lane(some) - start) / size);
  }

  Touch of_thread(uint32_t index) const {
    Touch own = *this;
    const uint32_t size = element_bytes();
    if (traits & kSpread) own.bytes = low_bits(size) << (first_lane(bytes) + index * size);
    own.thread += index, own.further_threads = 0, own.traits &= ~kSpread;
    return own;
  }

  // Becomes the newest of a sector whose newest was `head`.
  template <class Touches>
  void follow(const Touches& touches, uint32_t head) {
    if (!head) return void(std::fill_n(older, kLists, 0));
    const Touch& last = touches[head];
    std::copy_n(last.older, kLists, older);
    older[last.list()] = head;
  }
};
static_assert(sizeof(Touch) == kSectorBytes);

// Counts the steps of a check.
struct CountedTouches {
  const Touch& operator[](uint32_t number) const { return ++steps, touches[number]; }

  const Touch* touches;
  uint64_t& steps;
};

struct Conflict {
  const Touch& earlier;
  uint32_t bytes;
};

// Two accesses race if nothing orders them, they are not both strong in a scope that holds both,
// and running them the other way round could change a value. So:
// - a silent store races only with atomics, and with the users of the value before the last change;
// - a read is safe after any one of the stores of its value;
// - an atomic store is safe before whatever follows a strong read that saw it.
// `later` has followed the sector's head. precedes(earlier, bytes, later, any) says whether all of
// the earlier threads on those bytes, or any one, are known to come before all the later ones.
template <class Touches, class Precedes>
std::optional<Conflict> find_conflict(const Touches& touches, const Touch& later,
                                      bool scopes_matter, Precedes precedes) {
  const Traits own = later.traits;
  uint32_t next[] = {own & kWrites ? later.older[Touch::kReadList] : 0,
                     later.older[Touch::kWriteList],
                     own & kStrong && !scopes_matter ? 0 : later.older[Touch::kStrongList]};
  uint32_t current = later.bytes, former = 0, vouched = 0, observed = 0;
  while (current | former) {
    uint32_t& newest = *std::max_element(next, next + Touch::kLists);
    if (!newest) break;
    const Touch& earlier = touches[newest];
    newest = earlier.older[&newest - next];
    const uint32_t now = earlier.bytes & current, before = earlier.bytes & former;
    if (!(now | before)) continue;

    const Traits other = earlier.traits;
    if (own & other & kStrong && !((own | other) & kBlockScoped)) continue;
    uint32_t suspect = 0;
    if (own & kSilent) {
      suspect = before | (other & kUpdates && other & kWrites ? now : 0);
    } else if (own & kWrites) {
      suspect = now;
    } else if (earlier.changes()) {
      suspect = now & ~vouched;
    } else if (other & kSilent && precedes(earlier, now, later, true)) {
      vouched |= now;
    }
    if (other & kStrong && other & (kWrites | kUpdates)) suspect &= ~observed;
    if (suspect && !precedes(earlier, suspect, later, false)) return Conflict{earlier, suspect};

    if (other & kObserves && !(own & kStrong) && precedes(earlier, now | before, later, true)) {
      observed |= now | before;
    }
    if (earlier.replaces()) {
      current &= ~now, former &= ~before;
      if (own & kSilent && now && !precedes(earlier, now, later, false)) former |= now;
    }
  }
  return {};
}

// Tries the threads together, and only if that fails one by one. Returns whether none races.
template <class Touches, class Precedes, class Report>
bool check_touch(const Touches& touches, const Touch& later, bool scopes_matter, Precedes precedes,
                 Report report) {
  if (!find_conflict(touches, later, scopes_matter, precedes)) return true;
  bool is_clean = true;
  for (uint32_t index = 0; index < later.threads(); ++index) {
    const Touch own = later.of_thread(index);
    if (const auto conflict = find_conflict(touches, own, scopes_matter, precedes)) {
      report(*conflict, own);
      is_clean = false;
    }
  }
  return is_clean;
}

}  // namespace kernelproof::sim
