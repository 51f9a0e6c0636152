// A library that only mentions such a call still loads; making the call stops the run.
#include "sim/runtime/cuda/runtime.h"

#define X(name) \
  KP_EXPORT void name() { kernelproof::sim::cuda::lacks("the runtime call " #name); }
#include "sim/runtime/cuda/lacking.inc"
#undef X
