// Streams, events and graph capture.
#pragma once

#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "sim/machine/agenda.h"
#include "sim/machine/graph.h"

namespace kernelproof::sim {

enum class CaptureMode { Global, ThreadLocal, Relaxed };

struct Stream;

struct Capture {
  uint64_t id;
  CaptureMode mode;
  const Stream* origin;
  std::thread::id thread;
  std::shared_ptr<Graph> graph;
  void* graph_handle;
  uint32_t allocations_before = UINT32_MAX;
  bool invalidated = false;
  bool ended = false;
};

struct Stream {
  int device;
  bool blocking;  // it and its device's legacy stream wait for each other
  Timeline timeline;
  int priority = 0;
  TaskRef tail;
  std::shared_ptr<Capture> capture;
  std::vector<NodeHandle> frontier;  // what the next captured node comes after
};

struct Event {
  int device;
  bool timed;
  TaskRef task;
  std::shared_ptr<Capture> capture;  // the one in which it was last recorded
  std::vector<NodeHandle> frontier;
};

class Streams {
 public:
  // `issued` hears of each task with work, once it is on its stream.
  Streams(int devices, Agenda& agenda, std::function<void(const TaskRef&)> issued);

  Stream& legacy(int device) { return legacy_[device]; }
  Stream& create(int device, bool blocking);
  void destroy(Stream& stream);

  // Does what the node says, after the stream's other work; under capture, adds it to the graph.
  void enqueue(Stream& stream, Node node);
  void record(Event& event, Stream& stream);
  void wait(Stream& stream, const Event& event);

  void synchronize(Stream& stream) { agenda_.complete(goal_of(stream)); }
  void synchronize(const Event& event) { agenda_.complete(goal_of(event)); }
  void synchronize_device(int device);
  // Runs what the device has pending, whatever is being captured.
  void drain(int device);

  // The first query of pending work says no. The next one runs it, so a polling loop ends.
  bool query(Stream& stream) { return query(goal_of(stream)); }
  bool query(const Event& event) { return query(goal_of(event)); }

  void begin_capture(Stream& stream, CaptureMode mode, std::shared_ptr<Graph> graph, void* handle);
  // The one that this thread has begun, if any.
  const Capture* own_capture() const;
  void end_capture(Stream& stream);
  // Throws if this is a legacy stream whose use would join a stream under capture.
  void check_implicit_capture(const Stream& stream, bool invalidate);
  // For calls such as allocation, which a graph would not replay. `mode` is the thread's own.
  void refuse_during_capture(CaptureMode mode);

 private:
  bool is_legacy(const Stream& stream) const { return &stream == &legacy_[stream.device]; }
  std::vector<TaskRef> predecessors(Stream& stream);
  void join(Stream& stream, TaskRef other);
  TaskRef issue(Node node, Timeline timeline, std::vector<TaskRef> after);
  TaskRef issue(Graph& graph, Timeline timeline, std::vector<TaskRef> after);
  void abandon(Capture& capture);
  TaskRef goal_of(Stream& stream);
  TaskRef goal_of(const Event& event);
  bool query(const TaskRef& goal);

  Agenda& agenda_;
  const std::function<void(const TaskRef&)> issued_;
  std::vector<Stream> legacy_;
  std::list<Stream> created_;
  std::vector<Stream> destroyed_;  // per device: the work that destroyed streams left behind
  uint64_t captures_ = 0;
};

}  // namespace kernelproof::sim
