// The kernels of fmha_fwd_mfma.hsaco: fp16 attention for callers with a launcher of their own.
// A block is one wave, and takes sixteen queries of one head. docs/hip.md gives the arguments.
#include "ops/attention/hsaco/fmha_tile.h"

namespace kp::gpu {

struct Strides {
  int token, head;
};

template <typename Element>
KP_DEVICE Head<Element> head_of(Element* array, Strides strides, int tokens, int64_t head) {
  return {array + int64_t{tokens} * strides.token * blockIdx.z + head * strides.head,
          strides.token};
}

#define KP_FMHA(name, head_size, group, is_causal)                                             \
  extern "C" __global__ __launch_bounds__(64) void name(                                       \
      const Half* q, const Half* k, const Half* v, Half* out, float scale_log2, int queries,   \
      int keys, int q_token, int q_head, int k_token, int k_head, int v_token, int v_head,     \
      int out_token, int out_head) {                                                           \
    const int first = blockIdx.x * kTileQueries;                                               \
    attend<head_size>({head_of(q, {q_token, q_head}, queries, blockIdx.y),                     \
                       head_of(k, {k_token, k_head}, keys, blockIdx.y / group),                \
                       head_of(v, {v_token, v_head}, keys, blockIdx.y / group),                \
                       head_of(out, {out_token, out_head}, queries, blockIdx.y), scale_log2,   \
                       first, is_causal ? min(keys, first + kTileQueries) : keys, is_causal}); \
  }

#define KP_FMHA_BOTH_MASKS(head_size, group)                              \
  KP_FMHA(fmha_fwd_mfma_d##head_size##_g##group, head_size, group, false) \
  KP_FMHA(fmha_fwd_mfma_d##head_size##_g##group##_causal, head_size, group, true)

KP_FMHA_BOTH_MASKS(64, 1)
KP_FMHA_BOTH_MASKS(64, 4)
KP_FMHA_BOTH_MASKS(64, 8)
KP_FMHA_BOTH_MASKS(128, 1)
KP_FMHA_BOTH_MASKS(128, 4)
KP_FMHA_BOTH_MASKS(128, 8)

}  // namespace kp::gpu
