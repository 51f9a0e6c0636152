#include "sim/machine/streams.h"

#include "sim/machine/status.h"

namespace kernelproof::sim {
namespace {

[[noreturn]] void spoil(Capture& capture, Status status, const char* cause) {
  capture.invalidated = true;
  throw Error(status, cause);
}

}  // namespace

Streams::Streams(int devices) {
  for (int device = 0; device < devices; ++device) {
    legacy_.push_back({device, true});
    destroyed_.push_back({device, true});
    destroyed_.push_back({device, false});
  }
}

Stream& Streams::create(int device, bool blocking) {
  return created_.emplace_back(Stream{device, blocking});
}

void Streams::destroy(Stream& stream) {
  if (stream.capture && stream.capture->origin == &stream)
    abandon(*std::shared_ptr(stream.capture));
  Stream& heir = destroyed_[2 * stream.device + !stream.blocking];
  if (stream.tail && !stream.tail->done) heir.tail = make_task(nullptr, {heir.tail, stream.tail});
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

void Streams::append(Stream& stream, Work work, TaskRef also_after) {
  if (stream.capture) {
    require(!stream.capture->invalidated, Status::StreamCaptureInvalidated,
            "an earlier error invalidated the capture");
    stream.captured_tail = make_task(std::move(work), {stream.captured_tail, also_after});
    stream.capture->tasks.push_back(stream.captured_tail);
    return;
  }
  check_implicit_capture(stream, true);
  std::vector<TaskRef> after{stream.tail, also_after};
  if (is_legacy(stream)) {
    after.push_back(destroyed_[2 * stream.device].tail);
    for (const Stream& other : created_) {
      if (other.blocking && other.device == stream.device) after.push_back(other.tail);
    }
  } else if (stream.blocking) {
    after.push_back(legacy_[stream.device].tail);
  }
  stream.tail = make_task(std::move(work), std::move(after));
  stream.tail->done = !stream.tail->work && stream.tail->after.empty();
}

void Streams::enqueue(Stream& stream, Work work) { append(stream, std::move(work), nullptr); }

void Streams::record(Event& event, Stream& stream) {
  require(event.device == stream.device, Status::InvalidResourceHandle,
          "the event and the stream belong to different devices");
  append(stream, nullptr, nullptr);
  event.capture = stream.capture;
  event.task = stream.capture ? stream.captured_tail : stream.tail;
}

void Streams::wait(Stream& stream, const Event& event) {
  if (!event.task) return;
  if (event.capture) {
    require(!event.capture->ended, Status::InvalidValue,
            "the event was recorded in a capture that has ended");
    if (is_legacy(stream)) {
      spoil(*event.capture, Status::StreamCaptureImplicit, "the legacy stream cannot be captured");
    }
    if (stream.capture && stream.capture != event.capture) {
      spoil(*stream.capture, Status::StreamCaptureMerge, "the wait would merge two captures");
    }
    stream.capture = event.capture;
  } else if (stream.capture) {
    spoil(*stream.capture, Status::StreamCaptureIsolation,
          "a captured stream waits for an event from outside the capture");
  }
  append(stream, nullptr, event.task);
}

TaskRef Streams::goal_of(Stream& stream) {
  if (stream.capture) {
    spoil(*stream.capture, Status::StreamCaptureUnsupported,
          "a stream cannot be waited for while it is being captured");
  }
  if (!is_legacy(stream)) return stream.tail;

  // Waiting for the legacy stream waits for the blocking streams too.
  const TaskRef before = stream.tail;
  append(stream, nullptr, nullptr);
  if (stream.tail->after.size() == 1 && stream.tail->after[0] == before) stream.tail = before;
  stream.tail->queried |= before && before->queried && !before->done;
  return stream.tail;
}

TaskRef Streams::goal_of(const Event& event) {
  if (event.capture) spoil(*event.capture, Status::CapturedEvent, "the event was captured");
  return event.task;
}

void Streams::run(const TaskRef& goal) {
  complete(goal, [](Work& work) { work(); });
}

bool Streams::query(const TaskRef& goal) {
  if (goal && !goal->done && !goal->queried) return !(goal->queried = true);
  run(goal);
  return true;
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
  run(make_task(nullptr, std::move(tails)));
}

void Streams::begin_capture(Stream& stream, CaptureMode mode) {
  require(!is_legacy(stream), Status::StreamCaptureUnsupported,
          "the legacy stream cannot be captured");
  require(!stream.capture, Status::IllegalState, "the stream is already being captured");
  stream.capture =
      std::make_shared<Capture>(Capture{++captures_, mode, &stream, std::this_thread::get_id()});
}

void Streams::abandon(Capture& capture) {
  capture.ended = true;
  for (const TaskRef& task : capture.tasks) task->after.clear();
  capture.tasks.clear();
  for (Stream& stream : created_) {
    if (stream.capture.get() == &capture) stream.capture = nullptr, stream.captured_tail = nullptr;
  }
}

Graph Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.capture;
  require(bool(capture), Status::IllegalState, "the stream is not being captured");
  if (capture->origin != &stream) {
    spoil(*capture, Status::StreamCaptureUnmatched, "the capture began on another stream");
  }
  require(capture->mode == CaptureMode::Relaxed || capture->thread == std::this_thread::get_id(),
          Status::StreamCaptureWrongThread, "the capture began on another thread");

  auto nodes = std::make_shared<std::vector<Work>>();
  complete(stream.captured_tail, [&](Work& work) { nodes->push_back(std::move(work)); });
  bool joined = true;
  for (const TaskRef& task : capture->tasks) joined &= !task->work;
  abandon(*capture);

  require(!capture->invalidated, Status::StreamCaptureInvalidated,
          "an earlier error invalidated the capture");
  require(joined, Status::StreamCaptureUnjoined, "a stream that forked was not joined again");
  return nodes;
}

void Streams::launch(const Graph& graph, Stream& stream) {
  for (const Work& node : *graph) enqueue(stream, node);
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
