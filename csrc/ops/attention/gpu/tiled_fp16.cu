#ifdef KP_MATRIX
#include "ops/attention/gpu/tiled.h"

template kp::gpu::AttentionKernel kp::gpu::tiled_attention<kp::gpu::Half>(const AttentionParams&);
#endif
