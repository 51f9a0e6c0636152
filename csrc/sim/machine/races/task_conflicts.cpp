#include "sim/machine/races/task_conflicts.h"

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

using Stamp = Footprint::Stamp;

// A sector that thousands of threads use would take steps by their square. Its check ends when two
// tasks have used up these.
constexpr uint64_t kSpareSteps = 1 << 24, kStepsOfATouch = 64;

// To another device, an atomic of the device's scope is as one of a block's is to another block.
Touch touch_of(Traits traits, uint32_t bytes, bool is_one_device) {
  const bool is_too_narrow = !is_one_device && traits & kDeviceScoped;
  return {{}, bytes, 0, 0, 0, Traits(traits | (is_too_narrow ? kBlockScoped : 0))};
}

// Whether the later of two accesses to a byte would race with the earlier, if nothing ordered them.
bool would_race(Traits earlier, Traits later, bool is_one_device) {
  const Touch touches[] = {{}, touch_of(earlier, 1, is_one_device)};
  Touch last = touch_of(later, 1, is_one_device);
  last.follow(touches, 1);
  return find_conflict(touches, last, true, [](auto&&...) { return false; }).has_value();
}

bool could_race(Traits one, Traits other, bool is_one_device) {
  return would_race(one, other, is_one_device) || would_race(other, one, is_one_device);
}

// One instruction's accesses. With a stamp, only one lane's.
struct Side {
  const Trace* trace;
  const Footprint* footprint;
  Footprint::Part part;
  const Footprint::Touched* touched;
  uint64_t turn;       // of its stamp, or else of its instruction's first access
  uint32_t bytes = 0;  // in the sector that is being checked
  const Stamp* stamp = nullptr;
  int lane = 0;

  bool is_stamped() const { return footprint->detail == Footprint::Detail::Stamped; }
  bool is_blurred() const { return footprint->detail == Footprint::Detail::Blurred; }
};

// Neither a copy nor the host has atomics, so their plain accesses serve as flags.
bool is_flag_of(const Side& plain, const Side& strong) {
  const Traits own = strong.part.traits;
  if (plain.trace->listing || !strong.trace->listing || !(own & kStrong)) return false;
  if (!plain.trace->runs_on_host()) {
    return strong.part.polls() && (plain.part.signals || plain.trace->kind == JobKind::Copy);
  }
  if (plain.part.writes()) return strong.part.polls() && reaches(own, kSystemScope);
  return !(own & kUpdates) || strong.trace->listing->habits.has_device_fence;
}

std::vector<Side> sides_of(const Trace& trace, const Footprint& footprint) {
  std::map<uint32_t, uint64_t> turns;  // by site
  for (const auto& [part, touched] : footprint.parts) {
    uint64_t& turn = turns.try_emplace(part.site, touched.turn).first->second;
    turn = std::min(turn, touched.turn);
  }
  std::vector<Side> sides;
  for (const auto& [part, touched] : footprint.parts) {
    sides.push_back({&trace, &footprint, part, &touched, turns[part.site]});
  }
  return sides;
}

// Makes the history of each sector that both tasks use from their footprints, for find_conflict.
class Judge {
 public:
  Judge(Signals& signals, const Trace& first, const Trace& second, Meeting meeting,
        Suspects* suspects)
      : signals_(signals),
        suspects_(suspects),
        first_(first),
        second_(second),
        meeting_(meeting),
        is_one_device_(first.device == second.device),
        overlap_(first.ended > second.began && !first.is_host() && !second.is_host()) {}

  std::optional<Finding> check() {
    const bool is_early = meeting_ == Meeting::EarlyStart;
    const std::vector<Side> early = sides_of(first_, first_.footprint),
                            late = sides_of(second_, is_early ? second_.early : second_.footprint);
    ByteSet contested;
    for (const Side& later : late) {
      for (const Side& earlier : early) {
        if (could_race(earlier.part.traits, later.part.traits, is_one_device_)) {
          contested.add(later.touched->bytes.shared_with(earlier.touched->bytes));
        }
      }
    }
    if (contested.empty()) return {};
    for (const std::vector<Side>* sides : {&early, &late}) {
      for (const Side& side : *sides) {
        if (!side.touched->bytes.shared_with(contested).empty()) involved_.push_back(side);
      }
    }
    std::optional<Finding> finding;
    const auto races = [&](uint64_t sector) { return bool(finding = check_sector(sector)); };
    if (!with_known_lines(contested).any_sector(races)) contested.any_sector(races);
    return finding;
  }

 private:
  // Not all the host's stores have an exact line, so a finding had better name one that has.
  ByteSet with_known_lines(const ByteSet& bytes) const {
    ByteSet known;
    for (const Side& side : involved_) {
      if (!side.trace->is_host() || !side.part.writes()) continue;
      if (!Origin{side.part.site}.is_only_a_start())
        known.add(side.touched->bytes.shared_with(bytes));
    }
    return known;
  }

  void add_uses(Side side, uint64_t sector) {
    if (!(side.bytes = side.touched->bytes.bytes_in(sector))) return;
    if (!side.is_stamped()) return uses_.push_back(side);
    const uint64_t begin = sector * kSectorBytes, end = begin + kSectorBytes;
    const std::vector<Stamp>& stamps = side.touched->stamps;
    auto next = std::partition_point(stamps.begin(), stamps.end(), [&](const Stamp& stamp) {
      return stamp.begin + Stamp::kMostBytes <= begin;
    });
    for (; next != stamps.end() && next->begin < end; ++next) {
      for (int index = 0; index < next->lanes && next->end() > begin; ++index) {
        const auto below = [&](uint64_t at) {
          return low_bits(std::clamp(at, begin, end) - begin);
        };
        side.bytes = below(next->begin_of(index) + next->bytes) & ~below(next->begin_of(index));
        side.stamp = &*next, side.lane = next->lane + index, side.turn = next->turn;
        if (side.bytes) uses_.push_back(side);
      }
    }
  }

  // A store can be silent because of a change, so where only turns of instructions are known, it
  // comes after those of its own, and in the first task after all.
  auto place_of(const Side& side) const {
    const bool is_silent = side.part.traits & kSilent, is_first = side.trace == &first_;
    return std::tuple(!overlap_ && !is_first, !overlap_ && is_first && is_silent && !side.stamp,
                      side.turn, is_silent || !side.part.writes());
  }

  std::optional<Finding> check_sector(uint64_t sector) {
    uses_.clear(), touches_.assign(1, {});
    for (const Side& side : involved_) add_uses(side, sector);
    std::sort(uses_.begin(), uses_.end(),
              [&](const Side& a, const Side& b) { return place_of(a) < place_of(b); });
    signals_.steps += uses_.size();
    most_steps_ += kStepsOfATouch * uses_.size();
    const auto side_of = [&](const Touch& touch) { return &uses_[&touch - &touches_[1]]; };
    bool scopes_matter = false, is_shared = false;
    for (const Side& later : uses_) {
      Touch touch = touch_of(later.part.traits, later.bytes, is_one_device_);
      touch.follow(touches_, touches_.size() - 1);
      touches_.push_back(touch);
      scopes_matter |= touch.traits & kBlockScoped, is_shared |= later.trace != uses_[0].trace;
      if (!is_shared || steps_ > most_steps_) continue;
      const auto conflict = find_conflict(
          CountedTouches{touches_.data(), steps_}, touch, scopes_matter,
          [&](const Touch& earlier, uint32_t, const Touch&, bool any) {
            return any ? vouches(*side_of(earlier), later) : is_safe(*side_of(earlier), later);
          });
      if (!conflict) continue;
      const uint64_t address = sector * kSectorBytes + first_lane(conflict->bytes);
      return describe(*side_of(conflict->earlier), later, address);
    }
    return {};
  }

  // Which thread has read a flag is told by the flag's mark, as another task may have done that.
  bool vouches(const Side& earlier, const Side& later) {
    return earlier.part.traits & kSilent &&
           (earlier.trace == later.trace || precedes(earlier, later, later.part.traits));
  }

  // A launch's own accesses have been checked as it ran.
  bool is_safe(const Side& earlier, const Side& later) {
    const Traits one = earlier.part.traits, other = later.part.traits;
    if (earlier.trace == later.trace || is_flag_of(earlier, later) || is_flag_of(later, earlier) ||
        (one & kStrong && lies_beside(one, other)) ||
        (other & kStrong && lies_beside(other, one))) {
      return true;
    }
    if (meeting_ == Meeting::AfterAFlag && one & kStrong) return true;
    if (precedes(earlier, later, other)) return suspect(earlier, later), true;
    if (meeting_ != Meeting::EarlyStart) {
      if (needs_no_acquire(earlier, later)) return suspect(earlier, later), true;
      return precedes(later, earlier, one) && (suspect(later, earlier), true);
    }
    // Unless it lets the next start sooner, a kernel's blocks have exited, and so have read all.
    return !earlier.part.writes() && !earlier.trace->listing->habits.launches_dependents;
  }

  // A flag has told the block that the earlier task is over, and a barrier has followed, as at the
  // start of vLLM's all-reduce. An acquire would only drop what the launch has cached before.
  bool needs_no_acquire(const Side& earlier, const Side& later) {
    if (!later.stamp || !later.stamp->has_barrier_after_flags) return false;
    if (earlier.trace->runs_on_host() || !has_heard_of_end(later, *earlier.trace)) return false;
    steps_ += uses_.size();
    return later.part.writes() || std::none_of(uses_.begin(), uses_.end(), [&](const Side& own) {
             return own.trace == later.trace && !(own.part.traits & (kStrong | kUncached)) &&
                    !has_heard_of_end(own, *earlier.trace);
           });
  }

  bool has_heard_of_end(const Side& side, const Trace& task) {
    const auto links = side.stamp->knows.links_between(kWrites, kStrong);
    return std::any_of(links.begin(), links.end(), [&](Link link) {
      return cover_of_task(link.for_lane(side.lane), task, 1).lanes;
    });
  }

  Signals::Coverage cover_of_task(Link link, const Trace& task, LaneMask wanted) {
    return signals_.cover(link, Trace::block_of(task.moment.timeline), kFirstCopier,
                          task.moment.serial, wanted);
  }

  void suspect(const Side& earlier, const Side& later) {
    if (!suspects_) return;
    const auto access_of = [](const Side& side) {
      Suspects::Access access{std::hash<std::string>()(side.trace->name) + side.part.site,
                              {uint32_t(side.trace->moment.serial)}};
      if (side.stamp) access.actor.block = side.stamp->block, access.time = side.stamp->time;
      return access;
    };
    suspects_->note(access_of(earlier), access_of(later));
  }

  bool precedes(const Side& earlier, const Side& later, Traits later_traits) {
    const Hearsay& knows = later.stamp          ? later.stamp->knows
                           : later.is_blurred() ? later.trace->company.heard
                                                : later.trace->known;
    for (const Link link : knows.links_between(earlier.part.traits, later_traits)) {
      if (leads_to(link.for_lane(later.lane), earlier)) return true;
    }
    // A flag's store is safe before whatever follows a read that saw it. But a copy into a counter
    // is more likely to be setting it up.
    const bool is_flag =
        earlier.part.traits & kStrong ||
        (later.part.writes() && (earlier.trace->runs_on_host() || !(later_traits & kUpdates)));
    if (!is_flag || earlier.part.traits & later_traits & kStrong) return false;
    const auto links = knows.links_between(kWrites, kStrong);
    return std::any_of(links.begin(), links.end(), [&](Link link) {
      return signals_.leads_to(link.for_lane(later.lane), earlier.touched->seen);
    });
  }

  bool leads_to(Link link, const Side& side) {
    if (const Stamp* stamp = side.stamp) {
      const LaneMask own = side.part.traits & kCollective ? ~LaneMask{0} : lane_bit(side.lane);
      const uint64_t block = side.trace->first_block + stamp->block;
      if (signals_.cover(link, block, stamp->warp, stamp->time, own).lanes & own) return true;
    }
    if (meeting_ == Meeting::EarlyStart && !side.is_blurred()) return false;
    const Signals::Coverage whole = cover_of_task(link, *side.trace, !side.is_blurred());
    return whole.lanes || (side.is_blurred() && whole.has_later_release);
  }

  static bool reads_a_flag_of(const Side& reader, const Side& writer) {
    for (const auto& [part, touched] : reader.footprint->parts) {
      if (!(part.traits & kObserves)) continue;
      for (const auto& [other, flags] : writer.footprint->parts) {
        if (other.signals && !touched.bytes.shared_with(flags.bytes).empty()) return true;
      }
    }
    return false;
  }

  // Empty if no flag seems to be meant to order them.
  std::string flaw_of_flags(const Side& earlier, const Side& later) {
    const bool is_far =
        !is_one_device_ || earlier.trace->runs_on_host() || later.trace->runs_on_host();
    if (earlier.part.traits & later.part.traits & kStrong) {
      return is_far ? "an atomic reaches another device only with system scope"
                    : "an atomic of block scope does not reach another launch";
    }
    if (precedes(earlier, later, later.part.traits | kUncached) ||
        precedes(later, earlier, earlier.part.traits | kUncached)) {
      return kMissingAcquire;
    }
    if (meeting_ != Meeting::AfterAFlag && !reads_a_flag_of(earlier, later) &&
        !reads_a_flag_of(later, earlier)) {
      return "";
    }
    return is_far ? "a flag orders them only if it is waited for, has system scope, and has a "
                    "__threadfence_system() before it is set and after it is read"
                  : "a flag orders them only if it is waited for, and has a __threadfence() "
                    "before it is set and after it is read";
  }

  static Finding finding_at(const Side& side, FindingKind kind, uint64_t address) {
    Finding finding{kind};
    finding.address = address;
    const Origin call = side.trace->origin;
    finding.launched_from = side.trace->listing ? call.lines() : call.place();
    if (side.trace->runs_on_host()) finding.source = Origin{side.part.site}.place();
    if (const Listing* listing = side.trace->listing.get()) {
      const Site& site = listing->sites[side.part.site];
      finding.kernel = side.trace->name;
      finding.instruction = site.instruction;
      finding.source = listing->describe(site.source);
      finding.caller = listing->describe(site.caller);
    }
    return finding;
  }

  // The task that was issued later is the one that should have waited.
  Finding describe(Side early, Side late, uint64_t address) {
    const std::string flaw = flaw_of_flags(early, late);
    if (late.trace->is_host() ||
        (!early.trace->is_host() && early.trace->moment.serial > late.trace->moment.serial)) {
      std::swap(early, late);
    }
    if (early.trace->is_host()) {
      Finding finding = finding_at(late, FindingKind::HostRace, address);
      const std::string place = Origin{early.part.site}.at_place();
      finding.detail = text(
          {"the host ", early.part.verb(), " memory that ", late.trace->subject(), " ",
           late.part.verb(), place.empty() ? "" : ", and does so ", place,
           ", after it has issued that and before it has waited for it: ",
           flaw.empty() ? "a synchronisation of its stream, or of an event after it, is missing"
                        : flaw});
      return finding;
    }
    const Finding other = finding_at(early, FindingKind::StreamRace, address);
    const std::string &source = other.source, &origin = other.launched_from;
    Finding finding = finding_at(late, FindingKind::StreamRace, address);
    finding.detail =
        text({late.trace->subject(), " ", late.part.verb(), " memory that ", early.trace->subject(),
              " ", early.part.verb(), source.empty() ? "" : " at ", source,
              origin.empty() ? "" : " (launched from ", origin, origin.empty() ? "" : ")",
              meeting_ == Meeting::EarlyStart
                  ? ", which may still run: a griddepcontrol.wait before that is missing"
              : flaw.empty() ? " on another stream, and neither waits for the other"
                             : " on another stream: " + flaw});
    return finding;
  }

  Signals& signals_;
  Suspects* const suspects_;
  const Trace &first_, &second_;
  const Meeting meeting_;
  const bool is_one_device_, overlap_;
  std::vector<Side> involved_;
  // Of one sector, from the oldest on. The touches start at 1.
  std::vector<Side> uses_;
  std::vector<Touch> touches_;
  uint64_t steps_ = 0, most_steps_ = kSpareSteps;
};

}  // namespace

bool may_conflict(Footprint::Part one, Footprint::Part other) {
  return could_race(one.traits, other.traits, false);
}

std::optional<Finding> race_between(Signals& signals, const Trace& first, const Trace& second,
                                    Meeting meeting, Suspects* suspects) {
  if (first.runs_on_host() && second.runs_on_host() && !first.is_host())
    return {};  // as by a mutex
  return Judge(signals, first, second, meeting, suspects).check();
}

}  // namespace kernelproof::sim
