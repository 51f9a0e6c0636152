// Neighbouring columns of one row, as a thread holds them in fp32.
#pragma once

#include "gpu/pack.h"

namespace kp::gpu {

// Eight elements, `stride` apart unless they are aligned.
template <typename T>
KP_DEVICE void load_columns(float (&to)[8], const T* from, bool aligned, int64_t stride = 1) {
  using P = Pack<T>;
#pragma unroll
  for (int first = 0; first < 8; first += P::kSize) {
    const P pack = aligned ? P::template load<true>(from + first)
                           : P::template load<false>(from + first * stride, P::kSize, stride);
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) to[first + i] = pack[i];
  }
}

// Writes kCount values times `factor`: whole packs, or else 4 or 8 bytes.
template <int kCount = 8, typename T>
KP_DEVICE void store_scaled(T* to, const float* values, float factor, bool aligned) {
  using P = Pack<T>;
#pragma unroll
  for (int first = 0; first < kCount; first += P::kSize) {
    const P pack = P::rounded([&](int i) { return i < kCount ? values[first + i] * factor : 0; });
    if (!aligned) {
      pack.template store<false>(to + first, kCount);
    } else if constexpr (kCount >= P::kSize) {
      pack.template store<true>(to + first);
    } else if constexpr (kCount * sizeof(T) == 4) {
      *reinterpret_cast<uint32_t*>(to) = pack.word[0];
    } else {
      *reinterpret_cast<uint2*>(to) = make_uint2(pack.word[0], pack.word[1]);
    }
  }
}

// Thread t holds share t / packs of the columns t % packs. The first `packs` threads get the sums.
template <int kThreads>
KP_DEVICE void add_shares(float (&sum)[8], Pack<float> (&exchange)[2][kThreads], int packs,
                          int shares) {
  const int own = threadIdx.x;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    exchange[half][own] = Pack<float>::rounded([&](int i) { return sum[4 * half + i]; });
  }
  __syncthreads();
#pragma unroll 1
  for (int share = 1; own < packs && share < shares; ++share) {
    const Pack<float> halves[] = {exchange[0][share * packs + own],
                                  exchange[1][share * packs + own]};
#pragma unroll
    for (int i = 0; i < 8; ++i) sum[i] += halves[i / 4][i % 4];
  }
  __syncthreads();
}

}  // namespace kp::gpu
