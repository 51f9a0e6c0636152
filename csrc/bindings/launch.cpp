#include "bindings/launch.h"

#include "bindings/module.h"

namespace kp {

Launch::Launch(const Array& anchor, int64_t scratch_bytes) {
  if (this_backend().memory != Memory::host) {
    context.device = anchor.device.id;
    context.stream = current_stream(anchor, anchor.device);
  }

  // Scratch goes back to the framework when the call returns, perhaps before a GPU has used it.
  // That is safe: frameworks reuse memory in the order of the stream that it was taken on.
  if (scratch_bytes > 0) {
    constexpr intptr_t kAlignment = 64;
    scratch_.emplace(anchor, "scratch", Shape{scratch_bytes + kAlignment - 1}, kUInt8);
    char* start = scratch_->array.data;
    context.scratch = start + (-reinterpret_cast<intptr_t>(start) & (kAlignment - 1));
  }
}

}  // namespace kp
