#include "sim/machine/races/task_conflicts.h"

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

using Stamp = Footprint::Stamp;

// Beyond this many pairs of accesses that flags order, the rest of two tasks' are taken to be so.
constexpr int64_t kMostPairs = 1 << 22;

// The rule of find_conflict, for two accesses to one byte that nothing orders.
bool would_race(Traits earlier, Traits later, bool is_one_device) {
  const auto touch_of = [&](Traits traits) {
    const bool is_too_narrow = !is_one_device && traits & kDeviceScoped;
    return Touch{{}, 1, 0, 0, 0, Traits(traits | (is_too_narrow ? kBlockScoped : 0))};
  };
  const Touch touches[] = {{}, touch_of(earlier)};
  Touch last = touch_of(later);
  last.follow(touches, 1);
  const auto is_guess = [](Traits one, Traits other) {
    return one & kStrong && lies_beside(one, other);
  };
  return find_conflict(touches, last, true,
                       [&](const Touch&, uint32_t, const Touch&, bool any) {
                         return !any && (is_guess(earlier, later) || is_guess(later, earlier));
                       })
      .has_value();
}

// One instruction's accesses. With a stamp, only one lane's.
struct Side {
  const Trace* trace;
  const Footprint* footprint;
  Footprint::Part part;
  const Footprint::Touched* touched;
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

class Judge {
 public:
  Judge(Signals& signals, const Trace& first, const Trace& second, Meeting meeting)
      : signals_(signals),
        meeting_(meeting),
        is_one_device_(first.device == second.device),
        overlap_(first.ended > second.began && !first.is_host() && !second.is_host()) {}

  std::optional<Finding> check(Side earlier, Side later) {
    if (!conflict(earlier, later)) return {};
    const auto address = later.touched->bytes.first_shared_with(earlier.touched->bytes);
    if (!address) return {};
    if (!later.is_stamped()) return check_bytes(earlier, later, *address);
    for (const Stamp& stamp : later.touched->stamps) {
      if (!earlier.touched->bytes.first_in(stamp.begin, stamp.end())) continue;
      for (int index = 0; index < stamp.lanes && pairs_ < kMostPairs; ++index) {
        later.stamp = &stamp, later.lane = stamp.lane + index;
        const uint64_t begin = stamp.begin_of(index);
        if (auto finding = check_range(earlier, later, begin, begin + stamp.bytes)) return finding;
      }
    }
    return {};
  }

 private:
  bool conflict(const Side& earlier, const Side& later) const {
    const Traits one = earlier.part.traits, other = later.part.traits;
    if (!would_race(one, other, is_one_device_)) return false;
    if (overlap_ && !would_race(other, one, is_one_device_)) return false;
    if (meeting_ == Meeting::AfterAFlag && one & kStrong) return false;
    // Unless it lets the next start sooner, a kernel's blocks have exited, and so have read all.
    if (meeting_ == Meeting::EarlyStart && !earlier.part.writes() &&
        !earlier.trace->listing->habits.launches_dependents) {
      return false;
    }
    return !is_flag_of(earlier, later) && !is_flag_of(later, earlier);
  }

  // For a later task whose accesses are all alike.
  std::optional<Finding> check_bytes(Side earlier, const Side& later, uint64_t shared) {
    if (!earlier.is_stamped()) return check_pair(earlier, later, shared);
    for (const Stamp& stamp : earlier.touched->stamps) {
      for (int index = 0; index < stamp.lanes; ++index) {
        const uint64_t begin = stamp.begin_of(index);
        const auto address = later.touched->bytes.first_in(begin, begin + stamp.bytes);
        earlier.stamp = &stamp, earlier.lane = stamp.lane + index;
        if (auto finding = address ? check_pair(earlier, later, *address) : std::nullopt) {
          return finding;
        }
      }
    }
    return {};
  }

  // For one later lane.
  std::optional<Finding> check_range(Side earlier, const Side& later, uint64_t begin,
                                     uint64_t end) {
    const auto address = earlier.touched->bytes.first_in(begin, end);
    if (!address) return {};
    if (!earlier.is_stamped()) return check_pair(earlier, later, *address);
    const std::vector<Stamp>& stamps = earlier.touched->stamps;
    auto next = std::partition_point(stamps.begin(), stamps.end(), [&](const Stamp& stamp) {
      return stamp.begin + Stamp::kMostBytes <= begin;
    });
    for (; next != stamps.end() && next->begin < end; ++next) {
      for (int index = 0; index < next->lanes && next->end() > begin; ++index) {
        const uint64_t own = next->begin_of(index);
        if (own >= end || own + next->bytes <= begin) continue;
        earlier.stamp = &*next, earlier.lane = next->lane + index;
        if (auto finding = check_pair(earlier, later, std::max(own, begin))) return finding;
      }
    }
    return {};
  }

  std::optional<Finding> check_pair(const Side& earlier, const Side& later, uint64_t address) {
    ++pairs_;
    if (precedes(earlier, later, later.part.traits)) return {};
    if (meeting_ != Meeting::EarlyStart && precedes(later, earlier, earlier.part.traits)) return {};
    // A read is safe after any one store of its value.
    const auto is_silent = [](Footprint::Part part) { return part.traits & kSilent; };
    if (later.trace->listing && !later.part.writes() && is_plain_write(earlier.part.traits) &&
        later.footprint->has_part_in(address, address + 1, is_silent)) {
      return {};
    }
    return describe(earlier, later, address);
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
    const Moment& moment = side.trace->moment;
    const Signals::Coverage whole = signals_.cover(link, Trace::block_of(moment.timeline),
                                                   kFirstCopier, moment.serial, !side.is_blurred());
    return whole.lanes || (side.is_blurred() && whole.has_later_release);
  }

  static bool reads_a_flag_of(const Side& reader, const Side& writer) {
    for (const auto& [part, touched] : reader.footprint->parts) {
      if (!(part.traits & kObserves)) continue;
      for (const auto& [other, flags] : writer.footprint->parts) {
        if (other.signals && touched.bytes.first_shared_with(flags.bytes)) return true;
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
    finding.launched_from = side.trace->origin;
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
      finding.detail = text(
          {"the host ", early.part.verb(), " memory that ", late.trace->subject(), " ",
           late.part.verb(), ", after it has issued that and before it has waited for it: ",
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
  const Meeting meeting_;
  const bool is_one_device_, overlap_;
  int64_t pairs_ = 0;
};

}  // namespace

bool may_conflict(Footprint::Part one, Footprint::Part other) {
  return would_race(one.traits, other.traits, false) || would_race(other.traits, one.traits, false);
}

std::optional<Finding> race_between(Signals& signals, const Trace& first, const Trace& second,
                                    Meeting meeting) {
  if (first.runs_on_host() && second.runs_on_host() && !first.is_host())
    return {};  // as by a mutex
  Judge judge(signals, first, second, meeting);
  const Footprint& own = meeting == Meeting::EarlyStart ? second.early : second.footprint;
  for (const auto& [part, touched] : own.parts) {
    for (const auto& [other_part, other] : first.footprint.parts) {
      const Side earlier{&first, &first.footprint, other_part, &other};
      if (auto finding = judge.check(earlier, {&second, &own, part, &touched})) return finding;
    }
  }
  return {};
}

}  // namespace kernelproof::sim
