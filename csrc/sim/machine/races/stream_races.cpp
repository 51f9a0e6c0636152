#include "sim/machine/races/stream_races.h"

#include "sim/machine/races/task_conflicts.h"

namespace kernelproof::sim {
namespace {

// Of all traces together. With more signals than this, it forgets the tasks that have run.
constexpr size_t kMostStamps = 1 << 17, kMostSignals = 1 << 21;
constexpr size_t kLongestChain = 16;  // of kernels that start early
constexpr size_t kMostHidden = 16;    // tasks of a stream, of those that ended before another began

Footprint::Part kind_of(Footprint::Part part) { return {part.traits, part.signals}; }

// What a flag in this scope can carry, to a kernel on that device.
bool tells_in(FenceScope scope, const Trace& writer, Footprint::Part part, int device) {
  if (!part.signals || !reaches(part.traits, scope)) return false;
  return scope == kSystemScope ||
         (writer.listing ? writer.device == device : !writer.runs_on_host());
}

}  // namespace

void StreamRaces::Line::index(const Trace& trace) {
  for (const auto& [part, touched] : trace.footprint.parts) {
    users[kind_of(part)].add(touched.bytes, trace.moment.serial);
  }
}

Trace* StreamRaces::Line::rival(uint64_t serial, const Task& task) const {
  const auto found = std::partition_point(traces.begin(), traces.end(),
                                          [&](auto& it) { return it->moment.serial < serial; });
  const bool is_kept = found != traces.end() && (*found)->moment.serial == serial;
  return is_kept && !task.follows((*found)->moment) ? found->get() : nullptr;
}

// Gives a trace its nodes in the graph, once its `tells` is known.
void StreamRaces::place(Trace& trace) {
  Signals& signals = board_.signals;
  const uint64_t block = Trace::block_of(trace.moment.timeline);
  const Time time = trace.moment.serial;
  trace.begun = signals.release({block, 0, time, time}, {}, trace.tells).for_every_lane();
  trace.done = signals.release({block, 0, time, time + 1}, {}, {}).for_every_lane();
  if (trace.runs_on_host()) trace.tells = signals.join(trace.tells, trace.done);
  trace.began = ++moments_;
}

std::shared_ptr<StreamRaces::Running> StreamRaces::begin(const Task& task, const Job& job,
                                                         HostAccesses host_accesses) {
  const Moment moment{task.timeline, task.serial, agenda_.issued()};
  auto unfinished = unfinished_.extract(task.timeline);
  const bool meets_tasks =
      unfinished || (job.kind == JobKind::Kernel && agenda_.next_starts_early(task.timeline)) ||
      !running_.empty() || !agenda_.all_pending_follow(moment) ||
      std::any_of(lines_.begin(), lines_.end(),
                  [&](auto& it) { return it.second.has_rivals(task); });
  if (!meets_tasks && !host_accesses) return nullptr;

  const std::shared_ptr<Trace> trace(new Trace{moment, job.kind, job.name, job.origin});
  trace->footprint.is_for_the_host = !meets_tasks;
  if (unfinished) trace->unfinished = std::move(unfinished.mapped());
  Signals& signals = board_.signals;
  trace->known = settled_;
  for (const auto& [timeline, line] : lines_) {
    const auto rivals = std::partition_point(line.traces.begin(), line.traces.end(),
                                             [&](auto& it) { return task.follows(it->moment); });
    if (rivals == line.traces.begin()) continue;
    const Trace& last = **std::prev(rivals);
    trace->known = signals.join(trace->known, last.company.heard);
    trace->tells = signals.join(trace->tells, last.done);
  }
  trace->tells = signals.join(trace->tells, trace->known.acquired);
  trace->company.heard = trace->known;
  place(*trace);
  const auto running = std::make_shared<Running>(Running{task, trace, std::move(host_accesses)});
  running_.push_back(running);
  return running;
}

void StreamRaces::join(Running& running, Launch& launch, std::shared_ptr<const Listing> listing) {
  Trace& trace = *running.trace;
  const Habits& habits = listing->habits;
  trace.device = launch.device, trace.first_block = launch.first_block();
  if (!habits.can_await_grid) trace.unfinished.clear();
  if (!trace.unfinished.empty()) launch.early_footprint = &trace.early;
  if (habits.signals_afar()) {
    for (Footprint* footprint : {&trace.footprint, &trace.early}) {
      footprint->detail = Footprint::Detail::Stamped;
      footprint->most_stamps = kMostStamps - std::min(stamps_, kMostStamps);
    }
    trace.company.start = trace.known, trace.company.start.acquired = trace.begun;
    trace.company.told_by_writers = [this, &running](uint64_t address, FenceScope scope) {
      return told_by_writers(running, address, scope);
    };
    launch.join(board_, trace.company);
  }
  trace.listing = std::move(listing);
}

void StreamRaces::leave(Running& running, const Launch& launch) {
  Trace& trace = *running.trace;
  for (Footprint* footprint : {&trace.footprint, &trace.early}) {
    footprint->finish([&](uint32_t site) { return launch.is_retried(site); });
  }
  trace.passes_on_unfinished = !launch.awaits_before_its_dependents;
}

// The host sets a flag after it has waited for whatever has run.
Trace* StreamRaces::host_of(Running& running) {
  if (running.host || !running.host_accesses) return running.host.get();
  Signals& signals = board_.signals;
  const auto is_known = [&](uint64_t time) {
    const Link known = running.trace->known.acquired;
    return signals.cover(known, Trace::block_of(kHostTimeline), kFirstCopier, time, 1).lanes != 0;
  };
  std::unique_ptr<Trace> host(new Trace{{kHostTimeline}, JobKind::Callback, "the host"});
  host->moment.serial = std::exchange(running.host_accesses, {})(host->footprint, is_known);
  if (host->footprint.parts.empty()) return nullptr;
  for (const auto& [timeline, line] : lines_) {
    host->tells = signals.join(host->tells, line.traces.back()->done);
  }
  place(*host);
  return (running.host = std::move(host)).get();
}

// What a flag says whether or not a fence came before it.
Link StreamRaces::told_by_writers(Running& running, uint64_t address, FenceScope scope) {
  const uint64_t end = address + Flags::kWordBytes;
  Link told;
  const auto hear = [&](Trace* writer) {
    if (!writer || writer == running.trace.get()) return;
    for (auto& [part, touched] : writer->footprint.parts) {
      if (!tells_in(scope, *writer, part, running.trace->device)) continue;
      if (!touched.bytes.has_any_in(address, end)) continue;
      if (!touched.seen.link.node) touched.seen = board_.signals.mark(writer->tells);
      told = board_.signals.join(told, touched.seen.link);
    }
  };
  for (const auto& [timeline, line] : lines_) {
    if (!line.has_rivals(running.task)) continue;
    std::set<uint64_t> writers;
    for (const auto& [kind, users] : line.users) {
      if (kind.signals) users.find(address, end, writers);
    }
    for (const uint64_t serial : writers) hear(line.rival(serial, running.task));
  }
  for (const auto& other : running_) {
    if (const auto waiting = other.lock()) hear(waiting->trace.get());
  }
  if (!is_device_address(address)) hear(host_of(running));
  return told;
}

// What is ordered after a timeline's last user of a byte is so after its earlier ones.
void StreamRaces::check_rivals(const Running& running, std::vector<Finding>& findings) {
  const Trace& trace = *running.trace;
  std::set<std::pair<std::string_view, Origin>> named;  // a loop's turns are one mistake
  for (const auto& [timeline, line] : lines_) {
    if (!line.has_rivals(running.task)) continue;
    std::set<uint64_t> serials;
    for (const auto& [part, touched] : trace.footprint.parts) {
      for (const auto& [kind, users] : line.users) {
        if (may_conflict(kind, part)) users.find(touched.bytes, serials);
      }
    }
    // But a last user that ran beside this task may come after it, and so hide the earlier ones.
    const auto ran_beside = [&](uint64_t serial) {
      const Trace* rival = line.rival(serial, running.task);
      return rival && rival->ended > trace.began;
    };
    if (std::any_of(serials.begin(), serials.end(), ran_beside)) {
      size_t before = 0;
      for (auto other = line.traces.rbegin(); other != line.traces.rend(); ++other) {
        if ((*other)->ended < trace.began && ++before > kMostHidden) break;
        serials.insert((*other)->moment.serial);
      }
    }
    for (auto serial = serials.rbegin(); serial != serials.rend(); ++serial) {
      const Trace* rival =
          *serial > trace.moment.ran_at ? nullptr : line.rival(*serial, running.task);
      if (!rival || named.count({rival->name, rival->origin})) continue;
      if (auto finding = race_between(board_.signals, *rival, trace, Meeting::Streams, suspects_)) {
        named.insert({rival->name, rival->origin});
        findings.push_back(std::move(*finding));
      }
    }
  }
}

std::vector<Finding> StreamRaces::end(Running& running) {
  Trace& trace = *running.trace;
  Signals& signals = board_.signals;
  trace.ended = ++moments_;
  std::vector<Finding> findings;
  const auto check = [&](const Trace* other, Meeting meeting) {
    auto finding = other ? race_between(signals, *other, trace, meeting) : std::nullopt;
    if (finding) findings.push_back(std::move(*finding));
  };
  if (trace.footprint.has_part_in(0, kDeviceAddressBase, [](auto) { return true; })) {
    check(host_of(running), Meeting::Streams);
  }
  for (const auto& other : trace.unfinished) check(other.get(), Meeting::EarlyStart);
  check_rivals(running, findings);

  auto unfinished = std::exchange(trace.unfinished, {});
  trace.early.parts.clear();
  if (trace.listing && agenda_.next_starts_early(trace.moment.timeline)) {
    if (!trace.passes_on_unfinished) unfinished.clear();
    unfinished.insert(unfinished.begin(), running.trace);
    if (unfinished.size() > kLongestChain) unfinished.pop_back();
    unfinished_[trace.moment.timeline] = std::move(unfinished);
  }
  // What it has seen without waiting for it, it may not see the next time.
  if (trace.listing && !trace.listing->habits.waits) trace.company.heard = trace.known;
  Line& line = lines_[trace.moment.timeline];
  line.traces.push_back(running.trace), stamps_ += trace.footprint.stamps;
  if (running_.size() > 1 || !agenda_.all_pending_follow(trace.moment)) line.index(trace);
  return findings;
}

bool StreamRaces::awaits_host(Running& running, HostAccesses host_accesses) {
  const Trace& trace = *running.trace;
  const auto signals = [](Footprint::Part part) { return part.signals; };
  if (!trace.listing || !trace.footprint.has_part_in(0, kDeviceAddressBase, signals)) return false;
  polled_ = running.trace, polling_host_ = std::move(host_accesses);
  return true;
}

std::optional<Finding> StreamRaces::check_host() {
  const std::shared_ptr<Trace> trace = std::exchange(polled_, {});
  Trace host{{kHostTimeline}, JobKind::Callback, "the host"};
  host.moment.serial = std::exchange(polling_host_, {})(host.footprint, [](auto) { return false; });
  host.known.acquired = trace->company.told_to_host;
  return race_between(board_.signals, *trace, host, Meeting::AfterAFlag);
}

void StreamRaces::forget_settled() {
  const auto has_ended = [](auto& other) { return other.expired(); };
  running_.erase(std::remove_if(running_.begin(), running_.end(), has_ended), running_.end());
  if (!running_.empty() || polled_) return;
  const bool is_full = board_.signals.size() > kMostSignals;
  for (auto next = lines_.begin(); next != lines_.end();) {
    Line& line = next->second;
    while (!line.traces.empty() &&
           (is_full || agenda_.all_pending_follow(line.traces.front()->moment))) {
      const Trace& trace = *line.traces.front();
      settled_ = board_.signals.join(settled_, trace.company.heard);
      stamps_ -= trace.footprint.stamps, ++line.forgotten;
      line.traces.pop_front();
    }
    if (line.forgotten > line.traces.size()) {
      line.users.clear(), line.forgotten = 0;
      for (const auto& trace : line.traces) line.index(*trace);
    }
    next = line.traces.empty() ? lines_.erase(next) : std::next(next);
  }
  const bool is_needed =
      !lines_.empty() || !unfinished_.empty() || (settled_.acquired.node && agenda_.pending());
  if (board_.signals.size() && (is_full || !is_needed)) {
    board_ = {}, settled_ = {};
    unfinished_.clear();
  }
}

}  // namespace kernelproof::sim
