// What a back end supplies to the bindings: its identity, and one function per op.
#pragma once

#include <cstdint>

// Kernels are weak symbols. A back end that lacks one still links, and its module lacks the op.
#define KP_KERNEL __attribute__((weak, visibility("hidden")))

namespace kp {

enum class Memory { host, cuda, rocm, npu };

struct Backend {
  const char* name;     // a module's __backend__
  const char* variant;  // a module's __variant__: the instruction set or architecture in use
  Memory memory;
  bool (*lacks)(const char* op) = nullptr;  // among those that one of its kernels serves
};

// Throws std::runtime_error if the back end cannot run as it is configured.
Backend backend();

// More scratch, for a vendor's library that tells its needs only during the call.
struct Allocator {
  virtual char* allocate(int64_t bytes) = 0;
};

// Where a call runs. Kernels never allocate: `scratch` comes from the caller's framework, holds
// anything, and is aligned to 64 bytes.
struct Context {
  int device;
  void* stream;
  void* scratch;
  const char* op = "";
  Allocator* allocator = nullptr;
};

}  // namespace kp
