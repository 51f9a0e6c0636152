#include "sim/machine/races/ordering.h"

#include <utility>

namespace kernelproof::sim {
namespace {

constexpr size_t kRememberedPolls = 127, kRememberedProofs = 61;
constexpr uint32_t kPausesOfABlock = 64, kPausesOfADelay = 256, kPollsOfASpin = 8;

uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

}  // namespace

Ordering::Ordering(BlockContext& block)
    : block_(block),
      habits_(block.launch.habits),
      warp_shift_(first_lane(block.launch.model.warp_size)),
      signals_(habits_.signals_between_blocks() ? block.launch.board->signals : own_signals_),
      views_(warp_of(block.launch.shape.block.volume() - 1) + 1, {View{kWholeWarp}}) {}

// Time runs on from the block before, whose history thereby ends.
void Ordering::begin_block() {
  if (now_ > UINT32_MAX / 2) {
    now_ = 0, polls_.clear(), last_meetings_.clear();
    std::fill_n(whole_meetings_, kMaxBlockWarps, 0);
  }
  paused_era_ = era_ = last_barrier_ = ++now_;
  pauses_left_ = kPausesOfABlock, rounds_ = 0, has_signalled_ = false;
  if (block_.launch.rehearsal) vain_polls_ = 0, block_.resting = 0, last_polled_.clear();
  proxy_barrier_ = 0, proxied_ = {}, heard_at_barrier_ = {};
  busy_warps_ = ~0u;
  if (!std::exchange(changed_warps_, 0) && !habits_.observes) return;
  View first{kWholeWarp};
  if (block_.launch.company) first.knows = {block_.launch.company->start};
  for (std::vector<View>& views : views_) views.assign(1, first);
  own_signals_.clear();
  own_flags_.clear();
}

template <class Change>
void Ordering::change_views(uint32_t warp, LaneMask lanes, Change change) {
  std::vector<View>& views = views_[warp];
  changed_warps_ |= 1u << warp;
  for (size_t index = 0, count = views.size(); index < count; ++index) {
    if (!(views[index].lanes & lanes)) continue;
    if (const LaneMask others = views[index].lanes & ~lanes) {
      views.push_back(views[index]);
      views.back().lanes = others, views[index].lanes &= lanes;
    }
    change(views[index]);
  }
}

void Ordering::gather(const Knowledge& from, LaneMask lanes, Knowledge& into) {
  if (!habits_.observes) return;
  const auto add = [&](Link& to, Link link) {
    to = signals_.join(to, signals_.gather(link, lanes));
  };
  add(into.acquired, from.acquired);
  for (const FenceScope scope : kEveryScope) {
    add(into.fenced[scope], from.fenced[scope]);
    add(into.observed[scope], from.observed[scope]);
  }
}

void Ordering::sync_block() {
  last_barrier_ = ++now_;
  busy_warps_ = ~0u;
  if (!changed_warps_) return;
  View all{kWholeWarp};
  for (int warp : EachLane(changed_warps_)) {
    for (const View& view : views_[warp]) gather(view.knows, view.lanes, all.knows);
  }
  // The other warps know what all did at the last barrier, unless a later fence has replaced it.
  if (const uint32_t others = low_bits(views_.size()) & ~changed_warps_) {
    gather(views_[first_lane(others)][0].knows, kWholeWarp, all.knows);
  }
  for (std::vector<View>& views : views_) views.resize(1), views[0] = all;
  heard_at_barrier_ = all.knows;
  changed_warps_ = 0;
}

void Ordering::sync_lanes(uint32_t warp, LaneMask lanes) {
  std::vector<View>& views = views_[warp];
  changed_warps_ |= 1u << warp, busy_warps_ |= 1u << warp;
  if (views.size() == 1 && lanes == kWholeWarp && !habits_.observes) {
    return views[0].knows.seen.add({warp, now_++, lanes});
  }
  View joined{lanes};
  release(warp, lanes, joined.knows);
  for (View& view : views) view.lanes &= ~lanes;
  views.erase(std::remove_if(views.begin(), views.end(), [](View& view) { return !view.lanes; }),
              views.end());
  views.push_back(std::move(joined));
}

void Ordering::meet_in_part(uint32_t warp, LaneMask lanes) {
  last_meetings_.resize(views_.size() << warp_shift_);
  for (int lane : EachLane(lanes)) last_meetings_[(warp << warp_shift_) + lane] = {now_, lanes};
  ++now_;
}

LaneMask Ordering::lanes_met_since(Time time, uint32_t thread, bool is_alone) const {
  if (time <= whole_meetings_[warp_of(thread)]) return kWholeWarp;
  if (!is_alone || last_meetings_.empty() || time > last_meetings_[thread].first) return 0;
  return last_meetings_[thread].second;
}

void Ordering::release(uint32_t warp, LaneMask lanes, Knowledge& into) {
  for (const View& view : views_[warp]) {
    if (!(view.lanes & lanes)) continue;
    into.seen.join(view.knows.seen);
    gather(view.knows, view.lanes & lanes, into);
  }
  into.seen.add({warp, now_++, lanes});
}

void Ordering::acquire(uint32_t warp, LaneMask lanes, const Knowledge& from) {
  busy_warps_ |= 1u << warp, ++news_;
  change_views(warp, lanes, [&](View& view) {
    view.knows.seen.join(from.seen);
    gather(from, kWholeWarp, view.knows);
  });
}

void Ordering::release_afar(uint32_t warp, LaneMask lanes, Knowledge& into) {
  for (const View& view : views_[warp]) {
    if (!(view.lanes & lanes)) continue;
    const Link link = signals_.release(release_by(warp), view.knows.seen, view.knows.acquired);
    into.acquired = signals_.join(into.acquired, signals_.gather(link, view.lanes & lanes));
  }
  era_ = now_;
}

void Ordering::proxy_fence(uint32_t warp, LaneMask lanes) {
  proxy_barrier_ = last_barrier_;
  release(warp, lanes, proxied_);
}

void Ordering::release_copies(Agent copier, Knowledge& into) {
  into.seen.add({copier, now_++, kWholeWarp});
}

void Ordering::fence(uint32_t warp, LaneMask lanes, FenceScope scope, Fence fence) {
  if (!habits_.observes) return;
  if (busy_warps_ >> warp & 1) {
    for (View& view : views_[warp]) view.fenced_up_to = -1;
    busy_warps_ &= ~(1u << warp);
  }
  change_views(warp, lanes, [&](View& view) {
    Knowledge& knows = view.knows;
    for (int within = 0; fence != Fence::Release && within <= scope; ++within) {
      const Link more = signals_.join(knows.acquired, std::exchange(knows.observed[within], {}));
      if (std::exchange(knows.acquired, more) != more) view.fenced_up_to = -1;
    }
    if (fence == Fence::Acquire || view.fenced_up_to >= scope) return;
    const Link released = signals_.release(release_by(warp), knows.seen, knows.acquired);
    std::fill_n(knows.fenced, scope + 1, released);
    view.fenced_up_to = scope;
    era_ = now_;
  });
}

// A flag tells the writer's block one thing, its device another, and the system a third.
bool Ordering::uses_flags(const Access& access, FenceScope scope, bool is_shared) const {
  if (scope == kBlockScope)
    return habits_.observes && (is_shared || habits_.has_block_fence || habits_.has_block_atomic);
  if (scope == kLoadsOnly && !habits_.has_relaxed_flags) return false;
  if (scope == kSystemScope && !block_.launch.company) return false;
  return habits_.signals_between_blocks() && !is_shared && reaches(access.traits, scope);
}

Flags& Ordering::flags_of(FenceScope scope) {
  if (scope == kBlockScope) return own_flags_;
  return block_.launch.board->flags[{scope, scope == kDeviceScope ? block_.launch.device : 0}];
}

Link Ordering::read_flag(uint64_t address, FenceScope scope) {
  Link link = flags_of(scope).at(address);
  Company* const company = block_.launch.company;
  if (!company || scope == kBlockScope) return link;
  if (scope != kLoadsOnly) link = signals_.join(link, company->told_by_writers(address, scope));
  Link& heard = scope == kLoadsOnly ? company->heard.observed[scope] : company->heard.acquired;
  heard = signals_.join(heard, link);
  return link;
}

// In cooperative groups' tiles of several warps, one lane acquires in the block's scope and tells
// the others by a shuffle alone.
void Ordering::share_hearsay(uint32_t warp, LaneMask lanes) {
  const auto share = [&](auto link_in) {
    Link all;
    bool is_news = false;
    for (View& view : views_[warp]) {
      if (!(view.lanes & lanes)) continue;
      all = signals_.join(all, signals_.gather(link_in(view), view.lanes & lanes));
    }
    for (View& view : views_[warp]) is_news |= view.lanes & lanes && link_in(view) != all;
    if (is_news) change_views(warp, lanes, [&](View& view) { link_in(view) = all; });
    return is_news;
  };
  if (habits_.has_relaxed_flags) {
    share([](View& view) -> Link& { return view.knows.observed[kLoadsOnly]; });
  }
  if (habits_.has_block_atomic && share([](View& view) -> Link& { return view.knows.acquired; })) {
    busy_warps_ |= 1u << warp;
  }
}

Link Ordering::own_finished_loads() {
  auto& [barrier, own] = loads_before_barrier_;
  if (std::exchange(barrier, last_barrier_) != last_barrier_) {
    own = signals_.release(release_by(kFirstCopier), {}, {}).for_every_lane();
  }
  return own;
}

void Ordering::set_flags(const Access& access, LaneMask lanes, bool replaces, bool is_shared) {
  has_signalled_ |= lanes != 0;
  if (lanes && replaces) note_change(access);
  replaces &= access.size >= Flags::kWordBytes;
  for (const FenceScope scope : kEveryScope) {
    if (!uses_flags(access, scope, is_shared)) continue;
    Flags& flags = flags_of(scope);
    for (const View& view : views_[warp_of(access.first_thread)]) {
      if (!(view.lanes & lanes)) continue;
      Link told = scope == kLoadsOnly
                      ? signals_.join(own_finished_loads(), view.knows.observed[scope])
                      : view.knows.fenced[scope];
      if (access.traits & kCollective) told = signals_.gather(told, kWholeWarp);
      for (int lane : EachLane(view.lanes & lanes)) {
        for (uint32_t at = 0; at < access.size; at += Flags::kWordBytes) {
          const uint64_t address = access.address[lane] + at;
          // Lanes that set one flag together all tell what they know.
          const bool shares =
              lane && lanes >> (lane - 1) & 1 && access.address[lane - 1] == access.address[lane];
          const Link before = replaces && !shares ? Link{} : flags.at(address).seen_from(lane);
          flags.set(address, signals_.join(before, told).for_lane(lane));
          if (scope != kSystemScope || is_device_address(address)) continue;
          Link& to_host = block_.launch.company->told_to_host;
          to_host = signals_.join(to_host, told.for_lane(lane));
        }
      }
    }
  }
}

void Ordering::read_flags(const Access& access, bool is_shared) {
  if (!(access.traits & kObserves)) return;
  for (const FenceScope scope : kEveryScope) {
    if (!uses_flags(access, scope, is_shared)) continue;
    const bool together = access.traits & kCollective;
    for (uint32_t at = 0; at < access.size; at += Flags::kWordBytes) {
      Link links[kMaxLanes];
      for (int lane : EachLane(access.lanes)) {
        links[lane] = read_flag(access.address[lane] + at, scope);
        if (!together) links[lane] = links[lane].seen_from(lane);
      }
      for (LaneMask rest = access.lanes; rest;) {
        const Link link = links[first_lane(rest)];
        LaneMask alike = 0;
        for (int lane : EachLane(rest)) alike |= LaneMask{links[lane] == link} << lane;
        rest &= ~alike;
        if (!link.node) continue;
        change_views(warp_of(access.first_thread), together ? kWholeWarp : alike, [&](View& view) {
          view.knows.observed[scope] = signals_.join(view.knows.observed[scope], link);
        });
      }
    }
  }
}

// One that holds a lock makes the others wait, and so goes on until it has given that back.
bool Ordering::pauses_as_delayed(uint32_t warp) {
  Rehearsal& rehearsal = *block_.launch.rehearsal;
  const auto is_for_it = [&](const Delay* delay) {
    return delay &&
           delay->actor.key() == actor(delay->actor.warp < 0 ? Actor::kWholeBlock : warp).key();
  };
  const Delay* const next = rehearsal.next_delay();
  if (is_for_it(next) && rehearsal.suspects.signals_of(next->actor) >= next->signals) {
    rehearsal.delay = next, late_pauses_left_ = kPausesOfADelay;
  } else if (!is_for_it(rehearsal.delay) || changes_at_late_pause_ == changes_ ||
             !late_pauses_left_) {
    return false;
  }
  changes_at_late_pause_ = changes_;
  const bool is_whole = rehearsal.delay->actor.warp == Actor::kWholeBlock;
  is_whole ? void(rehearsal.late_block_has_paused = true) : void(block_.resting = lane_bit(warp));
  return --late_pauses_left_, block_.paused = true;
}

bool Ordering::pauses_before_signal(uint32_t warp, bool is_at_barrier) {
  const Rehearsal* const rehearsal = block_.launch.rehearsal;
  if (rehearsal && rehearsal->trial && pauses_as_delayed(warp)) return true;
  if (!pauses_left_) return false;
  if (!is_at_barrier) {
    const Launch& launch = block_.launch;
    const bool has_released = std::exchange(paused_era_, era_) != era_;
    if (has_released && ++rounds_ > 1 && launch.rehearsal) launch.rehearsal->has_rounds = true;
    const bool pauses = launch.rehearses(Rehearsal::Mixed)
                            ? std::exchange(has_signalled_, false) || has_released
                            : has_released && (habits_.waits || launch.company);
    if (!pauses) return false;
    block_.paused = true;
  }
  return --pauses_left_, true;
}

bool Ordering::repeats_poll(const Access& access, const Payload& seen) {
  const uint64_t place = mixed(access.site, uint64_t{access.first_thread} << 32);
  uint64_t print = mixed(place, access.lanes);
  for (int lane : EachLane(access.lanes)) {
    uint64_t words[kMaxAccessBytes / 8] = {};
    copy_element(reinterpret_cast<uint8_t*>(words), seen.bytes + lane * access.size, access.size);
    print = mixed(mixed(mixed(print, access.address[lane]), words[0]), words[1]);
  }
  if (Rehearsal* const rehearsal = block_.launch.rehearsal) {
    const bool is_vain = std::exchange(last_polled_[place], print) == print;
    is_vain ? void(rehearsal->has_waited = true) : void(++news_);
    if (is_vain && ++vain_polls_ == kPollsOfASpin) rehearsal->spinners.insert(block_.index);
  }
  print = mixed(print, now_ - meetings_);
  polls_.resize(kRememberedPolls);
  return std::exchange(polls_[place % kRememberedPolls], print) == print;
}

Ordering::Origin Ordering::origin_of(const Touch& earlier, uint32_t bytes) const {
  if (earlier.traits & kAsync) return {uint32_t(block_.index), earlier.block, kWholeWarp};
  return {earlier.block, warp_of(earlier.thread),
          earlier.threads_on(bytes) << lane_of(earlier.thread)};
}

bool Ordering::is_guess(const Touch& touch, const Touch& beside) const {
  return lies_beside(touch.traits, beside.traits) &&
         (touch.traits & kStrong || block_.launch.is_retried(touch.site));
}

bool Ordering::precedes(const Touch& earlier, uint32_t bytes, const Touch& later, bool any) {
  if (earlier.list() == Touch::kReadList && later.traits & kStrong &&
      block_.launch.is_retried(earlier.site)) {
    return true;
  }
  if ((earlier.traits ^ later.traits) & kNarrow && !any &&
      (is_guess(earlier, later) || is_guess(later, earlier))) {
    return true;
  }
  const bool heeds_flags = block_.launch.heeds_flags(later.site);
  if (habits_.waits && heeds_flags && !any && !later.further_threads) {
    return is_proved_before(earlier, bytes, later);
  }
  return is_known_before(earlier, bytes, later, any, heeds_flags);
}

// A thread that takes a lock again and again would else search through all its turns each time.
bool Ordering::is_proved_before(const Touch& earlier, uint32_t bytes, const Touch& later) {
  const auto [block, agent, lanes] = origin_of(earlier, bytes);
  const Proof wanted{block_.index, lanes,        block,          agent,
                     earlier.time, later.thread, earlier.traits, later.traits};
  proofs_.resize(kRememberedProofs);
  Proof& proof = proofs_[mixed(mixed(block, earlier.time), later.thread << 16 | later.traits) %
                         kRememberedProofs];
  if (!std::memcmp(&proof, &wanted, sizeof proof)) return true;
  if (!is_known_before(earlier, bytes, later, false, true)) return false;
  // Within a warp, the answer can go by the very bytes.
  if (block != uint32_t(block_.index) || agent != warp_of(later.thread)) proof = wanted;
  return true;
}

bool Ordering::is_known_before(const Touch& earlier, uint32_t bytes, const Touch& later, bool any,
                               bool heeds_flags) {
  auto [block, agent, lanes] = origin_of(earlier, bytes);
  const bool is_near = block == uint32_t(block_.index), as_warp = earlier.traits & kCollective;
  const bool is_coarse = earlier.traits & kCoarse, is_alone = !later.further_threads;
  const uint32_t warp = warp_of(later.thread);
  const LaneMask own = low_bits(later.threads()) << lane_of(later.thread);
  any &= !(earlier.traits & kSpread);
  if (is_near && agent == warp) {
    const bool is_same = earlier.thread == later.thread && earlier.bytes == later.bytes &&
                         earlier.further_threads == later.further_threads &&
                         earlier.traits & later.traits & kSpread;
    if (as_warp || is_same || (any && !(own & ~lanes))) return true;
    if (is_alone) lanes &= ~own;
    if (!(earlier.traits & kWrites))
      lanes &= ~lanes_met_since(earlier.time, later.thread, is_alone);
    if (!lanes) return true;
  }

  for (const View& view : views_[warp]) {
    if (!(view.lanes & own)) continue;
    LaneMask past = is_near ? view.knows.seen.lanes_past(agent, earlier.time) : 0;
    const auto is_enough = [&, lanes = lanes] {
      return as_warp ? past : any ? past & lanes : !(lanes & ~past);
    };
    if (is_enough()) continue;
    for (const Link link : view.knows.links_between(earlier.traits, later.traits)) {
      if (!heeds_flags || is_enough()) break;
      if (!link.node || (link.varies() && !is_alone)) continue;
      const Signals::Coverage coverage = cover(link.for_lane(first_lane(own)),
                                               {block, agent, is_coarse ? 0 : lanes}, earlier.time);
      past |= is_coarse && coverage.has_later_release ? kWholeWarp : coverage.lanes;
    }
    if (!is_enough()) return false;
    if (block_.launch.rehearsal && !any) suspect(earlier, {block, agent, lanes}, later);
  }
  return true;
}

void Ordering::suspect(const Touch& earlier, Origin origin, const Touch& later) {
  Rehearsal& rehearsal = *block_.launch.rehearsal;
  if (rehearsal.trial || block_.launch.rehearsed_as || origin.agent >= kFirstCopier) return;
  const bool is_near = origin.block == uint32_t(block_.index);
  rehearsal.suspects.note(
      {earlier.site, is_near ? actor(origin.agent) : Actor{0, origin.block}, earlier.time},
      {later.site, actor(is_near ? warp_of(later.thread) : Actor::kWholeBlock), now_});
}

void Ordering::note_change(const Access& access) {
  Rehearsal* const rehearsal = block_.launch.rehearsal;
  if (!rehearsal) return;
  ++changes_, block_.changed = true;
  rehearsal->suspects.note_signal(actor(warp_of(access.first_thread)), now_);
}

const char* Ordering::what_is_missing(const Touch& earlier, uint32_t bytes, const Touch& later) {
  if (earlier.traits & later.traits & kStrong) {
    return "an atomic of block scope does not reach other blocks, so it needs device scope";
  }
  Touch fenced = later;
  fenced.traits |= kUncached;
  if (habits_.observes && is_known_before(earlier, bytes, fenced, false, true)) {
    return block_.launch.heeds_flags(later.site) ? kMissingAcquire
                                                 : "the flag is read once, or only so often, and "
                                                   "need not be set by then: a loop that "
                                                   "waits for it is missing";
  }
  if (earlier.traits & kAsync) return "a wait at the mbarrier of that copy is missing";
  if (earlier.site == later.site && earlier.changes() && later.changes()) {
    return "they store different values, which needs a barrier, an atomic or a single writer";
  }

  const auto [block, agent, lanes] = origin_of(earlier, bytes);
  const int lane = lane_of(later.thread);
  const std::vector<View>& views = views_[warp_of(later.thread)];
  const Knowledge& knows = std::find_if(views.begin(), views.end(), [&](const View& view) {
                             return view.lanes >> lane & 1;
                           })->knows;
  Signals::Coverage heard;
  for (const Link link : {knows.acquired, knows.observed[0], knows.observed[1]}) {
    const auto more = cover(link.for_lane(lane), {block, agent, lanes}, earlier.time);
    heard = {heard.lanes | more.lanes, heard.has_later_release || more.has_later_release};
  }
  const bool is_near = block == uint32_t(block_.index);
  if (is_near && agent == warp_of(later.thread))
    return "a __syncwarp() between them is missing, or a __syncthreads() if other warps take part";
  if (heard.lanes || (is_near && knows.seen.lanes_past(agent, earlier.time))) {
    return "other lanes of that warp signalled without it, so a __syncwarp() before that is "
           "missing, or a __syncthreads() if other warps take part";
  }
  if (heard.has_later_release) {
    return "other threads of that block signalled without it, so a __syncthreads() before that is "
           "missing";
  }
  if (is_near) {
    return habits_.observes
               ? "a __syncthreads() between them is missing, or a fence before the flag is set"
               : "a __syncthreads() between them is missing, or a barrier that both are in";
  }
  for (const Link link : {knows.acquired, knows.observed[kDeviceScope]}) {
    if (cover(link.for_lane(lane), {block, agent, 0}, 1).has_later_release) {
      return "that block has signalled, but its release came before this access of its own";
    }
  }
  if (habits_.observes) {
    return "a flag orders blocks only with a __threadfence() before it is set and after it is "
           "read, or with release and acquire of device scope, and only if the later access waits "
           "until it is set after the earlier one";
  }
  // Making the other one atomic too would leave the result to their order.
  return (earlier.traits | later.traits) & kUpdates
             ? "nothing orders blocks here, so it needs a grid barrier or two launches"
             : "nothing orders blocks here, so it needs an atomic, a grid barrier or two launches";
}

}  // namespace kernelproof::sim
