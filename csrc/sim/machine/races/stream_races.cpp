#include "sim/machine/races/stream_races.h"

#include <set>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

using Trace = StreamRaces::Trace;

bool is_strong(Use use) { return use == Use::Atomic || use == Use::Poll || use == Use::Signal; }

// Whether running the two the other way round could change a value.
bool conflict(Use first, Use second) {
  if (is_strong(first) && is_strong(second)) return false;
  if (second == Use::Rewrite) return first == Use::Atomic;
  const auto changes = [](Use use) {
    return use == Use::Write || use == Use::Atomic || use == Use::Signal;
  };
  return changes(second) || changes(first);
}

struct Side {
  const Trace* trace;
  Footprint::Part part;
};

// The task that was issued later is the one that should have waited.
Finding describe(Side early, Side late, uint64_t address,
                 const char* why = " on another stream, and neither waits for the other") {
  if (early.trace->moment.serial > late.trace->moment.serial) std::swap(early, late);
  const Finding other = early.trace->finding_at(early.part, FindingKind::StreamRace, address);
  const std::string &source = other.source, &origin = other.launched_from;
  Finding finding = late.trace->finding_at(late.part, FindingKind::StreamRace, address);
  finding.detail = text(
      {late.trace->subject(), " ", verb_for(late.part.use), " memory that ", early.trace->subject(),
       " ", verb_for(early.part.use), source.empty() ? "" : " at ", source,
       origin.empty() ? "" : " (launched from ", origin, origin.empty() ? "" : ")", why});
  return finding;
}

// Whether one kernel sets a flag that another reads, and both have fences for that. Two launches of
// one kernel have more likely been given one workspace by mistake.
bool hands_over(const Trace& first, const Trace& second) {
  if (!first.listing || !first.listing->habits.has_device_fence || !second.listing ||
      !second.listing->habits.has_device_fence || first.name == second.name) {
    return false;
  }
  return std::any_of(first.footprint.parts.begin(), first.footprint.parts.end(), [&](auto& entry) {
    const bool sets = entry.first.use == Use::Atomic || entry.first.use == Use::Signal;
    return sets && second.footprint.has_use_of(entry.second, Use::Poll);
  });
}

std::optional<Finding> race_between(const Trace& first, const Trace& second) {
  if (hands_over(first, second)) return {};
  for (const auto& [part, bytes] : second.footprint.parts) {
    for (const auto& [other_part, other_bytes] : first.footprint.parts) {
      if (!conflict(other_part.use, part.use)) continue;
      // A copy is how a host sets a flag that a running kernel reads.
      const bool polls = part.use == Use::Poll || other_part.use == Use::Poll;
      if (polls && (first.kind == JobKind::Copy || second.kind == JobKind::Copy)) continue;
      const auto address = bytes.first_shared_with(other_bytes);
      if (!address) continue;
      ByteSet place;
      place.add(*address, *address + 1);
      const bool reads_own_store = part.use == Use::Read && other_part.use == Use::Write &&
                                   second.listing &&
                                   second.footprint.has_use_of(place, Use::Rewrite);
      if (!reads_own_store) return describe({&first, other_part}, {&second, part}, *address);
    }
  }
  return {};
}

}  // namespace

Finding Trace::finding_at(Footprint::Part part, FindingKind finding_kind, uint64_t address) const {
  Finding finding{finding_kind};
  finding.address = address;
  finding.launched_from = origin;
  if (listing) {
    const Site& site = listing->sites[part.site];
    finding.kernel = name;
    finding.instruction = site.instruction;
    finding.source = listing->describe(site.source);
    finding.caller = listing->describe(site.caller);
  }
  return finding;
}

std::vector<const Trace*> StreamRaces::rivals_of(const Task& task) const {
  std::vector<const Trace*> rivals;
  for (const auto& [timeline, traces] : traces_) {
    for (auto last = traces.rbegin(); last != traces.rend() && !task.follows((*last)->moment);) {
      rivals.push_back((last++)->get());
    }
  }
  return rivals;
}

std::unique_ptr<Trace> StreamRaces::begin(const Task& task, const Job& job, bool is_wanted) {
  const Moment moment{task.timeline, task.serial, agenda_.issued()};
  if (!is_wanted && agenda_.all_pending_follow(moment) && rivals_of(task).empty()) {
    forget_settled();
    return nullptr;
  }
  return std::unique_ptr<Trace>(new Trace{moment, job.kind, job.name, job.origin});
}

std::vector<Finding> StreamRaces::end(const Task& task, std::shared_ptr<Trace> trace) {
  std::vector<Finding> findings;
  std::set<std::pair<std::string_view, std::string_view>> named;  // a loop's turns are one mistake
  for (const Trace* rival : rivals_of(task)) {
    if (named.count({rival->name, rival->origin})) continue;
    if (auto finding = race_between(*rival, *trace)) {
      named.insert({rival->name, rival->origin});
      findings.push_back(std::move(*finding));
    }
  }
  if (!trace->footprint.parts.empty()) traces_[task.timeline].push_back(std::move(trace));
  forget_settled();
  return findings;
}

// Unless the earlier kernel lets it start sooner, that one's blocks have exited, so have read all.
std::optional<Finding> StreamRaces::check_early_start(const Trace& before, const Trace& early) {
  for (const auto& [part, bytes] : early.footprint.parts) {
    for (const auto& [other, other_bytes] : before.footprint.parts) {
      if (!conflict(other.use, part.use)) continue;
      if (other.use == Use::Read && !before.listing->habits.launches_dependents) continue;
      if (const auto address = bytes.first_shared_with(other_bytes)) {
        return describe({&before, other}, {&early, part}, *address,
                        ", which may still run: a griddepcontrol.wait before that is missing");
      }
    }
  }
  return {};
}

void StreamRaces::forget_settled() {
  for (auto line = traces_.begin(); line != traces_.end();) {
    auto& traces = line->second;
    while (!traces.empty() && agenda_.all_pending_follow(traces.front()->moment))
      traces.pop_front();
    line = traces.empty() ? traces_.erase(line) : std::next(line);
  }
}

}  // namespace kernelproof::sim
