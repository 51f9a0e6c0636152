// What a back end supplies to the bindings: its identity, and one function per op.
#pragma once

#include <cstdint>

// Kernels are weak symbols. A back end that lacks one still links, and its module lacks the op.
#define KP_KERNEL __attribute__((weak, visibility("hidden")))

namespace kp {

enum class Memory { host, cuda, rocm };

struct Backend {
  const char* name;     // a module's __backend__
  const char* variant;  // a module's __variant__: the instruction set or architecture in use
  Memory memory;
};

// Throws std::runtime_error if the back end cannot run as it is configured.
Backend backend();

// Where a call runs. Kernels never allocate: `scratch` comes from the caller's framework, holds
// anything, and is aligned to 64 bytes.
struct Context {
  int device;
  void* stream;
  void* scratch;
};

}  // namespace kp
