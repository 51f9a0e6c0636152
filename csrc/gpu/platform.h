// What differs between CUDA, CoreX and HIP. Each platform's header defines:
//
//   KP_RUNTIME(Name)   the runtime's cudaName or hipName
//   kBackendName, kMemory
//   shuffle(x, lane), shuffle_xor(x, mask), shuffle_up(x, distance)   within a team
//   half_to_float(bits), to_half_pair(low, high), to_bfloat_pair(low, high)
//   fast_exp2(x), fast_reciprocal(x)   within 2 ulp; subnormal results may be 0
#pragma once

#include <cstdint>

#include "core/backend.h"

#define KP_DEVICE __device__ __forceinline__
// A kernel's threads, and the blocks that its registers must leave room for on NVIDIA's
// multiprocessors. To HIP a second number means something else.
#ifdef __HIP__
#define KP_BOUNDS(threads, blocks) __launch_bounds__(threads)
#else
#define KP_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)
#endif
#define KP_QUOTED(text) #text
#define KP_NAME_OF(macro) KP_QUOTED(macro)

namespace kp::gpu {

constexpr const char* kArch = KP_NAME_OF(KP_ARCH);

// Threads exchange values in teams of 32 neighbours. A team is a whole warp or half of one, so
// neither a kernel nor its launcher needs to know the warp size.
constexpr int kTeam = 32;

}  // namespace kp::gpu

#if defined(__HIP__)
#include "gpu/hip/platform.h"
#elif defined(KP_COREX)
#include "gpu/corex/platform.h"
#else
#include "gpu/cuda/platform.h"
#endif
