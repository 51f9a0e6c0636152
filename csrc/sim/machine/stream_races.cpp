#include "sim/machine/stream_races.h"

#include <set>

#include "sim/machine/text.h"

namespace kernelproof::sim {
namespace {

using Trace = StreamRaces::Trace;

// Whether running the two the other way round could change a value.
bool conflict(Use first, Use second) {
  switch (second) {
    case Use::Read: return first == Use::Write || first == Use::Atomic;
    case Use::Write: return true;
    case Use::Rewrite: return first == Use::Atomic;
    case Use::Atomic: return first != Use::Atomic;
  }
  __builtin_unreachable();
}

struct Side {
  const Trace* trace;
  Footprint::Part part;

  const char* verb() const {
    return part.use == Use::Read ? "reads" : part.use == Use::Atomic ? "updates" : "writes";
  }
  std::string subject() const {
    return trace->kind == JobKind::Kernel ? "kernel " + trace->name : trace->name;
  }
  const Site* site() const { return trace->listing ? &trace->listing->sites[part.site] : nullptr; }
  std::string source() const { return site() ? trace->listing->describe(site()->source) : ""; }
};

// The task that was issued later is the one that should have waited.
Finding describe(Side early, Side late, uint64_t address) {
  if (early.trace->moment.serial > late.trace->moment.serial) std::swap(early, late);
  const std::string source = early.source(), &origin = early.trace->origin;
  Finding finding{
      FindingKind::StreamRace,
      text({late.subject(), " ", late.verb(), " memory that ", early.subject(), " ", early.verb(),
            source.empty() ? "" : " at ", source, origin.empty() ? "" : " (launched from ", origin,
            origin.empty() ? "" : ")", " on another stream, and neither waits for the other"})};
  finding.address = address;
  finding.launched_from = late.trace->origin;
  if (const Site* site = late.site()) {
    finding.kernel = late.trace->name;
    finding.instruction = site->instruction;
    finding.source = late.source();
    finding.caller = late.trace->listing->describe(site->caller);
  }
  return finding;
}

std::optional<Finding> race_between(const Trace& first, const Trace& second) {
  for (const auto& [part, bytes] : second.footprint.parts) {
    for (const auto& [other_part, other_bytes] : first.footprint.parts) {
      if (!conflict(other_part.use, part.use)) continue;
      if (const auto address = bytes.first_shared_with(other_bytes)) {
        return describe({&first, other_part}, {&second, part}, *address);
      }
    }
  }
  return {};
}

}  // namespace

std::vector<const Trace*> StreamRaces::rivals_of(const Task& task) const {
  std::vector<const Trace*> rivals;
  for (const auto& [timeline, traces] : traces_) {
    for (auto last = traces.rbegin(); last != traces.rend() && !task.follows((*last)->moment);) {
      rivals.push_back((last++)->get());
    }
  }
  return rivals;
}

std::unique_ptr<Trace> StreamRaces::begin(const Task& task, const Job& job) {
  const Moment moment{task.timeline, task.serial, agenda_.issued()};
  if (agenda_.all_pending_follow(moment) && rivals_of(task).empty()) {
    forget_settled();
    return nullptr;
  }
  return std::unique_ptr<Trace>(new Trace{moment, job.kind, job.name, job.origin});
}

std::vector<Finding> StreamRaces::end(const Task& task, std::unique_ptr<Trace> trace) {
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

void StreamRaces::forget_settled() {
  for (auto line = traces_.begin(); line != traces_.end();) {
    auto& traces = line->second;
    while (!traces.empty() && agenda_.all_pending_follow(traces.front()->moment))
      traces.pop_front();
    line = traces.empty() ? traces_.erase(line) : std::next(line);
  }
}

}  // namespace kernelproof::sim
