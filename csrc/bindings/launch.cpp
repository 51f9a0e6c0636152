#include "bindings/launch.h"

#include "bindings/module.h"

namespace kp {

Launch::Launch(const Array& anchor, int64_t scratch_bytes) : anchor_(anchor) {
  context.op = anchor.op, context.allocator = this;
  if (this_backend().memory != Memory::host) {
    context.device = anchor.device.id;
    context.stream = current_stream(anchor, anchor.device);
  }
  if (scratch_bytes > 0) context.scratch = allocate(scratch_bytes);
}

// Scratch goes back to the framework when the call returns, perhaps before a GPU has used it.
// That is safe: frameworks reuse memory in the order of the stream that it was taken on.
char* Launch::allocate(int64_t bytes) {
  constexpr intptr_t kAlignment = 64;
  const py::gil_scoped_acquire locked;
  scratch_.emplace_front(anchor_, "scratch", Shape{bytes + kAlignment - 1}, kUInt8);
  char* start = scratch_.front().array.data;
  return start + (-reinterpret_cast<intptr_t>(start) & (kAlignment - 1));
}

}  // namespace kp
