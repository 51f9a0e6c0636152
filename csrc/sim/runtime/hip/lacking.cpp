// A library that only mentions such a call still loads; making the call stops the run.
#include "sim/runtime/api/runtime.h"

#define X(name) \
  KP_EXPORT void name() { kernelproof::sim::api::lacks("the runtime call " #name); }
#include "sim/runtime/hip/lacking.inc"
#undef X
