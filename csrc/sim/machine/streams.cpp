#include "sim/machine/streams.h"

#include <algorithm>
#include <set>

#include "sim/machine/status.h"

namespace kernelproof::sim {
namespace {

[[noreturn]] void spoil(Capture& capture, Status status, const char* cause) {
  capture.invalidated = true;
  throw Error(status, cause);
}

void require_intact(const Capture& capture) {
  require(!capture.invalidated, Status::StreamCaptureInvalidated,
          "an earlier error invalidated the capture");
}

}  // namespace

Streams::Streams(int devices, Agenda& agenda, std::function<void(const TaskRef&)> issued)
    : agenda_(agenda), issued_(std::move(issued)) {
  for (int device = 0; device < devices; ++device) {
    legacy_.push_back({device, true, agenda.new_timeline()});
    destroyed_.push_back({device, true, agenda.new_timeline()});
    destroyed_.push_back({device, false, agenda.new_timeline()});
  }
}

Stream& Streams::create(int device, bool blocking) {
  return created_.emplace_back(Stream{device, blocking, agenda_.new_timeline()});
}

void Streams::destroy(Stream& stream) {
  if (stream.capture && stream.capture->origin == &stream)
    abandon(*std::shared_ptr(stream.capture));
  Stream& heir = destroyed_[2 * stream.device + !stream.blocking];
  heir.tail = agenda_.add({}, heir.timeline, {heir.tail, stream.tail});
  created_.remove_if([&](const Stream& other) { return &other == &stream; });
}

void Streams::check_implicit_capture(const Stream& stream, bool invalidate) {
  if (!is_legacy(stream)) return;
  for (const Stream& other : created_) {
    if (!other.capture || !other.blocking || other.device != stream.device) continue;
    other.capture->invalidated |= invalidate;
    throw Error(Status::StreamCaptureImplicit,
                "the legacy stream was used while a blocking stream is being captured");
  }
}

std::vector<TaskRef> Streams::predecessors(Stream& stream) {
  check_implicit_capture(stream, true);
  std::vector<TaskRef> after{stream.tail};
  if (is_legacy(stream)) {
    after.push_back(destroyed_[2 * stream.device].tail);
    for (const Stream& other : created_) {
      if (other.blocking && other.device == stream.device) after.push_back(other.tail);
    }
  } else if (stream.blocking) {
    after.push_back(legacy_[stream.device].tail);
  }
  return after;
}

void Streams::join(Stream& stream, TaskRef other) {
  std::vector<TaskRef> after = predecessors(stream);
  after.push_back(std::move(other));
  stream.tail = agenda_.add({}, stream.timeline, std::move(after));
}

TaskRef Streams::issue(Node node, Timeline timeline, std::vector<TaskRef> after) {
  if (!node.enabled) return agenda_.add({}, timeline, std::move(after));
  if (node.child) return issue(*node.child, timeline, std::move(after));
  if (node.kind == NodeKind::Wait) after.push_back(node.event->task);
  const TaskRef task = agenda_.add(std::move(node.job), timeline, std::move(after));
  if (node.kind == NodeKind::Record) node.event->task = task, node.event->capture = nullptr;
  if (task->job.run) issued_(task);
  return task;
}

// A node goes on with the timeline of one that it follows, unless a sibling has done so.
TaskRef Streams::issue(Graph& graph, Timeline timeline, std::vector<TaskRef> after) {
  after.push_back(graph.last_launch.lock());
  const TaskRef start = agenda_.add({}, timeline, std::move(after));
  std::map<Timeline, TaskRef> tails{{timeline, start}};
  std::map<NodeHandle, TaskRef> tasks;
  for (const NodeHandle handle : graph.in_order()) {
    const Node& node = graph.nodes.at(handle);
    std::vector<TaskRef> earlier;
    for (const NodeHandle other : node.after) earlier.push_back(tasks[other]);
    if (earlier.empty()) earlier.push_back(start);
    const auto open = std::find_if(earlier.begin(), earlier.end(),
                                   [&](const TaskRef& it) { return tails[it->timeline] == it; });
    const Timeline own = open == earlier.end() ? agenda_.new_timeline() : (*open)->timeline;
    tails[own] = tasks[handle] = issue(node, own, std::move(earlier));
  }
  std::vector<TaskRef> ends;
  for (const auto& tail : tails) ends.push_back(tail.second);
  // The graph may be destroyed before it has run.
  const Work hold = [possessions = graph.possessions] {};
  const TaskRef end = agenda_.add({JobKind::Upkeep, "", graph.possessions.empty() ? nullptr : hold},
                                  timeline, std::move(ends));
  graph.last_launch = end;
  return end;
}

void Streams::enqueue(Stream& stream, Node node) {
  if (!stream.capture) {
    stream.tail = issue(std::move(node), stream.timeline, predecessors(stream));
    return;
  }
  require_intact(*stream.capture);
  stream.frontier = {stream.capture->graph->add(std::move(node), stream.frontier)};
}

void Streams::record(Event& event, Stream& stream) {
  require(event.device == stream.device, Status::InvalidResourceHandle,
          "the event and the stream belong to different devices");
  stream.capture ? require_intact(*stream.capture) : join(stream, nullptr);
  event.task = stream.capture ? nullptr : stream.tail;
  event.capture = stream.capture;
  event.frontier = stream.frontier;
}

void Streams::wait(Stream& stream, const Event& event) {
  if (!event.capture) {
    if (event.task && stream.capture) {
      spoil(*stream.capture, Status::StreamCaptureIsolation,
            "a captured stream waits for an event from outside the capture");
    }
    return event.task ? join(stream, event.task) : void();
  }
  require(!event.capture->ended, Status::InvalidValue,
          "the event was recorded in a capture that has ended");
  if (is_legacy(stream)) {
    spoil(*event.capture, Status::StreamCaptureImplicit, "the legacy stream cannot be captured");
  }
  if (stream.capture && stream.capture != event.capture) {
    spoil(*stream.capture, Status::StreamCaptureMerge, "the wait would merge two captures");
  }
  stream.capture = event.capture;
  require_intact(*stream.capture);
  std::set<NodeHandle> both(stream.frontier.begin(), stream.frontier.end());
  both.insert(event.frontier.begin(), event.frontier.end());
  stream.frontier.assign(both.begin(), both.end());
}

TaskRef Streams::goal_of(Stream& stream) {
  if (stream.capture) {
    spoil(*stream.capture, Status::StreamCaptureUnsupported,
          "a stream cannot be waited for while it is being captured");
  }
  if (!is_legacy(stream)) return stream.tail;

  // Waiting for the legacy stream waits for the blocking streams too.
  const TaskRef before = stream.tail;
  join(stream, nullptr);
  const bool adds_nothing = stream.tail->after == std::vector{before} && !agenda_.has_unawaited();
  if (adds_nothing) stream.tail = before;
  stream.tail->queried |= before && before->queried && !before->done;
  return stream.tail;
}

TaskRef Streams::goal_of(const Event& event) {
  if (event.capture) spoil(*event.capture, Status::CapturedEvent, "the event was captured");
  return event.task;
}

bool Streams::query(const TaskRef& goal) {
  if (goal && !goal->done && !goal->queried) return !(goal->queried = true);
  return agenda_.try_to_complete(goal);
}

void Streams::synchronize_device(int device) {
  for (Stream& stream : created_) {
    if (stream.device == device && stream.capture) goal_of(stream);
  }
  drain(device);
}

void Streams::drain(int device) {
  std::vector<TaskRef> tails{legacy_[device].tail, destroyed_[2 * device].tail,
                             destroyed_[2 * device + 1].tail};
  for (const Stream& stream : created_) {
    if (stream.device == device) tails.push_back(stream.tail);
  }
  agenda_.complete(agenda_.add({}, agenda_.new_timeline(), std::move(tails)));
}

void Streams::begin_capture(Stream& stream, CaptureMode mode, std::shared_ptr<Graph> graph,
                            void* handle) {
  require(!is_legacy(stream), Status::StreamCaptureUnsupported,
          "the legacy stream cannot be captured");
  require(!stream.capture, Status::IllegalState, "the stream is already being captured");
  stream.capture = std::make_shared<Capture>(
      Capture{++captures_, mode, &stream, std::this_thread::get_id(), std::move(graph), handle});
}

const Capture* Streams::own_capture() const {
  for (const Stream& stream : created_) {
    if (stream.capture && stream.capture->thread == std::this_thread::get_id()) {
      return stream.capture.get();
    }
  }
  return nullptr;
}

void Streams::abandon(Capture& capture) {
  capture.ended = true;
  capture.graph = nullptr;
  for (Stream& stream : created_) {
    if (stream.capture.get() == &capture) stream.capture = nullptr, stream.frontier.clear();
  }
}

void Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(bool(capture), Status::IllegalState, "the stream is not being captured");
  if (capture->origin != &stream) {
    spoil(*capture, Status::StreamCaptureUnmatched, "the capture began on another stream");
  }
  require(capture->mode == CaptureMode::Relaxed || capture->thread == std::this_thread::get_id(),
          Status::StreamCaptureWrongThread, "the capture began on another thread");

  std::set<NodeHandle> reached;
  for (std::vector<NodeHandle> open = stream.frontier; !open.empty();) {
    const NodeHandle handle = open.back();
    open.pop_back();
    if (!reached.insert(handle).second) continue;
    const std::vector<NodeHandle>& earlier = (*capture->graph)[handle].after;
    open.insert(open.end(), earlier.begin(), earlier.end());
  }
  bool joined = true;
  for (const Stream& other : created_) {
    if (other.capture != capture) continue;
    for (const NodeHandle handle : other.frontier) joined &= reached.count(handle);
  }
  abandon(*capture);
  require_intact(*capture);
  require(joined, Status::StreamCaptureUnjoined, "a stream that forked was not joined again");
}

void Streams::refuse_during_capture(CaptureMode mode) {
  if (mode == CaptureMode::Relaxed) return;
  for (const Stream& stream : created_) {
    Capture* capture = stream.capture.get();
    if (!capture || capture->mode == CaptureMode::Relaxed) continue;
    if (capture->thread == std::this_thread::get_id() ||
        (capture->mode == CaptureMode::Global && mode == CaptureMode::Global)) {
      spoil(*capture, Status::StreamCaptureUnsupported, "the call is not allowed during a capture");
    }
  }
}

}  // namespace kernelproof::sim
