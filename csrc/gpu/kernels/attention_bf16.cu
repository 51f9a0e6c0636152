#ifdef KP_MATRIX
#include "gpu/attention/tiled.h"

template kp::gpu::AttentionKernel kp::gpu::tiled_attention<kp::gpu::BFloat>(const AttentionParams&);
#endif
