// Starts kernels on a call's own device and stream.
#pragma once

#include <cstddef>

#include "gpu/platform.h"

namespace kp::gpu {

struct Geometry {
  dim3 grid, block;
  size_t shared_bytes = 0;
  bool may_start_early = false;
};

// On an H100 such a launch starts while the one before it still runs, which hides its latency. All
// its threads must call follow_earlier_launch() before they touch memory that another kernel uses.
inline Geometry following(Geometry geometry) { return geometry.may_start_early = true, geometry; }

KP_DEVICE void let_next_launch_start() {
#ifdef KP_HOPPER
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

KP_DEVICE void follow_earlier_launch() {
#ifdef KP_HOPPER
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_next_launch_start();
}

// Makes the call's device the current one while it lives, and makes a context on no other. Its
// errors are std::runtime_error.
class Launcher {
 public:
  Launcher(const char* op, const Context& context);
  ~Launcher();
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  template <typename Params>
  void operator()(void (*kernel)(Params), const Geometry& geometry, Params params) const {
    start(reinterpret_cast<const void*>(kernel), geometry, &params);
  }

  // The most that a block of this device can have.
  size_t shared_bytes() const;
#ifdef KP_HOPPER
  int multiprocessors() const;
#endif

 private:
  template <typename Attribute>
  int ask(Attribute attribute) const;
  void start(const void* kernel, const Geometry& geometry, void* params) const;
  void check(KP_RUNTIME(Error_t) status, const char* step) const;

  const char* op_;
  Context context_;
  int callers_device_;
};

}  // namespace kp::gpu
