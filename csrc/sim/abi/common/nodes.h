// The work that a call describes, checked and ready for a stream or a graph.
#pragma once

#include "sim/abi/common/runtime.h"

namespace kernelproof::sim::abi {

// These have the layouts of CUDA's own.
struct KernelParameters {
  const void* kernel;
  Dim3 grid, block;
  uint32_t dynamic_shared;
  void **arguments, **extra;  // `extra` gives the arguments as one buffer
};

struct CopyParameters {
  struct End {
    void* array;
    size_t x, y, z;
    void* pointer;
    size_t pitch, row_width, rows;
  };
  End from, to;
  size_t width, height, depth;
  int direction;
};

struct FillParameters {
  void* pointer;
  size_t pitch;
  uint32_t value, value_bytes;
  size_t width, height;  // the width counts values
};

struct HostParameters {
  void (*function)(void*);
  void* data;
};

Node node_for(Runtime& cuda, const KernelParameters& launch, Manner manner = {});
Node node_for(Runtime& cuda, const CopyParameters& copy);
Node node_for(Runtime& cuda, const FillParameters& fill);
Node node_for(Runtime& cuda, const HostParameters& callback);
Node node_that_allocates(Runtime& cuda, AddressRange range);
// What a graph frees stays at its address for every launch.
Node node_that_frees(Runtime& cuda, const void* pointer);

CopyParameters copy_of(void* to, const void* from, size_t bytes, int direction);

}  // namespace kernelproof::sim::abi
